import sys

import pytest
from helpers import Project

from lampost.cli import main


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "mon étude"
    made = Project(folder)
    monkeypatch.chdir(folder)
    return made


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process. Returns its exit status, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["lampost", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run
