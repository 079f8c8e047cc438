"""One random change to bytes, to text, to a JSON document or to a protocol buffer."""

import copy
import json
import re

from google.protobuf.descriptor import FieldDescriptor as Field

INTEGERS = [0, 1, -1, 2, -2, 3, 5, 7, 33, 255, 65536, 10**6, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 1e30, 1e-30, float("nan"), float("inf")]
TEXTS = ["", "a", ":", "^", "a:b:c", "/", "..", "0", "x:99", "\0", "\x1b[2J", "é", "9" * 5000]
_ODD = [None, True, False, [], {}, [[]], [None], 10**400, "\ud800", *INTEGERS, *FLOATS, *TEXTS]


def in_bytes(data, rng):
    data, start = bytearray(data), rng.randrange(len(data) or 1)
    width, other = rng.choice([1, 2, 4, 4, 8]), rng.randrange(len(data) or 1)
    match rng.randrange(10):
        case 0:
            del data[start:]
        case 1:
            del data[start : start + rng.randint(1, 40)]
        case 2:
            data[start:start] = data[other : other + rng.randint(1, 40)]
        case 3:
            data[start : start + width] = rng.randbytes(width)
        case 4 | 5 | 6:
            start -= start % width
            number = rng.choice(INTEGERS) % 256**width
            data[start : start + width] = number.to_bytes(width, "little")
        case _:
            # Most zeros of a binary file are padding.
            found = re.compile(rb"[^\0]").search(data, start)
            if found:
                data[found.start()] ^= 1 << rng.randrange(8)
    return bytes(data)


def in_text(data, rng):
    """Replaces a word, a number or a bracket."""
    tokens = re.split(rb'(\w+|"[^"\n]*"|[{}\[\]:])', data)
    if len(tokens) < 2:
        return in_bytes(data, rng)
    odd = json.dumps(rng.choice(_ODD)).encode()
    tokens[rng.randrange(1, len(tokens), 2)] = rng.choice([b"", odd, rng.choice(tokens[1::2])])
    return b"".join(tokens)


def in_json(text, rng):
    document = [json.loads(text)]
    places = list(_places(document))
    parent, key = rng.choice(places)
    old, action = parent[key], rng.randrange(10)
    alike = [p[k] for p, k in places if type(p[k]) is type(old)]
    namesakes = [p[k] for p, k in places if k == key]
    if action == 0 and parent is not document:
        del parent[key]
    elif action == 1 and isinstance(parent, list):
        parent.insert(key, old)
    elif action < 5:
        parent[key] = copy.deepcopy(rng.choice(rng.choice([alike, namesakes])))
    elif action < 8 and type(old) in (int, float, str):
        parent[key] = rng.choice({int: INTEGERS, float: FLOATS, str: TEXTS}[type(old)])
    else:
        parent[key] = rng.choice([*_ODD, [old], {"config": old}])
    return json.dumps(document[0]).encode()


def _places(parent):
    for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(value, dict | list):
            yield from _places(value)


def in_message(root, rng, words):
    """Changes it in place. `words` has values for some fields by name, such as the names of ops."""
    message, field, key = _some_field(root, rng)
    if field is None:
        return
    holder, action = getattr(message, field.name), rng.randrange(8)
    if key is None and (action == 0 or field.message_type):
        message.ClearField(field.name)
    elif key is None:
        setattr(message, field.name, _value(root, field, holder, rng, words))
    elif action < 2:
        del holder[key]
    elif _is_map(field):
        _assign(holder, rng.choice([*sorted(holder), *words.get("key", TEXTS)]), holder[key])
    elif action < 4 or field.message_type:
        holder.insert(rng.randrange(len(holder) + 1), holder[key])
    else:
        holder[key] = _value(root, field, holder[key], rng, words)


def _is_map(field):
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _assign(table, key, value):
    if isinstance(value, str):
        table[key] = value
    else:
        table[key].CopyFrom(value)


def _some_field(message, rng):
    """A message, one of its fields, and an index or a key if that has several values."""
    while True:
        present = message.ListFields()
        unset = [x for x in message.DESCRIPTOR.fields if not x.message_type and not x.is_repeated]
        if not present or (unset and rng.random() < 0.04):
            return message, rng.choice(unset or [None]), None
        ((field, value),) = rng.choices(present, [_weight(*pair) for pair in present])
        key = None
        if field.is_repeated:
            key = rng.choice(sorted(value) if _is_map(field) else range(len(value)))
            value = value[key]
        if not hasattr(value, "ListFields") or rng.random() < 0.08:
            return message, field, key
        message = value


def _weight(field, value):
    if field.is_repeated:
        return min(len(value), 10) * (3 if field.message_type else 1)
    return value.ByteSize() ** 0.5 + 1 if field.message_type else 1


def _value(root, field, old, rng, words):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return rng.choice(FLOATS)
    if isinstance(old, int):
        number = rng.choice([old + 1, old - 1, rng.randrange(12), *rng.choices(INTEGERS, k=3)])
        bits = 64 if field.cpp_type in (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64) else 32
        low = 0 if field.cpp_type in (Field.CPPTYPE_UINT32, Field.CPPTYPE_UINT64) else 2**bits // 2
        return (number + low) % 2**bits - low
    if isinstance(old, bytes):
        return in_bytes(old, rng)
    if rng.random() < 0.15:
        return rng.choice([*TEXTS, f"^{old}", f"{old}:1"])
    return rng.choice(words[field.name]) if field.name in words else _other_text(root, field, rng)


def _other_text(root, like, rng):
    """One that the same field, or some name, has elsewhere."""
    for _ in range(30):
        message, field, key = _some_field(root, rng)
        if field and field.type == Field.TYPE_STRING and field.name in (like.name, "name"):
            text = (
                getattr(message, field.name) if key is None else getattr(message, field.name)[key]
            )
            return text if isinstance(text, str) else ""
    return ""
