"""Where a graph is saved to and loaded from."""

import io
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import as_bytes
from systems import needs_posix

DIGITS = Path(__file__).parents[3] / "examples" / "digits" / "digits.pb"


def holding(number):
    g = hr.Graph(seed=0)
    g.variable("w", np.full(50_000, number, "float32"))
    return g


@pytest.fixture(params=["unnamed", "named"])
def path(request, tmp_path, monkeypatch):
    """A saved graph of ones. Systems other than Linux write through a named temporary file."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    holding(1).save(tmp_path / "m.hr")
    return tmp_path / "m.hr"


def test_saving_over_the_loaded_file_keeps_both_graphs_right(path, backend):
    old, g = hr.load(path), hr.load(path)
    hr.add(g["w"], g.constant(np.arange(50_000, dtype="float32")), name="y")
    g.save(path)
    assert old.run({}, "w", backend=backend).sum() == 50_000
    for graph in (g, hr.load(path)):
        assert graph.run({}, "y", backend=backend).tolist() == list(range(1, 50_001))
    assert os.listdir(path.parent) == ["m.hr"]


def test_a_full_disk_leaves_the_old_file_and_nothing_else(path):
    resource = pytest.importorskip("resource")
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(hr.FormatError, match=r"Cannot save '.*m\.hr': File too large\."):
            holding(2).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), os.listdir(path.parent)) == (old, ["m.hr"])


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        return False
    return True


@needs_posix
def test_a_kill_leaves_the_old_file(tmp_path):
    holding(1).save(tmp_path / "m.hr")
    script = (
        "import os, signal, headrace as hr\n"
        "os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)\n"
        "hr.Graph().save('m.hr')"
    )
    child = subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert child.returncode == -signal.SIGKILL
    assert (tmp_path / "m.hr").read_bytes() == as_bytes(holding(1))
    assert os.listdir(tmp_path) == ["m.hr"] or not has_unnamed_files(tmp_path)


@needs_posix
def test_permissions_are_the_old_files_or_those_of_any_new_one(path):
    path.with_name("plain").touch()
    assert path.stat().st_mode == path.with_name("plain").stat().st_mode
    for mode in (0o600, 0o666):
        path.chmod(mode)
        holding(2).save(path)
        assert stat.S_IMODE(path.stat().st_mode) == mode


@needs_posix
def test_a_link_stays_a_link(path):
    link = path.with_name("latest.hr")
    link.symlink_to(path.name)
    holding(2).save(link)
    assert link.is_symlink() and hr.load(path)["w"].value[0] == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("m.pb", r"cannot create '\.pb' files\. End the name in '\.hr'"),
        ("m", "has no extension"),
        ("missing/m.hr", "No such file or directory"),
        ("folder.hr", "other than a file"),
    ],
)
def test_a_path_that_will_not_do_is_refused(tmp_path, name, message):
    (tmp_path / "folder.hr").mkdir()
    with pytest.raises(hr.FormatError, match=message):
        holding(1).save(tmp_path / name)
    assert os.listdir(tmp_path) == ["folder.hr"]


def test_the_format_is_told_from_the_content(path):
    assert hr.load(path.rename(path.with_suffix(".pb")))["w"].value[0] == 1


def test_a_file_object_is_used_from_where_it_stands_and_left_open():
    file = io.BytesIO()
    file.write(b"abc")
    holding(4).save(file)
    file.seek(3)
    g = hr.load(file)
    file.close()
    assert g.run({}, "w")[-1] == 4


def test_a_file_that_takes_little_at_a_time_gets_everything():
    class Narrow(io.BytesIO):
        def write(self, data):
            return super().write(data[:1000])

    holding(1).save(file := Narrow())
    assert file.getvalue() == as_bytes(holding(1))


def test_a_graphdef_loads_from_a_file_object():
    with DIGITS.open("rb") as file:
        assert hr.load(file).summary() == hr.load(DIGITS).summary()


@pytest.mark.parametrize("use", [hr.load, holding(1).save])
def test_what_is_no_binary_file_is_refused(use):
    with pytest.raises(hr.GraphError, match="binary mode"):
        use(io.StringIO())
    with pytest.raises(hr.GraphError, match="or a binary file, not int"):
        use(3)
    (closed := io.BytesIO()).close()
    with pytest.raises(hr.FormatError, match=r"the file object: .*closed file"):
        use(closed)


def test_there_is_no_signature_to_choose(path):
    with pytest.raises(hr.FormatError, match="leave out `signature`"):
        hr.load(path, signature="serve")
