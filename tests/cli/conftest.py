"""Runs the command on small models, written as text GraphDefs."""

import pytest
from click.testing import CliRunner

from headrace.cli.main import main


class Command:
    def __call__(self, *arguments):
        """The lines that the command prints. It must succeed."""
        result = self.invoke(arguments)
        assert (result.exit_code, result.stderr) == (0, "")
        return result.stdout.splitlines()

    def finding(self, *arguments):
        """The lines of a check or a diff that finds something."""
        result = self.invoke(arguments)
        assert (result.exit_code, result.stderr) == (3, "")
        return result.stdout.splitlines()

    def error(self, *arguments):
        """The one line with which the command fails."""
        result = self.invoke(arguments)
        assert (result.exit_code, result.stdout) == (1, "")
        (line,) = result.stderr.splitlines()
        return line

    def invoke(self, arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def headrace(tmp_path, monkeypatch):
    """The command, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Command()


@pytest.fixture
def echo_model(tmp_path):
    """Writes a model that gives each input NAME as `NAME_out`, from NAME=(dtype, shape)."""

    def write(op="Identity", **inputs):
        nodes = []
        for name, (dtype, shape) in inputs.items():
            sizes = " ".join(f"dim {{ size: {size or -1} }}" for size in shape or ())
            sizes = "unknown_rank: true" if shape is None else sizes
            type = f"value {{ type: DT_{dtype.upper()} }}"
            nodes.append(
                f'node {{ name: "{name}" op: "Placeholder" attr {{ key: "dtype" {type} }} '
                f'attr {{ key: "shape" value {{ shape {{ {sizes} }} }} }} }}\n'
                f'node {{ name: "{name}_out" op: "{op}" input: "{name}" '
                f'attr {{ key: "T" {type} }} }}\n'
            )
        path = tmp_path / "echo.pbtxt"
        path.write_text("".join(nodes) + "versions { producer: 2000 }")
        return path

    return write
