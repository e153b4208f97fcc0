"""Forecasts and suggested runs: how often the intervals hold, what the runs gain, and what both cost."""

import sys
import time
from pathlib import Path

import numpy as np
from harness import Result, best_of, show
from threadpoolctl import threadpool_limits

from lampost_analysis import fit_law, suggest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from simulated_forecasts import bent_loss, curve_promises, forecast_trials, suggestion_trials
from simulated_laws import COMPUTE, training_runs

PLACE = {"N": 7e10, "D": 1.4e12}


def coverage() -> list[Result]:
    results = []
    for count in (30, 120):
        found, name = forecast_trials(count, 200), f"from {count} runs of the true form"
        method = "200 seeded tables, and three places up to 200 times their largest budget"
        results.append(Result(f"New runs held, {name}", 100 * found["held"].mean(), "%", method, 92))
        method = f"The median; the ideal knows the truth. The mean is {found['over ideal'].mean():.2f}"
        results.append(
            Result("Its width over the ideal", found["over ideal"].median(), "×", method, at_most=1.5)
        )
    found = forecast_trials(120, 40, bent_loss).mean()
    alone = found["held by the law's"]
    method = f"40 seeded tables whose exponent drifts. The constants' interval alone holds {alone:.0%}"
    return [
        *results,
        Result("New runs held, from 120 runs of another form", 100 * found["held"], "%", method, 85),
    ]


def gains() -> list[Result]:
    results = []
    for name, target in (("an exponent", "alpha"), ("a forecast", PLACE)):
        found = suggestion_trials(target, 60).median()
        method = (
            "The median of 60 seeded tables of 20 runs, with 144 candidates. "
            f"The width was {found['over promised']:.2f} of the promised one"
        )
        name = f"The interval of {name} after the suggested runs, over random runs of equal cost"
        results.append(Result(name, found["over random"], "×", method, at_most=0.8))
    for logging, what in (("shares", "20 points each"), ("pace", "a point every 5e8 tokens")):
        low, middle, high = np.quantile(curve_promises("beta", 20, logging, "wandering"), [0.1, 0.5, 0.9])
        name = f"The interval of an exponent after the suggested curves, over the promised one: {what}"
        method = (
            "The median of 20 seeded tables of 10 curves whose noise wanders, with candidates of new lengths. "
            f"Four in five lie from {low:.2f} to {high:.2f}"
        )
        results.append(Result(name, middle, "×", method, at_most=1.3))
    return results


def speed() -> list[Result]:
    rng = np.random.default_rng(0)
    runs, offered = training_runs(rng, 240), training_runs(rng, 1000)[["N", "D"]]
    keys = {"cost": "6 * N * D", "budget": 1e23, "target": PLACE, "candidates": offered}
    plain, forecast, choice = (
        best_of(each, 5, time.process_time)
        for each in (
            lambda: fit_law(runs, fit=COMPUTE),
            lambda: fit_law(runs, fit=COMPUTE, predict=PLACE),
            lambda: suggest(runs, fit=COMPUTE, **keys),
        )
    )
    return [
        Result(
            name,
            seconds / plain,
            "×",
            f"{seconds:.2f} s of CPU over {plain:.2f} s, on 240 runs",
            at_most=most,
        )
        for name, seconds, most in (
            ("A forecast with its backtests, over the fit with its bootstrap", forecast, 2),
            ("A suggestion from 1,000 candidates, over the same fit", choice, 10),
        )
    ]


def measure() -> list[Result]:
    with threadpool_limits(1):
        return coverage() + gains() + speed()


if __name__ == "__main__":
    show(measure())
