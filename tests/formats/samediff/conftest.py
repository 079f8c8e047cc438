import pytest

import headrace as hr


@pytest.fixture
def load(tmp_path):
    """Loads a `File`, or bytes."""

    def load_file(file, **options):
        path = tmp_path / "graph.fb"
        path.write_bytes(file if isinstance(file, bytes) else file.bytes())
        return hr.load(path, **options)

    return load_file
