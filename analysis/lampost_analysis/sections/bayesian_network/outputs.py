"""How the evidence and the error depend on the number of outputs."""

from collections.abc import Iterator

import xarray as xr

from lampost_analysis.labels import describe
from lampost_analysis.sections import Figure, Needs, Part, Summary, Table, section
from lampost_analysis.sections.bayesian_network import truth
from lampost_analysis.sections.bayesian_network.truth import GAIN, LAMBDA_POST, axes_of, other_axes, strongest
from lampost_analysis.sections.curves import headed

_COLUMNS = {
    "activation": "activation",
    "n_outputs": "outputs",
    "coupling": LAMBDA_POST,
    "gain": "gain a label",
    "gain_se": "its error",
    "holdout_error": "held-out error",
    "holdout_error_infinite_width": "at infinite width",
    "holdout_accuracy": "accuracy",
    "holdout_accuracy_infinite_width": "accuracy at infinite width",
}


@section("The number of outputs")
def outputs(cube: xr.Dataset) -> Iterator[Part]:
    """The section that draws the true results against λ_post, for each number of outputs."""
    table = truth.gains(cube)
    if table["n_outputs"].nunique() < 2 or table["coupling"].nunique() < 2:
        raise Needs("an axis of `n_outputs`, and one of `lambda_post`, `width` or `depth`")
    table, point = strongest(table, other_axes(cube, "n_outputs", *axes_of(cube, "lambda_post")), "gain")
    yield (
        "At infinite width the outputs are independent. Finite layers share a covariance between them, which the "
        "data can shape, at a price that grows with its size. Each output has labels of its own, so every result "
        "is set beside that of infinite width on the same labels."
        + (f" These are for {describe(cube, point)}." if point else "")
    )
    shown = {"gain": (GAIN, "The true evidence")}
    if "holdout_error" in table and table["holdout_error"].notna().any():
        wide = table["holdout_error_infinite_width"]
        table = table.assign(error=table["holdout_error"] / wide, error_se=table["holdout_error_se"] / wide)
        shown["error"] = ("held-out error over that of infinite width", "The true held-out error")
    for name, (text, caption) in shown.items():
        chart = truth.against_coupling(table, truth.joined(table, name, "activation", str), text, "n_outputs")
        yield Figure.of(chart, f"{caption}, for $D$ outputs.", f"{name}_by_outputs")
    deepest = table[table["coupling"] == table["coupling"].max()]
    for units, rows in deepest.groupby("activation", sort=False):
        few, many = (row for _, row in rows.sort_values("n_outputs").iloc[[0, -1]].iterrows())
        error = ""
        if "error" in shown:
            error = f", and multiplies the held-out error by {few['error']:.3f} and {many['error']:.3f}"
        yield Summary(
            rf"For {units} at $\lambda_\mathrm{{post}} = LP/N = {few['coupling']:.3g}$, finite width changes the log "
            f"evidence a label by {few['gain']:+.3f} with {few['n_outputs']:.0f} of the outputs and by "
            f"{many['gain']:+.3f} with {many['n_outputs']:.0f}{error}."
        )
    listed = headed(table, _COLUMNS).dropna(axis="columns", how="all")
    yield Table("outputs", "The true results. Accuracy needs every class.", listed, ["activation"], digits=3)
