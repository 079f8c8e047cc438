import pytest

import headrace as hr


@pytest.fixture
def load(tmp_path):
    """Loads a text GraphDef that is given in pieces."""

    def load_text(*pieces, **options):
        path = tmp_path / "graph.pbtxt"
        path.write_text("".join(pieces))
        return hr.load(path, **options)

    return load_text
