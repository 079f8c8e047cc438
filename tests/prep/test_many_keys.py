"""Vocabularies of many strings, however their columns are encoded, against plain Python."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr


def ids(row):
    return {"id": hr.prep.compute_and_apply_vocabulary(row["word"])}


def words_of(count):
    """Short and long ones, of which many share their first bytes or differ only by a zero."""
    rng = random.Random(0)
    starts = ["", "a", "a\0", "é", "https://example.org/", "1234567", "12345678"]
    return [
        rng.choice(starts) + "".join(rng.choices("\0bcdeÿ", k=rng.randrange(9)))
        for _ in range(count)
    ]


@pytest.mark.parametrize("stored", ["list", "arrow", "parquet"])
def test_tokens_are_ranked_by_count_and_then_by_their_bytes(stored, tmp_path):
    words = words_of(40_000)
    data = {"word": words} if stored == "list" else pa.table({"word": words})
    if stored == "parquet":
        pq.write_table(data, data := tmp_path / "words.parquet", row_group_size=9_000)
    counts = Counter(word.encode() for word in words)
    ranked = sorted(counts, key=lambda word: (counts[word], word), reverse=True)
    assert len(ranked) > 1 << 14  # more than a hash table has room for at first

    g = hr.prep.analyze(ids, data)
    assert hr.prep.vocabularies(g)["word"].tokens.tolist() == ranked
    hr.prep.apply(g, data, tmp_path / "ids.parquet")
    found = pq.read_table(tmp_path / "ids.parquet")["id"].to_pylist()
    assert [ranked[id] for id in found] == [word.encode() for word in words]


@pytest.mark.parametrize("index", [2, -1])
def test_a_dictionary_with_an_index_out_of_range_is_refused(index):
    g = hr.prep.analyze(ids, {"word": ["a", "b"]})
    words = pa.DictionaryArray.from_arrays(np.int32([0, 1, 0, index]), ["a", "b"], safe=False)
    with pytest.raises(hr.FeedError, match="out of range"):
        g.run({"word": words})
    narrow = pa.DictionaryArray.from_arrays(np.int8([0, -1]), list("ab" * 200), safe=False)
    with pytest.raises(hr.FeedError, match="out of range"):
        g.run({"word": narrow})


def test_a_long_row_group_gives_columns_of_every_kind(tmp_path):
    count = 20_000
    columns = {
        "word": [None if n % 7 == 0 else f"w{n % 5}" for n in range(count)],
        "a.b": np.arange(count, dtype="float32"),
        "a": [{"b": n} for n in range(count)],
        "items": [[n] * (n % 3) for n in range(count)],
    }
    pq.write_table(table := pa.table(columns), source := tmp_path / "in.parquet")
    g = hr.prep.analyze(lambda row: {**ids(row), "twice": 2 * row["a.b"]}, source)
    hr.prep.apply(g, source, tmp_path / "out.parquet", keep=["a", "items"])
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.select(["a", "items"]).to_pydict() == table.select(["a", "items"]).to_pydict()
    assert written["twice"].to_pylist() == [2 * n for n in range(count)]
    tokens = [*(x.decode() for x in hr.prep.vocabularies(g)["word"].tokens), None]
    assert [tokens[id] for id in written["id"].to_pylist()] == columns["word"]


def test_a_row_of_several_strings_stays_whole_when_other_rows_are_left_out():
    class Seen(hr.prep.Analyzer):
        def start(self):
            return []

        def add(self, summary, key, pairs):
            return summary + pairs.tolist()

        def merge(self, earlier, later):
            return earlier + later

        def finish(self, summary):
            seen.extend(summary)
            return 0.0

    seen, pairs = [], [["a1", "a2"], ["b1", "b2"], ["c1", "c2"]]
    data = pa.table({"key": ["a", None, "c"], "pair": pa.array(pairs, pa.list_(pa.string(), 2))})
    hr.prep.analyze(lambda row: {"y": Seen()(row["key"], row["pair"])}, data)
    assert seen == [[b"a1", b"a2"], [b"c1", b"c2"]]
