"""Planted tables on which to count how often forecasts hold new runs, and what suggested runs gain."""

import numpy as np
import pandas as pd
from simulated_laws import COMPUTE, grid, training_runs, true_loss

from lampost_analysis import fit_law, suggest

NOISE = 0.007
FAR = {"N": np.array([3e10, 7e10, 2e11]), "D": np.array([6e11, 1.4e12, 5e12])}


def ideal_half_width(table, at):
    """1.96 standard errors of a new run's log, from the true constants and the true noise."""

    def slopes(n, d):
        terms = [np.ones_like(n), n**-0.35, np.log(n) * n**-0.35, d**-0.37, np.log(d) * d**-0.37]
        return np.transpose(terms) / true_loss(n, d)[:, None]

    weights = slopes(at["N"], at["D"]) @ np.linalg.pinv(slopes(table.N.to_numpy(), table.D.to_numpy()))
    return 1.96 * NOISE * np.sqrt(1 + np.sum(weights**2, axis=1))


def bent_loss(n, d):
    """A law whose exponent in N drifts, as no formula with five constants has it."""
    return (
        1.8
        + 480 / n**0.35 * np.exp(0.02 * np.log(n / 1e9) ** 2)
        + 2100 / d**0.37 * (1 + 0.3 * (n / d) ** 0.3)
    )


def forecast_trials(count, trials, truth=true_loss, bootstrap=200):
    """For each table and larger run: whether each interval held it, and the half width over the ideal one."""
    rows = []
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        table = training_runs(rng, count)
        table["loss"] *= truth(table.N, table.D) / true_loss(table.N, table.D)
        found = fit_law(table, fit=COMPUTE, bootstrap=bootstrap).predict(**FAR)
        new = truth(**{name.lower(): each for name, each in FAR.items()}) * rng.lognormal(0, NOISE, (10, 3))
        lower, upper, law_lower, law_upper = found[["lower", "upper", "law_lower", "law_upper"]].to_numpy().T
        columns = {
            "held": np.mean((lower <= new) & (new <= upper), axis=0),
            "held by the law's": np.mean((law_lower <= new) & (new <= law_upper), axis=0),
            "over ideal": np.log(upper / lower) / 2 / ideal_half_width(table, FAR),
        }
        rows.append(pd.DataFrame(columns))
    return pd.concat(rows)


def _run(places, rng):
    return places.assign(loss=true_loss(places.N, places.D) * rng.lognormal(0, NOISE, len(places)))


def _width(table, target, keys):
    law = fit_law(table, **keys, predict=None if isinstance(target, str) else target).groups[0]
    return 2 * (law.constants[target] if isinstance(target, str) else law.predictions[0][1]).uncertainty


def suggestion_trials(target, trials, bootstrap=200):
    """For each table: the target's width after the suggested runs, over the promised one and over a random choice's."""
    offered = grid(N=np.geomspace(5e7, 1.3e10, 12), D=np.geomspace(1e9, 2.6e11, 12))
    costs, budget, rows = (6 * offered.N * offered.D).to_numpy(), 5e21, []
    keys = {"fit": COMPUTE, "bootstrap": bootstrap}

    for seed in range(trials):
        rng = np.random.default_rng(seed)
        done = _run(grid(N=np.geomspace(6e7, 1e9, 5), D=np.geomspace(1.2e9, 2e10, 4)), rng)
        found = suggest(done, cost="6 * N * D", budget=budget, target=target, candidates=offered, **keys)
        left, picked = budget, []
        for row in rng.permutation(len(offered)):
            if costs[row] <= left:
                left, picked = left - costs[row], [*picked, row]
        ours, chance = (
            _width(pd.concat([done, _run(each, rng)]), target, keys)
            for each in (found.runs, offered.iloc[picked])
        )
        rows.append(
            {"over promised": ours / found.width_after, "over random": ours / chance, "runs": len(found.runs)}
        )
    return pd.DataFrame(rows)


def loss_curves(ends, rng, first, logging, noise):
    """A loss curve for each row: 20 points whatever its length, or one every 5e8 tokens."""
    parts = []
    for run, (n, d) in enumerate(zip(ends.N, ends.D, strict=True), first):
        steps = d * np.arange(1, 21) / 20 if logging == "shares" else np.arange(5e8, d + 1, 5e8)
        wander = np.cumsum(rng.normal(0, 0.001, len(steps))) * (noise == "wandering")
        luck = np.exp(rng.normal(0, 0.005) + rng.normal(0, 0.002, len(steps)) + wander)
        parts.append(pd.DataFrame({"run": run, "N": n, "D": steps, "loss": true_loss(n, steps) * luck}))
    return pd.concat(parts, ignore_index=True)


def curve_promises(target, trials, logging, noise="white", bootstrap=200):
    """For each table of loss curves: the target's width after the suggested curves, over the promised one."""
    offered = grid(N=np.geomspace(1e7, 3e9, 6), D=[2e9, 1e10, 6e10, 2e11])
    keys, ratios = {"fit": COMPUTE, "bootstrap": bootstrap, "run": "run"}, []
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        done = loss_curves(grid(N=[1e7, 3e7, 1e8, 3e8, 1e9], D=[1e10, 3e10]), rng, 0, logging, noise)
        found = suggest(done, cost="6 * N * D", budget=2e21, target=target, candidates=offered, **keys)
        if len(found.runs):
            both = pd.concat([done, loss_curves(found.runs, rng, 10, logging, noise)])
            ratios.append(_width(both, target, keys) / found.width_after)
    return np.array(ratios)
