"""The sampler against what is exact, and the two theories against the sampler."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.labels import describe
from lampost_analysis.plotting.chart import Dots, Guide, Layer
from lampost_analysis.sections import Figure, Needs, Part, Summary, Table, axes, claiming, section
from lampost_analysis.sections.bayesian_network.truth import EVIDENCE, against_coupling, results, rms
from lampost_analysis.sections.generic.agreement import CLAIMS, judged, scores_of

# A share of the held-out rows moves in steps, so its scores would be far from normal.
_SMOOTH = {EVIDENCE: "log evidence", "holdout_error": "held-out error", "holdout_log_density": "log density"}


@claiming("The sampler against the exact result", CLAIMS)
def sampler(cube: xr.Dataset) -> Iterator[Part]:
    """For linear networks, sampled weights agree with the exact results, within their error bars."""
    pairs = [(f"{name}_renormalised", f"{name}_mc", "activation == 'identity'") for name in _SMOOTH]
    needs = "cells with the activation identity, finished by both `renormalised` and `monte_carlo`"
    scores = scores_of(cube, [pair for pair in pairs if pair[0] in cube and pair[1] in cube], needs)
    yield "For identity `renormalised` is exact, and the sampler makes no use of that."
    yield from judged(cube, scores)


@section("Where the theories leave the truth")
def approximations(cube: xr.Dataset) -> Iterator[Part]:
    """The section that measures how far `renormalised` and `infinite_width` are from `monte_carlo`."""
    table, found = results(cube), []
    for name, words in _SMOOTH.items():
        for method in ("renormalised", "infinite_width"):
            both = table.reindex(
                columns=[f"{name}_{each}" for each in (method, "mc", f"{method}_se", "mc_se")]
            )
            theory, truth, *errors = (column for _, column in both.items())
            rows = table.assign(miss=theory - truth, miss_se=np.hypot(errors[0].fillna(0), errors[1]))
            rows = rows.dropna(subset=["miss"])
            for units, group in rows.groupby("activation", sort=False):
                worst = group.loc[group["miss"].abs().idxmax()]
                place = describe(cube, {axis: worst[axis] for axis in axes(cube) if axis != "activation"})
                sizes = rms(group["miss"], group["miss_se"]), worst["miss"], worst["miss_se"]
                found.append((words, method, units, *sizes, place))
            if len(rows) and (name, method) == (EVIDENCE, "renormalised"):
                layers: list[Layer | Guide] = [Dots("miss", error="miss_se"), Guide(y=0)]
                chart = against_coupling(rows, layers, "log evidence, renormalised − true")
                yield Figure.of(chart, "The renormalised theory against the sampler.", "renormalised")
    if not found:
        raise Needs("cells that `monte_carlo` and another method have both finished")
    yield (
        "For a nonlinear network, `renormalised` lets the data rescale the infinite-width kernel but not reshape it "
        "(Li and Sompolinsky, 2021; Pacelli et al., arXiv 2209.04882). That is an approximation, so its distance "
        "from the true posterior is measured, and carries no verdict."
    )
    listed = pd.DataFrame(
        found, columns=["result", "method", "activation", "rms", "largest", "its error", "at"]
    )
    for method, rows in listed[listed["result"] == _SMOOTH[EVIDENCE]].groupby("method", sort=False):
        misses = "; ".join(f"{row.rms:.2g} for {row.activation}" for row in rows.itertuples())
        yield Summary(
            f"Beyond sampling noise, `{method}` misses the true log evidence by an rms of {misses}."
        )
    caption = "Each theory less the sampler. The rms is over the cells, with the sampling noise taken out."
    yield Table("approximations", caption, listed, ["activation", "at"], digits=2)
