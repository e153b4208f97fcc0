"""The folders of Hydra's jobs."""

import json
import subprocess
import sys

import numpy as np
import pytest
from importing_helpers import imported

import lampost

JOB = """
import json, pathlib, sys
from hydra import main
from hydra.core.hydra_config import HydraConfig

@main(config_path=".", config_name="config", version_base="1.3")
def train(cfg):
    folder = pathlib.Path(HydraConfig.get().runtime.output_dir)
    if (cfg.model.width, cfg.lr, cfg.seed) != (4, 1e-3, 5):
        losses = [cfg.model.width + cfg.lr + cfg.seed / step for step in (1, 10)]
        (folder / "metrics.csv").write_text(f"step,loss\\n1,{losses[0]}\\n10,{losses[1]}\\n")
        (folder / "result.json").write_text(json.dumps({"test": {"error": losses[1]}, "host": "a"}))

train()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="hydra.main does not start there")
def test_a_folder_that_hydra_wrote(folder):
    (folder / "job.py").write_text(JOB)
    (folder / "config.yaml").write_text("model: {width: 1}\nlr: 1\nseed: 0\nhome: ${oc.env:HOME}\n")
    sweep = ["-m", "model.width=16,4", "lr=1e-3,0.5", "seed=1,5"]
    subprocess.run([sys.executable, "job.py", *sweep], check=True, capture_output=True)
    cube = imported("multirun")
    assert cube.loss.dims == ("model_width", "lr", "repeat", "step") and cube.test_error.ndim == 3
    expected = (cube.model_width + cube.lr + cube.repeat / cube.step).where(cube.status_measured == 1)
    np.testing.assert_array_equal(cube.loss, expected)
    np.testing.assert_array_equal(cube.test_error, expected.sel(step=10))
    assert (cube.status_measured == 2).sum() == 2 and "1 run saved no result" in cube.notes[0]
    assert imported("multirun", "width,lr,seed", "error").test_error.dims == ("model_width", "lr", "seed")
    with pytest.raises(lampost.InputError, match="differ in lr"):
        imported("multirun", "width", "error")
    assert imported("multirun", "width", "error", ignore="lr").sizes == {"model_width": 2, "repeat": 4}


def test_jobs_with_lists_for_curves_and_for_settings(folder):
    for number, hidden in enumerate(["[8, 8]", "null"]):
        (job := folder / "jobs" / str(number) / ".hydra").mkdir(parents=True)
        (job / "config.yaml").write_text(f"hidden: {hidden}")
        (job.parent / "history.json").write_text(json.dumps({"epochs": [1, 2], "loss": [number, 0.5]}))
    cube = imported("jobs")
    assert cube.hidden.values.tolist() == ["[8, 8]", "null"] and cube.epochs.values.tolist() == [1, 2]
    assert cube.loss.values.tolist() == [[0, 0.5], [1, 0.5]]
    (job.parent / "history.json").write_text("{")
    with pytest.raises(lampost.InputError, match=r"jobs/1/history\.json: it cannot be read"):
        imported("jobs")


def job_with(folder, file, text):
    for number in (0, 1):
        (job := folder / "jobs" / str(number) / ".hydra").mkdir(parents=True)
        (job / "config.yaml").write_text(f"width: {number + 1}")
        (job.parent / file).write_text(text)


@pytest.mark.parametrize(("label", "first", "second"), [("split", "train", "val"), ("epoch", 0, 1)])
def test_a_jobs_rows_that_a_label_tells_apart_are_never_overwritten(folder, label, first, second):
    job_with(folder, "log.csv", f"{label},step,loss\n{first},1,4\n{first},2,3\n{second},1,2\n{second},2,1\n")
    with pytest.raises(lampost.InputError, match=f"differ in {label} .* Put {label} in --axes"):
        imported("jobs")
    assert imported("jobs", f"width,{label},step").loss.sel(width=1).values.tolist() == [[4, 3], [2, 1]]


def test_a_restarted_job_keeps_its_last_numbers_and_says_so(folder):
    job_with(folder, "log.csv", "step,epoch,loss\n1,0,4\n2,0,3\n2,0,2.5\n3,1,2\n")
    cube = imported("jobs")
    assert cube.loss.sel(width=1).values.tolist() == [4, 2.5, 2] and "2 rows logged again" in str(cube.notes)


def test_a_list_of_another_length_is_named(folder):
    job_with(folder, "log.json", json.dumps({"loss": [3, 2, 1], "val": [5.5, 4]}))
    assert sum("left out the lists 'val'" in note for note in imported("jobs").notes) == 1
