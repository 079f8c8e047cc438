"""Damages a model's files by their structure, and repairs the checksums that would give it away."""

import base64
import contextlib
import io
import json
import re
import struct
import zipfile
from pathlib import PurePath

import h5py
import numpy as np
import onnx
from google.protobuf import text_format
from google.protobuf.message import DecodeError

import headrace as hr
from fuzzing.mutations import FLOATS, INTEGERS, TEXTS, in_bytes, in_json, in_message, in_text
from headrace.data.tf_example import message_class
from headrace.formats.catalogue import FORMATS
from headrace.formats.hr import container
from headrace.formats.tensorflow.graphdef import parse_text
from headrace.formats.tensorflow.saved.index import checksum, read_index
from headrace.formats.tensorflow.schema import new_message

_WORDS = {
    "op": sorted(FORMATS["tensorflow"].read),
    "op_type": sorted(FORMATS["onnx"].read),
    "key": ["T", "N", "axis", "dtype", "shape", "value", "strides", "num", "f", "_output_shapes"],
}


def damaged(files, rng):
    """The files with one more change. Most keep their structure, and so get past the parser."""
    names = sorted(files)
    (name,) = rng.choices(names, [8 if PurePath(x).suffix in _STRUCTURED else 1 for x in names])
    change = _STRUCTURED.get(PurePath(name).suffix)
    if change and rng.random() < 0.8:
        # An earlier change may have left no structure.
        with contextlib.suppress(ValueError, DecodeError, hr.Error, zipfile.BadZipFile):
            return {**files, name: change(files[name], rng, name=name, files=files)}
    if len(files) > 1 and rng.random() < 0.05:
        return {key: data for key, data in files.items() if key != name}
    return {**files, name: in_bytes(files[name], rng)}


def _binary(message, data, rng):
    message.ParseFromString(data)
    in_message(message, rng, _WORDS)
    return message.SerializeToString(deterministic=True)


def _kind_of(name):
    kinds = {"saved_model": "SavedModel", "graph": "GraphDef"}
    return kinds.get(PurePath(name).stem, "MetaGraphDef")


def _tensorflow(data, rng, name, **_):
    return _binary(new_message(_kind_of(name)), data, rng)


def _tensorflow_text(data, rng, name, **_):
    if rng.random() < 0.5:
        return in_text(data, rng)
    in_message(message := parse_text(data.decode(), _kind_of(name)), rng, _WORDS)
    return text_format.MessageToBytes(message)


def _index(data, rng, name, files):
    """A checkpoint's index with one entry changed, and the checksum of the bytes that it names."""
    entries = read_index(data)
    key = rng.choice(sorted(entries) or [b""])
    entry = new_message("BundleEntry" if key else "BundleHeader")
    entries[key] = _binary(entry, entries.get(key, b""), rng)
    shards = [files[x] for x in sorted(files) if x.startswith(name.replace(".index", ".data"))]
    if key and 0 <= entry.shard_id < len(shards):
        entry.crc32c = checksum([shards[entry.shard_id][entry.offset :][: entry.size]])
        entries[key] = entry.SerializeToString()
    file = bytearray()

    def block(items, change=lambda data: data):
        body = b"".join(b"\0" + _varint(len(k)) + _varint(len(v)) + k + v for k, v in items)
        body = change(body + struct.pack("<II", 0, 1))
        place = _varint(len(file)) + _varint(len(body))
        file.extend(body + b"\0" + struct.pack("<I", checksum([body, b"\0"])))
        return place

    values = block(entries.items(), lambda x: in_bytes(x, rng) if rng.random() < 0.3 else x)
    footer = block([]) + block([(b"\xff", values)])
    return bytes(file) + footer.ljust(40, b"\0") + data[-8:]


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def _hdf5(data, rng, **_):
    if data not in SOUND:  # the library that would edit it is what is being tested
        return in_bytes(data, rng)
    with h5py.File(buffer := io.BytesIO(data), "r+") as file:
        texts = [key for key in ("model_config", "training_config") if key in file.attrs]
        if texts and rng.random() < 0.7:
            key = rng.choice([texts[0], *texts])
            file.attrs[key] = in_json(file.attrs[key], rng).decode()
        else:
            _change_object(file, rng)
    return buffer.getvalue()


SOUND = set()  # the seeds' own HDF5 files


def _change_object(file, rng):
    file.visit((paths := []).append)
    path, shape = rng.choice(paths), rng.choices(INTEGERS[:12], k=rng.randrange(3))
    odd = [
        rng.choice(TEXTS[:9]),
        7,
        [1.5],
        [b"a", b"a"],
        np.zeros((2, 2), "i1,f4"),
        h5py.Empty("f"),
    ]
    holder = rng.choice([file, file[path], file[path].parent])
    if holder.attrs and rng.random() < 0.4:
        holder.attrs[rng.choice(sorted(holder.attrs))] = rng.choice(odd)
        return
    del file[path]
    match rng.randrange(5):
        case 0:
            file.create_dataset(path, list(map(abs, shape)), rng.choice(["f4", "i1", "S3", "c8"]))
        case 1:
            file[path] = rng.choice([file, h5py.SoftLink(path), np.dtype("f4")])
        case 2 | 3:
            file[path] = rng.choice(odd)


def _zip(data, rng, **_):
    if data not in SOUND:
        return in_bytes(data, rng)
    return zipped(damaged(unzipped(data), rng))


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def _own(data, rng, **_):
    """A .hr file with another graph, or another table of tensors."""
    text, entries, _ = container.unpacked(memoryview(data))
    if rng.random() < 0.85 or not entries:
        return b"".join(container.packed(in_json(text, rng).decode(), entries))
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    metadata = {container.METADATA: header.pop(container.METADATA)}
    tensors = json.loads(in_json(json.dumps(header), rng))
    text = json.dumps(metadata | (tensors if isinstance(tensors, dict) else {}), separators=",:")
    text += " " * (-(len(text) + 8) % 64)
    start = bytearray(struct.pack("<Q", len(text)) + text.encode())
    start[container._DIGITS] = container._header_checksum(memoryview(start))
    return bytes(start) + data[end:]


def _records(data, rng, **_):
    records = []
    while len(data) >= 16:
        size = int.from_bytes(data[:8], "little")
        records.append(data[12 : 12 + size])
        data = data[16 + size :]
    records = records or [b""]
    chosen = rng.randrange(len(records))
    if rng.random() < 0.5:
        records[chosen] = _binary(message_class("Example")(), records[chosen], rng)
    else:
        records[chosen] = in_bytes(records[chosen], rng)
    sizes = [len(x) if rng.random() < 0.97 else abs(rng.choice(INTEGERS)) for x in records]
    pairs = zip((struct.pack("<Q", size) for size in sizes), records, strict=True)
    return b"".join(x + struct.pack("<I", checksum([x])) for pair in pairs for x in pair)


def _tar(data, rng, **_):
    """One field of a header changed, under a right checksum."""
    starts = [at for at in range(0, len(data), 512) if data[at + 257 : at + 262] == b"ustar"]
    start = rng.choice(starts or [0])
    header = bytearray(data[start : start + 512].ljust(512, b"\0"))
    name = rng.choice(TEXTS).encode()[:100].ljust(100, b"\0")
    number, kind = rng.choice(INTEGERS), bytes([rng.choice(b"0123567gxKLS")])
    octal, binary = b"%011o\0" % (number % 8**11), (number % 2**88).to_bytes(11)
    sizes = [octal, (b"\xff" if number < 0 else b"\x80") + binary]
    at, field = rng.choice([(0, name), (124, rng.choice(sizes)), (156, kind), (345, name)])
    header[at : at + len(field)] = field
    header[148:156] = b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    return data[:start] + bytes(header) + data[start + 512 :]


def _flatbuffer(data, rng, **_):
    """One small number changed. Offsets are multiples of 4, so this is mostly a field or a size."""
    words = np.frombuffer(data, "<i4", len(data) // 4).copy()
    plain = np.flatnonzero((words >= -1) & (words < 256) & ((words % 4 > 0) | (words < 12)))
    at = rng.choice(plain.tolist() or [0])
    odd = rng.choice([x for x in INTEGERS if abs(x) < 1 << 31])
    words[at : at + 1] = rng.choice([odd, rng.randrange(210), *(words[at : at + 1] + 1)])
    return words.tobytes() + data[words.nbytes :]


def _json_lines(data, rng, **_):
    lines = data.split(b"\n")
    chosen = rng.randrange(len(lines))
    lines[chosen] = in_json(lines[chosen], rng)
    return b"\n".join(lines)


def _delimited(data, rng, **_):
    pieces = re.split(rb"([,;\t|\r\n])", data)
    odd = rng.choice([*',;\t|\r\n"', *TEXTS, *INTEGERS, *FLOATS, "2024-02-30", "1,2.3", "9%"])
    pieces[rng.randrange(len(pieces))] = rng.choice([str(odd).encode(), rng.choice(pieces)])
    return b"".join(pieces)


def _json(data, rng, **_):
    """A Lambda's marshalled code is damaged beneath its base64."""
    code = re.search(rb'"function": \["([\w+/=]+)"', data)
    if code and rng.random() < 0.8:
        return data.replace(code[1], base64.b64encode(in_bytes(base64.b64decode(code[1]), rng)))
    return in_json(data, rng)


_STRUCTURED = {
    ".pb": _tensorflow,
    ".meta": _tensorflow,
    ".pbtxt": _tensorflow_text,
    ".index": _index,
    ".json": _json,
    ".h5": _hdf5,
    ".keras": _zip,
    ".hr": _own,
    ".onnx": lambda data, rng, **_: _binary(onnx.ModelProto(), data, rng),
    ".tflite": _flatbuffer,
    ".tar": _tar,
    ".tfrecord": _records,
    ".jsonl": _json_lines,
    ".csv": _delimited,
}
