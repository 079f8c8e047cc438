"""`hr.strings.tokenizer`, on a WordPiece vocabulary that is small enough to follow by hand."""

import json
from pathlib import Path

import pytest

import headrace as hr
from formats.hr.fixtures import make_tokenized
from headrace import prep

TEXTS = ["Mills turn!", "Café", "", "weir"]
IDS = [[2, 4, 5, 6, 8, 3], [2, 7, 3, 1, 1, 1], [2, 3, 1, 1, 1, 1], [2, 0, 3, 1, 1, 1]]
FIXED = {"strategy": {"Fixed": 4}, "direction": "Left", "pad_id": 1, "pad_type_id": 0}


def written(folder, **changes):
    (path := folder / "tokenizer.json").write_text(json.dumps(make_tokenized.SETTINGS | changes))
    return path


def test_a_saved_graph_holds_its_tokenizer(backend):
    g = hr.load(Path(make_tokenized.__file__).with_name("tokenized.hr"))
    result = g.run({"text": TEXTS}, backend=backend)
    assert result["ids"].tolist() == IDS
    assert result["mask"].tolist() == [[int(n != 1) for n in row] for row in IDS]
    assert g.run({"text": []}, "ids", backend=backend).shape == (0, 0)
    with pytest.raises(hr.RunError, match="no UTF-8"):
        g.run({"text": [b"\xe9"]}, backend=backend)


@pytest.mark.parametrize(
    ("changes", "options", "width", "expected"),
    [
        ({}, {"max_length": 4}, None, [[2, 4, 5, 3], [2, 7, 3, 1]]),
        ({}, {"max_length": 7, "padding": "max_length"}, 7, [[*x, 1] for x in IDS[:2]]),
        ({"padding": FIXED | {"pad_token": "[PAD]"}}, {}, None, [IDS[0], [1, 1, 1, 2, 7, 3]]),
        (
            {"padding": FIXED | {"pad_token": "[PAD]"}},
            {"max_length": 5},
            5,
            [[2, 4, 5, 6, 3], [1, 1, 2, 7, 3]],
        ),
    ],
)
def test_rows_are_cut_and_padded(changes, options, width, expected, tmp_path):
    g = hr.Graph()
    tokenize = hr.strings.tokenizer(written(tmp_path, **changes), **options)
    ids, _ = tokenize(g.placeholder("text", "string", [None]))
    assert ids.shape == (None, width)
    assert g.run({"text": TEXTS[:2]}, ids, backend="numpy").tolist() == expected


def test_a_missing_cell_is_an_empty_text(tmp_path):
    tokenize, data = hr.strings.tokenizer(written(tmp_path)), {"text": ["mill", None]}
    g = prep.analyze(lambda row: {"ids": tokenize(row["text"]).ids}, data)
    assert hr.predict(g, data, "ids", backend="numpy").tolist() == [[2, 4, 3], [2, 3, 1]]


def test_bad_files_and_options_are_named(tmp_path):
    with pytest.raises(hr.FormatError, match="Cannot read"):
        hr.strings.tokenizer(tmp_path)
    for model in (None, {"type": "Other"}):
        with pytest.raises(hr.FormatError, match=r"is not a valid Hugging Face tokenizer\.json"):
            hr.strings.tokenizer(written(tmp_path, model=model))
    for options in ({"padding": "max_length"}, {"max_length": 2}, {"max_length": 1}):
        with pytest.raises(hr.GraphError, match="max_length"):
            hr.strings.tokenizer(written(tmp_path), **options)
