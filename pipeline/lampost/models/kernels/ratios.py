"""The sizes of a kernel problem and their two ratios. Either kind may stand in for the other."""

from collections.abc import Callable, Collection

import numpy as np

from lampost.contract.model import Cells, Rule
from lampost.contract.parameter import Parameter
from lampost.errors import InputError

_SIZES = (
    Parameter("n_data", "number of samples m", "integer", low=1, high=1e12, symbol="m"),
    Parameter("n_input", "input dimension n0", "integer", low=1, high=1e12, symbol="n_0"),
    Parameter("width", "number of hidden units n1", "integer", low=1, high=1e12, symbol="n_1"),
)
_RATIOS = (
    Parameter("phi", "input dimensions per sample, n0/m", low=1e-12, high=1e12, symbol=r"\phi"),
    Parameter("psi", "input dimensions per hidden unit, n0/n1", low=1e-12, high=1e12, symbol=r"\psi"),
)
RATIOS_AND_SIZES = (*_RATIOS, *_SIZES)
_DENOMINATORS = {"phi": "n_data", "psi": "width"}  # the numerator of both is n_input


def ratio_rules(given: Collection[str]) -> list[Rule]:
    """The sizes that follow from the given ones, rounded, and then the ratios that the sizes fix."""
    known = {size.name for size in _SIZES if size.name in given}
    rules = []
    for ratio, size in 2 * list(_DENOMINATORS.items()):  # a size found from psi can then serve phi
        if ratio in given and size in known and "n_input" not in known:
            rules.append(Rule("n_input", (size, ratio), _rounded(np.multiply)))
        elif ratio in given and "n_input" in known and size not in known:
            rules.append(Rule(size, ("n_input", ratio), _rounded(np.divide)))
        known.update(rule.name for rule in rules)
    used = {rule.inputs[1] for rule in rules}
    for parameter in _RATIOS:
        name, size = parameter.name, _DENOMINATORS[parameter.name]
        if not known >= {"n_input", size}:
            continue
        if name not in given:
            rules.append(Rule(name, ("n_input", size), np.divide))
        elif name in used:
            text = f"{parameter.description}, after rounding"
            rules.append(Rule(f"{name}_realised", ("n_input", size), np.divide, text, parameter.symbol))
        else:
            named = ", ".join(each.name for each in RATIOS_AND_SIZES if each.name in given)
            raise InputError(
                f"conflicting sizes: {named} are more than the point needs, as {name} = n_input / {size}. "
                f"Remove {name} or one size."
            )
    return rules


def true_name(ratio: str, names: Cells | Collection[str]) -> str:
    """Where a ratio's true value is held, which differs from its label if sizes were rounded."""
    return f"{ratio}_realised" if f"{ratio}_realised" in names else ratio


def _rounded(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda size, ratio: np.rint(function(size, ratio))
