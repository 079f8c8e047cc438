"""The build back end of a package (PEP 517). With it, pip needs no other, and no network."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent


def _manifest() -> Any:
    return json.loads((_FOLDER / "headrace.json").read_bytes())


def _metadata(manifest: Any) -> bytes:
    return (
        f"Metadata-Version: 2.2\nName: {manifest['name']}\nVersion: {manifest['version']}\n"
        "Requires-Python: >=3.11\nRequires-Dist: numpy>=2.0\n"
    ).encode()


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    manifest = _manifest()
    stem, tag = f"{manifest['name']}-{manifest['version']}", f"py3-none-{manifest['platform']}"
    with zipfile.ZipFile(Path(wheel_directory, f"{stem}-{tag}.whl"), "w") as wheel:
        records = []

        def add(path: str, content: bytes) -> None:
            wheel.writestr(zipfile.ZipInfo(path), content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            records.append(f"{path},sha256={digest.decode()},{len(content)}\n")

        for file in manifest["files"]:
            add(f"{manifest['name']}/{file}", (_FOLDER / file).read_bytes())
        info = f"{stem}.dist-info"
        add(f"{info}/METADATA", _metadata(manifest))
        add(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode())
        add(f"{info}/RECORD", "".join([*records, f"{info}/RECORD,,\n"]).encode())
    return f"{stem}-{tag}.whl"


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    manifest = _manifest()
    stem = f"{manifest['name']}-{manifest['version']}"
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive:
        for file in manifest["files"]:
            archive.add(_FOLDER / file, f"{stem}/{file}")
        entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
        entry.size = len(metadata := _metadata(manifest))
        archive.addfile(entry, io.BytesIO(metadata))
    return f"{stem}.tar.gz"
