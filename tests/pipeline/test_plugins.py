"""Another package's model, study and report section, installed for real."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import command

import lampost


@pytest.mark.slow
def test_an_installed_package_is_as_first_class_as_ours(tmp_path):
    package, site = Path(__file__).with_name("plugin_package"), tmp_path / "site"
    install = ["-m", "uv", "pip", "install", "--quiet", "--offline", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, *install, "--python", sys.executable, "--target", site, package], check=True
    )
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}

    listed = command("list", **there).stdout
    assert "Hooke's law" in listed and "A spring's energy" in listed
    assert "37.5" in command("eval", "spring", "stretch=5", "stiffness=3", **there).stdout
    run = command("run", "stretching", **there)
    assert run.returncode == 0, run.stdout + run.stderr
    assert lampost.open_cube(tmp_path / "results/stretching.zarr").energy.values.tolist() == [1.5, 6, 24]
    results = tmp_path / "results/stretching-report/results.json"
    (check,) = [each for each in json.loads(results.read_text())["checks"] if "four times" in each["name"]]
    assert check["passed"] and check["measured"] == 4
    assert "all agree" in command("verify", "results/stretching.zarr", **there).stdout

    # A colleague who lacks the package can still read the cube, and is told what is left out.
    assert command("report", "results/stretching.zarr", cwd=tmp_path).returncode == 0
    assert "four times" not in results.read_text()
    assert "springs.report:quadratic" in results.with_name("index.html").read_text()
