"""Tables and the progress bar show users' text as it is, whatever the terminal."""

import io
import subprocess
import sys

import pytest

from headrace.terminal import ProgressBar, table_lines

FIT = """
import sys, numpy as np, headrace as hr
g = hr.Graph()
loss = hr.sum(g.placeholder("x", "float32", [None]) * g.variable("w", np.float32(1)))
hr.fit(g, {"x": np.ones(4, "f")}, loss=loss, optimizer=hr.optim.SGD(), backend="numpy")
assert "rich" not in sys.modules
"""


@pytest.mark.parametrize("terminal", ["xterm", "dumb"])
def test_a_table_is_plain_and_whole_on_a_narrow_terminal(terminal, monkeypatch):
    monkeypatch.setenv("TERM", terminal)
    monkeypatch.setenv("COLUMNS", "9")
    monkeypatch.setenv("FORCE_COLOR", "1")
    rows = [["[red]:smile:", "1", "  x " * 99 + "y"], ["猫\x1b\n", "100", ""]]
    assert table_lines(rows, "<><") == [
        "[red]:smile:    1  " + "  x " * 99 + "y",
        "猫\\x1b\\n      100",
    ]


def test_a_bar_shows_text_as_it_is_and_leaves_the_streams_alone(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "99")
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    screen.isatty, stdout = lambda: True, sys.stdout
    bar = ProgressBar("[/red]:smile:", 4, shown=True)
    bar.draw(1, "[/b]\a")
    assert (sys.stdout, sys.stderr) == (stdout, screen)
    assert all(text in screen.getvalue() for text in ("[/red]:smile:", "1/4", "[/b]\\x07"))
    bar.finish("done")
    assert screen.getvalue().endswith("\x1b[2K[/red]:smile:  done\n")


def test_a_fit_off_a_terminal_imports_no_rich():
    done = subprocess.run([sys.executable, "-c", FIT], capture_output=True, text=True)
    assert (done.returncode, done.stderr[:15]) == (0, "epoch 1/1  loss"), done.stderr
