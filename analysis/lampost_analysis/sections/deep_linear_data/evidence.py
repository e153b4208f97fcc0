"""The evidence over architectures, priors and noise."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.labels import describe, label, symbol, value_texts
from lampost_analysis.plotting.chart import Chart, Dots, Tiles
from lampost_analysis.plotting.figure import figure
from lampost_analysis.sections import Figure, Needs, Part, Summary, Table, plain, section
from lampost_analysis.sections.curves import thinned
from lampost_analysis.sections.deep_linear_data.selection import (
    EVIDENCE,
    comparable,
    exact_cells,
    largest_subset,
    model_axes,
    preferred,
)

_MOST_ROWS = 30
_DEEPEST = 100.0  # below the best log evidence, where the colours stop


@figure
def evidence_landscape(cube: xr.Dataset, *, x: str | None = None, y: str | None = None) -> Chart:
    """How far the log evidence of the largest subset is below its best, with the other parameters at their best."""
    table = largest_subset(comparable(cube)[0])
    names = [name for name in (x, y) if name] or model_axes(cube, table)[:2]
    if not names or not set(names) <= set(model_axes(cube, table)):
        raise Needs("an axis of the architecture, `sigma2` or `noise_variance`")
    drawn = table.groupby(names, as_index=False)[EVIDENCE].max()
    drawn["shortfall"] = drawn[EVIDENCE].max() - drawn[EVIDENCE]
    title = "log evidence below the best"
    if len(names) == 1:
        return Chart(drawn, names[0], [Dots("shortfall", is_joined=True)], ylabel=title, yscale="symlog")
    # A grid such as 0, 1, 2, 32 has no scale on which its tiles are even, so they go by their places.
    (columns, drawn["column"]), (rows, drawn["row"]) = (
        np.unique(drawn[name], return_inverse=True) for name in names
    )
    best = Dots("row", drawn.nsmallest(1, "shortfall")[["column", "row"]], marker="*", size=2, colour="k")
    return Chart(
        drawn.assign(shown=drawn["shortfall"].clip(upper=_DEEPEST)), "column", [Tiles("row"), best], shade="shown",
        xticks=value_texts(columns), yticks=value_texts(rows),
        xlabel=label(cube, names[0]), ylabel=label(cube, names[1]),
        shade_label=f"{title}, up to {_DEEPEST:g}", shade_scale="symlog", is_reversed=True,
    )  # fmt: skip


def _edges(cube: xr.Dataset, table: pd.DataFrame, best: pd.Series) -> str:
    """The axes along which a better model could lie outside the grid."""
    rows = table[table["n_data"] == best["n_data"]]
    names = [
        name
        for name in model_axes(cube, rows)
        if not isinstance(best[name], str)
        and best[name] in (rows[name].min(), rows[name].max())
        and best[name] != 0
        and (best["depth"] > 0 or name in ("sigma2", "noise_variance"))
    ]
    return ", ".join(symbol(cube, name) for name in names)


@section("The evidence landscape")
def evidence(cube: xr.Dataset) -> Iterator[Part]:
    """The section that describes the data and ranks the models by their evidence."""
    table, which = comparable(cube)
    last, names = largest_subset(table).iloc[0], model_axes(cube, largest_subset(table))
    yield (
        f"The data are {plain(last['data'])}, with {last['n_rows']:,.0f} rows, {last['n_input']:,.0f} features and "
        f"the labels in “{plain(last['target'])}”. They were {'' if last['centre'] else 'not '}centred and "
        f"{'' if last['scale'] else 'not '}scaled. Given its scale $s$, a deep linear prior is Bayesian ridge "
        r"regression, so the evidence is exactly $p(y \mid X) = \mathbb{E}_s\, N(y;\, 0,\, s X X^\top + \eta^2 I)$. "
        r"An average cannot beat its best term: depth can make up for a poor $\sigma^2$, but cannot beat depth 0 "
        r"at its best $\sigma^2$."
        + (f" The figures and the table are for {which}." if which else "")
        + " They use an evenly thinned grid." * (len(exact_cells(cube)) < exact_cells(cube).attrs["total"])
    )
    if not names:
        yield Needs("an axis of the architecture, `sigma2` or `noise_variance`, for the landscape")
    pairs = [names[:2]] if names else []
    if "noise_variance" in names[2:]:
        pairs.append([names[0], "noise_variance"])
    for pair in pairs:
        caption = f"The evidence of {last['n_data']:,} rows" + ", with the other parameters at their best" * (
            len(names) > 2
        )
        options = dict(zip("xy", pair, strict=False))
        yield Figure(evidence_landscape, caption + ".", options, "evidence_by_" + "_and_".join(pair))

    best = preferred(table)
    if names:
        winner = best.loc[best["n_data"].idxmax()]
        yield Summary(
            f"With {winner['n_data']:,.0f} rows, the model of the grid with the greatest evidence has "
            f"{describe(cube, {name: winner[name] for name in names})}."
        )
    best = thinned(best, _MOST_ROWS)
    shallow = table[table["depth"] == 0].groupby("n_data")[EVIDENCE].max()
    columns = {symbol(cube, name): best[name] for name in ("n_data", "nu", *model_axes(cube, table))}
    columns["log evidence"] = best[EVIDENCE]
    if len(shallow):
        columns["over depth 0"] = best[EVIDENCE] - best["n_data"].map(shallow)
    columns["on the edge of"] = pd.Series({key: _edges(cube, table, row) for key, row in best.iterrows()})
    yield Table(
        "preferred",
        "The model of the grid that each subset prefers. Beyond an edge there may be a better one.",
        pd.DataFrame(columns, index=best.index),
        prose=["on the edge of"],
    )
