"""Which points a law is tested on, after a fit to the others."""

import numpy as np

from lampost.errors import InputError
from lampost_analysis.laws.points import Points, chosen, evaluated
from lampost_analysis.laws.statement import StatedLaw

_SHARE = 0.2


def held_out(law: StatedLaw, points: Points, fewest: int) -> tuple[np.ndarray, str]:
    """Flags for the points held out, and their condition. By default: the largest fifth, if `fewest` are left."""
    if law.holdout:
        flags = chosen(law.holdout, points.table)
        if not flags.any() or (~flags).sum() < fewest:
            raise InputError(
                f"{law.holdout.key}: {law.holdout.text!r} holds out {flags.sum()} of {len(points)} points. It must "
                f"select some to test on, and leave at least {fewest} to fit."
            )
        return flags, law.holdout.text
    sizes = {law.optimal.text: evaluated(law.optimal, points.table)} if law.optimal else {}
    sizes |= {name: points.column(name) for name in law.variables}
    for name, size in sizes.items():
        distinct = np.unique(size[np.isfinite(size)])
        # Budgets that differ by rounding alone are one.
        distinct = distinct[np.diff(distinct, append=np.inf) > 1e-9 * np.abs(distinct)]
        if len(distinct) < 4:
            continue
        most = np.nanquantile(size, 1 - _SHARE)
        at = int(np.clip(np.searchsorted(distinct, most + 1e-9 * abs(most), "right"), 3, len(distinct) - 1))
        cut = _round_between(distinct[at - 1], distinct[at])
        if np.count_nonzero(size <= cut) >= fewest:
            text = f"{cut:.15g}" if abs(cut) < 1e6 else np.format_float_scientific(cut, trim="-")
            return size > cut, f"{name} > {text}"
    return np.zeros(len(points), dtype=bool), ""


def keeps_its_sign(values: np.ndarray) -> bool:
    """Whether a relative error means anything: near a zero, any prediction has a huge one."""
    return bool((values > 0).all() or (values < 0).all())


def _round_between(low: float, high: float) -> float:
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 16))
    return next((each for each in rounded if low <= each < high), float(low))
