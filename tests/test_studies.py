import json
import subprocess
import sys

import pytest
from helpers import ROOT

import lampost


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_every_bundled_study_runs_and_its_checks_pass(tmp_path):
    result = subprocess.run(
        [sys.executable, ROOT / "workflows/all_studies.py", tmp_path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    index = (tmp_path / "index.html").read_text()
    for name in (path.stem for path in (ROOT / "conf/study").glob("*.yaml")):
        checks = json.loads((tmp_path / f"{name}-report/results.json").read_text())["checks"]
        assert len(checks) > 2 and all(check["passed"] for check in checks), name
        assert f"{name}-report/index.html" in index
    main = lampost.open_cube(tmp_path / "lambda_post.zarr")
    assert (main.status_exact == 1).sum() >= 10**6 and (main.status_monte_carlo == 1).sum() >= 32
