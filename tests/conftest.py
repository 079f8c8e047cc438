"""Fixtures for all tests. This folder is on the import path, so tests can share plain modules."""

import math
import signal

import pytest

from headrace.compiler import fingerprint
from headrace.ir.stored_array import StoredArray


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    """Runs a test once on each back end."""
    return request.param


@pytest.fixture
def interruptible():
    """Lets Ctrl-C raise. A process in the background starts with that signal ignored."""
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, outer)


@pytest.fixture(scope="session", autouse=True)
def checked_unpacking():
    """Whenever a test packs a large weight, the packing op must give its very bits back."""
    release = StoredArray.release

    def checked(stored, array, unpack):
        back = unpack()
        assert (back.dtype, back.shape) == (array.dtype, array.shape)
        assert back.tobytes() == array.tobytes(), "a packing op does not give its weights back"
        del back
        release(stored, array, unpack)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StoredArray, "release", checked)
        yield


@pytest.fixture(scope="session", autouse=True)
def private_code_cache(tmp_path_factory, worker_id):
    """Tests neither trust nor fill the user's cache of code. A run's workers share one.

    It holds no whole programs, since tests that patch a pass or a limit need a new plan.
    """
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADRACE_CACHE", str(shared / "code-cache"))
        patch.setattr(fingerprint, "FEWEST_NODES", math.inf)
        yield
