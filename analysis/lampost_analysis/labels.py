"""Names and values as they appear in figures and prose, where `$...$` is a formula."""

import functools
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from lampost_analysis.numerals import as_latex, digits_apart, numeral


def plain(text: object) -> str:
    """A user's text, made safe to put in prose or a matplotlib label: it never opens a formula or code."""
    escaped = str(text).replace("$", r"\$").replace("`", "'")
    return escaped + " " if escaped.endswith("\\") else escaped


def number(value: float, digits: int = 4) -> str:
    """A number as LaTeX without dollars. A large round one is a power of ten."""
    is_round = abs(value) >= 1e5 and float(f"{value:.2g}") == value
    return as_latex(f"{value:.2g}" if is_round else numeral(value, digits))


def value_texts(values: np.ndarray) -> list[str]:
    """Values as prose, with as many digits as tell them apart. A long text loses its middle."""
    is_real = [isinstance(each, numbers.Real) and not isinstance(each, bool) for each in values.tolist()]
    digits = iter(digits_apart(values[np.array(is_real, dtype=bool)], 3).tolist() if any(is_real) else ())
    return [
        f"${number(float(value), next(digits))}$" if real else plain(shortened(value))
        for value, real in zip(values.tolist(), is_real, strict=True)
    ]


def shortened(value: Any) -> Any:
    """A user's text at a length that suits a tick or a legend."""
    return f"{value[:19]}…{value[-8:]}" if isinstance(value, str) and len(value) > 28 else value


def value_text(cube: xr.Dataset, name: str, value: Any) -> str:
    """A parameter's value as prose, with as many digits as its neighbours call for."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        return plain(value)
    known = cube.variables.get(name)
    is_label = known is not None and known.dtype.kind == "f" and known.ndim == 1 and not known.chunks
    others = cube.variables[name].values if is_label and name in cube.coords else np.empty(0)
    return f"${number(float(value), digits_apart(np.append(others, float(value)), 4)[-1])}$"


@functools.cache
def _can_typeset(formula: str) -> bool:
    from matplotlib.mathtext import MathTextParser

    try:
        MathTextParser("path").parse(f"${formula}$")
    except (ValueError, RecursionError):
        return False
    return "$" not in formula


def symbol(cube: xr.Dataset, name: str) -> str:
    """A variable's or coordinate's symbol as a formula, or else its name."""
    return formula_or_name(cube[name].attrs.get("symbol") if name in cube.variables else None, name)


def symbol_or_words(cube: xr.Dataset, name: str, words: str = "") -> str:
    """A symbol as a formula, or else `words` or the name, without underscores."""
    return formula_or_name(cube[name].attrs.get("symbol"), (words or name).replace("_", " "))


def method_name(method: str) -> str:
    """A method as a legend or a header names it."""
    return {"asymptotic": "limit", "monte_carlo": "Monte Carlo"}.get(method) or plain(
        method.replace("_", " ")
    )


def formula_or_name(formula: str | None, name: str) -> str:
    """The formula between dollars if it can be typeset, and else the name as plain text."""
    return f"${formula}$" if formula and _can_typeset(formula) else plain(name)


def label(cube: xr.Dataset, name: str) -> str:
    """An axis label: the name in words, then the symbol."""
    attributes = cube[name].attrs if name in cube.variables else {}
    words = str(attributes.get("output") or name).removesuffix("_realised")
    short = symbol(cube, name)
    if short == plain(name):
        return plain(words)
    # A name that only spells its symbol, such as lambda_post or sigma2, would say it twice.
    spelt = "\\" + words.partition("_")[0].rstrip("0123456789") in short or short == f"${words}$"
    words = f"{words.removeprefix('n_')} size" if words.startswith("n_") else words
    return short if spelt else f"{plain(words.replace('_', ' '))}  {short}"


def describe(cube: xr.Dataset, point: Mapping[str, Any], most: int = 100) -> str:
    """Parameter values, such as `$N$ = $100$, kernel = ntk`, with at most `most` on a line."""
    items = [f"{symbol(cube, name)} = {value_text(cube, name, value)}" for name, value in point.items()]
    return "\n".join(", ".join(items[start : start + most]) for start in range(0, len(items), most))
