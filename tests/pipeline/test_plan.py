"""The planned time, on a clock that only the model moves."""

import json

import pytest
from helpers import command

MODEL = """
import time
from lampost import Method, Model, Output, Parameter

class Clock:
    now = 0.0

    def __call__(self):
        return self.now

time.perf_counter = Clock()

class Slow(Model):
    parameters = (Parameter("size"), Parameter("x"))
    outputs = (Output("y"),)
    methods = (Method("monte_carlo"),)
    keep_together = ("x",)
    last = None

    def monte_carlo(self, cell, samples, rng):
        if not SHARES or self.last != cell["size"]:
            time.perf_counter.now += 0.003 * cell["size"] ** 3
        self.last = cell["size"]
        return {"y_mc": 0.0, "y_mc_se": 0.0}

    def seconds(self, cells, method, samples):
        return 0.001 * cells["size"] ** 3
"""


@pytest.mark.parametrize(
    ("shares", "count", "where", "cells"), [(True, 300, "x > 0", 300), (False, 60_000, "x % 2000 == 7", 30)]
)
def test_plan_allows_for_shared_work_unequal_cells_and_a_narrow_where(project, shares, count, where, cells):
    sizes = [1, 2, 4, 12]
    project.write(
        f"{MODEL}\nSHARES = {shares}",
        "Slow",
        grid={"size": sizes, "x": {"range": [1, count, 1]}},
        where=where,
        methods=["monte_carlo"],
        monte_carlo={"points": "all"},
    )
    plan = json.loads(command("plan", project.study, "--format", "json").stdout)["methods"]["monte_carlo"]
    assert plan["cells"] == len(sizes) * cells
    seconds = sum(0.003 * size**3 for size in sizes) * (1 if shares else cells)
    assert plan["core_seconds"] == pytest.approx(seconds, rel=0.02)


def test_plan_outlives_a_model_that_kills_its_process(project, cli):
    project.write("import os\ndef f(a, n): os.kill(os.getpid(), 11)", "f")
    status, _, err = cli("plan", project.study)
    assert status == 1 and "killed its process (signal 11" in err and not project.store.exists()


def test_what_a_model_prints_stays_out_of_json(project, cli):
    project.write("print('loading')\ndef f(a, n):\n    print('noise')\n    return a", "f")
    assert json.loads(command("plan", project.study, "--format", "json").stdout)["points"] == 6
    _, out, err = cli("eval", "toy.py:f", "a=3", "n=1", "--format", "json")
    assert json.loads(out)["f"] == 3 and "noise" in err
