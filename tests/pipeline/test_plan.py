"""The planned time, on a clock that only the model moves."""

import json
import time

import pytest

MODEL = """
import time
from lampost import Method, Model, Output, Parameter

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


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.mark.parametrize(
    ("shares", "count", "where", "cells"), [(True, 300, "x > 0", 300), (False, 60_000, "x % 2000 == 7", 30)]
)
def test_plan_allows_for_shared_work_unequal_cells_and_a_narrow_where(
    project, cli, monkeypatch, shares, count, where, cells
):
    sizes = [1, 2, 4, 12]
    project.write(
        f"{MODEL}\nSHARES = {shares}",
        "Slow",
        grid={"size": sizes, "x": {"range": [1, count, 1]}},
        where=where,
        methods=["monte_carlo"],
        monte_carlo={"points": "all"},
        chunk_size=count,
    )
    monkeypatch.setattr(time, "perf_counter", Clock())
    plan = json.loads(cli("plan", project.study, "--format", "json")[1])["methods"]["monte_carlo"]
    assert plan["cells"] == len(sizes) * cells
    seconds = sum(0.003 * size**3 for size in sizes) * (1 if shares else cells)
    assert plan["core_seconds"] == pytest.approx(seconds, rel=0.02)
