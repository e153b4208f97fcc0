"""Whether real matrices show a rise or a fall that the limit predicts."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from lampost_analysis.sections import Check, spread
from lampost_analysis.sections.kernel_shared.regime import finite_size_effect
from lampost_analysis.verdicts import reach

_MOST = 200  # curves, and cells of each


def _clearest(rows: pd.DataFrame, sign: int) -> tuple[float, float, float] | None:
    """The predicted and measured change, and its error, between the two cells that resolve it best."""
    rows = rows.iloc[spread(range(len(rows)), _MOST)]
    limit, blur = rows.limit.to_numpy(), (finite_size_effect(rows) * rows.limit).to_numpy()
    with np.errstate(all="ignore"):
        clarity = np.triu(np.nan_to_num(sign * (limit - limit[:, None]) / (blur + blur[:, None])), 1)
    # A change must stand out from the finite-size corrections, or a right simulation could miss it.
    if not clarity.size or clarity.max() < 2:
        return None
    start, end = (rows.iloc[int(index)] for index in np.unravel_index(clarity.argmax(), clarity.shape))
    return end.limit - start.limit, end.mc - start.mc, np.hypot(start.mc_se, end.mc_se)


def trend(name: str, curves: Iterable[pd.DataFrame], sign: int = 1) -> Check:
    """The check that the error rises (or falls, for `sign` = -1) down the rows of each `comparable` curve."""
    chosen = spread(list(curves), _MOST)
    claims = [claim for rows in chosen if (claim := _clearest(rows, sign))]
    errors = reach(len(claims), 2 * (chosen[0].draws.min() - 1)) if claims else np.inf
    # Where the sampling error alone could pass the check, passing would show nothing.
    claims = [claim for claim in claims if not 2 * errors * claim[2] >= abs(claim[0])]
    if not claims:
        return Check.undecided(
            name, "simulated cells between which the limit changes so, with larger matrices or more of them"
        )
    predicted, measured, error = np.transpose(claims)
    shown = (sign * measured + errors * error) / np.abs(predicted)
    worst = int(np.argmin(np.nan_to_num(shown, nan=-np.inf)))
    rule = f"the change is at least half of the limit's, within {errors:.1f} standard errors"
    rule = f"worst of {len(claims)} curves: {rule}" if len(claims) > 1 else rule
    return Check(name, predicted[worst], measured[worst], error[worst], shown[worst] >= 0.5, rule)
