import sys

import pytest
from helpers import Project, fill

from lampost.cli import main
from lampost.execution.computing import Computing, Effort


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


@pytest.fixture
def serial(monkeypatch):
    """Tasks run one by one in this thread, for tests that make hundreds of sweeps."""

    def compute(computing, works, _):
        for work in works:
            if work.calls:
                fill(computing._job, work.method, work.index)
        return Effort(has_failed=False)

    monkeypatch.setattr(Computing, "compute", compute)
    monkeypatch.setattr("os.fsync", lambda _: None)
