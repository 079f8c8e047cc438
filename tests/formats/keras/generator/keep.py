"""Adds a recorded model that has shown a fault to the tests' fixture, faults.tar.xz.

    python keep.py FOLDER/VERSION/SEED NAME FILE...

test_generated.py then compares those of its files. Say there which verdict it must get.
"""

import argparse
import io
import json
import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("faults.tar.xz")


def entries_of(folder, files):
    case = dict(json.loads((folder / "case.json").read_text()), files=files)
    case["origin"] = "/".join(folder.resolve().parts[-2:])
    yield "case.json", json.dumps(case).encode()
    for path in (folder / name for name in ("arrays.npz", *files)):
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            yield file.relative_to(folder).as_posix(), file.read_bytes()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("name")
    parser.add_argument("files", nargs="+")
    args = parser.parse_args()
    kept = {}
    if ARCHIVE.exists():
        with tarfile.open(ARCHIVE) as archive:
            others = (entry for entry in archive if Path(entry.name).parts[0] != args.name)
            kept = {entry.name: archive.extractfile(entry).read() for entry in others}
    kept.update((f"{args.name}/{name}", data) for name, data in entries_of(args.model, args.files))
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for name, data in sorted(kept.items()):
            entry = tarfile.TarInfo(name)  # no owner, no time
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


if __name__ == "__main__":
    main()
