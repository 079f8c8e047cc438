import shutil

import pytest

from formats.tensorflow.saved.models import MODELS


@pytest.fixture
def copy_of(tmp_path):
    """Gives a model's folder that a test may change."""
    return lambda name: shutil.copytree(MODELS / name, tmp_path / name)


@pytest.fixture
def edited(copy_of):
    """Gives the SavedModel in text form, with a piece of its text replaced throughout."""

    def edit(old, new):
        file = copy_of("old_text") / "saved_model.pbtxt"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        return file.parent

    return edit
