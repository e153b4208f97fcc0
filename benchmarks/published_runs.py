"""Forecasts on published tables of real runs: how many of the larger runs the intervals hold.

python benchmarks/published_runs.py FOLDER

The tables are others' data, and so are not in this project. docs/benchmarks.md names their sources, and the
cases below name the files and columns that the folder must have.
"""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Result, best_of, show
from laws import COMPUTE, FARSEER
from threadpoolctl import threadpool_limits

from lampost_analysis import fit_law

REPEATED = {
    "fit": "loss ~ E + A/(M*(1+RN*(1-exp(-(N/M-1)/RN))))**alpha + B/(U*(1+RD*(1-exp(-(D/U-1)/RD))))**alpha",
    "define": {"M": "min(N, 0.0509865*U)"},
    "bounds": {"RN": [0, None], "RD": [0, None]},
    "objective": "huber_log",
}


@dataclass
class Case:
    """A law that is fitted to the smaller runs of a table, and forecasts the others."""

    name: str
    table: pd.DataFrame  # the variables, and last the value
    is_larger: pd.Series
    keys: dict = field(default_factory=dict)

    def forecasts(self) -> pd.DataFrame:
        smaller, larger = self.table[~self.is_larger], self.table[self.is_larger]
        found = fit_law(smaller, **self.keys).predict(
            **{name: larger[name].values for name in larger.columns[:-1]}
        )
        return found.assign(actual=larger.iloc[:, -1].values, case=self.name)


def _cut(
    name: str, table: pd.DataFrame, size: pd.Series, factors: tuple[int, ...], **keys: object
) -> Iterator[Case]:
    for factor in factors:
        yield Case(f"{name}, above 1/{factor}", table, size > size.max() / factor, keys)


def cases(folder: Path) -> Iterator[Case]:
    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(folder / f"{name}.csv")

    runs = read("chinchilla")
    yield from _cut("chinchilla", runs, runs.N * runs.D, (5, 20, 100), fit=COMPUTE, objective="huber_log")
    runs = read("farseer")
    for name, law in (("five", COMPUTE), ("nine", FARSEER)):
        table = runs[["N", "D", "loss"]]
        yield Case(f"farseer, {name} constants", table, runs.large == 1, {"fit": law})
        yield from _cut(f"farseer, {name} constants", table, runs.N * runs.D, (20,), fit=law)
    runs = read("experts")
    for name, law in (("product", "loss ~ E + A / N**a / K**b"), ("sum", "loss ~ E + A / N**a + B / K**b")):
        yield Case(f"experts, {name}", runs[["N", "K", "loss"]], runs.large == 1, {"fit": law})
    runs = read("step_law").groupby(["N", "D"], as_index=False).smooth_loss.min()
    yield from _cut("step_law", runs, runs.N * runs.D, (2,), fit=f"smooth_{COMPUTE}")
    for setup, each in read("porian_isoflops").groupby("setup"):
        runs = each.groupby("C", as_index=False).loss.min()
        yield from _cut(f"porian {setup}", runs, runs.C, (6,), fit="loss ~ E + A / C**a")
    runs = read("repeated_data")
    yield from _cut("repeated_data", runs, runs.N * runs.D, (20,), **REPEATED)
    for model, runs in read("translation").groupby("model"):
        yield Case(f"translation {model}", runs[["x", "y"]], runs.train == 0, {"fit": "y ~ E + A / x**a"})
    runs = (
        read("supercollapse").sort_values("step").groupby(["width", "seed"]).last()[["compute", "test_loss"]]
    )
    yield from _cut("supercollapse", runs, runs.compute, (3,), fit="test_loss ~ E + A / compute**a")
    runs = read("olmo_curve")
    yield from _cut("olmo", runs, runs.Step, (2, 4), fit="loss ~ E + A / Step**a")


def coverage(folder: Path) -> list[Result]:
    found = pd.concat([case.forecasts() for case in cases(folder)], ignore_index=True)
    found["held"] = found.actual.between(found.lower, found.upper)
    found["half"], found["square"] = (found.upper - found.lower) / 2, (found.value - found.actual) ** 2
    each = found.groupby("case", sort=False).agg(
        runs=("held", "size"), held=("held", "mean"), half=("half", "median"), square=("square", "mean")
    )
    each["width"] = each.half / np.sqrt(each.square)
    print(each[["runs", "held", "width"]].round(2).to_string())
    alone = found.actual.between(found.law_lower, found.law_upper).mean()
    method = (
        f"{len(found):,} runs in {len(each)} cases, of which the mean case held {each.held.mean():.0%}. "
        f"The constants' interval alone held {alone:.0%}"
    )
    return [
        Result("Larger real runs held", 100 * found.held.mean(), "%", method, at_least=85),
        Result(
            "Half-width over the root mean square error",
            each.width.median(),
            "×",
            "The median case",
            at_most=4,
        ),
    ]


def nested_law(folder: Path) -> Result:
    runs = pd.read_csv(folder / "farseer.csv").query("large == 0")
    five, nine = (
        best_of(lambda law=law: fit_law(runs, fit=law), 5, time.process_time) for law in (COMPUTE, FARSEER)
    )
    method = f"{nine:.2f} s of CPU over {five:.2f} s, on its {len(runs)} runs"
    return Result(
        "Farseer's law of nine constants, over the law of five", nine / five, "×", method, at_most=8
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        show([*coverage(Path(sys.argv[1])), nested_law(Path(sys.argv[1]))])
