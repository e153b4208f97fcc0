"""What a cube's sweep covered, in plain words, with each symbol named."""

import math
import re
from collections.abc import Sequence
from typing import Any

import xarray as xr

from lampost.data.options import counted
from lampost_analysis.labels import label, number, plain, shortened, symbol, value_text
from lampost_analysis.runs import REPEAT, axes, estimates, methods, parameters, run_states
from lampost_analysis.runs.blocks import dimensions
from lampost_analysis.sections.generic.states import count_runs
from lampost_analysis.tables import is_number

_MOST_LISTED = 4  # values of an axis
_MOST_FIXED = 6
_WAYS = {"exact": "exactly", "asymptotic": "in the limit of large sizes", "monte_carlo": "by random sampling"}


def listed(items: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def swept(cube: xr.Dataset) -> str:
    """A paragraph of prose."""
    sentences = [_size(cube)]
    varied = [name for name in axes(cube) if name != REPEAT]
    if varied:
        sentences.append(
            f"It varies {listed([f'{_named(cube, name)} ({_range(cube, name)})' for name in varied])}."
        )
    fixed = [each.name for each in parameters(cube).values() if each.is_given and cube[each.name].size == 1]
    held = [
        f"{_named(cube, name)} = {_value(cube, name, cube[name].values.item())}"
        for name in fixed[:_MOST_FIXED]
    ]
    if held:
        more = [f"{len(fixed) - _MOST_FIXED} more"] * (len(fixed) > _MOST_FIXED)
        sentences.append(f"It holds fixed {listed([*held, *more])}.")
    if len(methods(cube)) > 1 or (cube.attrs.get("model") and methods(cube) != ["exact"]):
        ways = [_WAYS.get(name, f"by the method `{name}`") for name in methods(cube)]
        sentences.append(f"Results were computed {listed(ways)}.")
    return " ".join(sentences)


def other_symbols(cube: xr.Dataset, used_in: str) -> str:
    """A sentence that names the symbols in this prose, if `swept` has not."""
    said = swept(cube)
    found: dict[str, str] = {}
    for name in (*parameters(cube), *(group[0].name for group in estimates(cube).values())):
        formula = symbol(cube, name)
        pattern = rf"(?<![\\a-z_]){re.escape(formula.strip('$'))}(?![a-z_])"
        is_used = any(re.search(pattern, each) for each in re.findall(r"\$([^$]+)\$", used_in))
        if formula.startswith("$") and formula not in said and is_used:
            found.setdefault(formula, f"{formula} is the {_words(cube, name)}")
    return f"Here {listed(list(found.values()))}." if found else ""


def _size(cube: xr.Dataset) -> str:
    counts, runs = count_runs(cube), run_states(cube)
    settings = math.prod(size for name, size in dimensions(runs).items() if name != REPEAT)
    model = str(cube.attrs.get("model", "")).replace("`", "").rpartition("/")[2]
    repeats = cube.sizes.get(REPEAT, 1)
    made = counted(int(counts.drop(columns=["skipped", "invalid"]).sum(axis=1).max()), "run")
    if not model:
        return (
            f"This cube holds {made}" + f", with up to {repeats:,} repeats of a setting" * (repeats > 1) + "."
        )
    if repeats == 1 and runs is cube:
        return f"The model `{model}` was swept over a grid of {counted(settings, 'point')}."
    each = f", with {repeats:,} repeats of each" * (repeats > 1)
    return f"The model `{model}` was swept over {counted(settings, 'setting')}{each}: {made} in all."


def _words(cube: xr.Dataset, name: str) -> str:
    """Its name in words. A name such as `nu` only spells its symbol, so the start of its description stands in."""
    if words := label(cube, name).removesuffix(symbol(cube, name)).strip():
        return words
    description = str(cube[name].attrs.get("long_name") or name)
    return plain(re.split(r"[,;(|]|\s\S*[/=]", description)[0].strip())


def _named(cube: xr.Dataset, name: str) -> str:
    formula = symbol(cube, name)
    return f"the {_words(cube, name)} {formula}" if formula.startswith("$") else formula


def _value(cube: xr.Dataset, name: str, value: Any) -> str:
    if is_number(value):
        return value_text(cube, name, value) if cube[name].dtype.kind != "O" else f"${number(value)}$"
    return plain(shortened(value if isinstance(value, str) else str(value).lower()))


def _range(cube: xr.Dataset, name: str) -> str:
    values = list(dict.fromkeys(each for each in cube[name].values.tolist() if each == each))
    is_numeric = cube[name].dtype.kind in "iuf"
    if len(values) <= _MOST_LISTED:
        return listed([_value(cube, name, each) for each in (sorted(values) if is_numeric else values)])
    span = (
        f" from {_value(cube, name, min(values))} to {_value(cube, name, max(values))}" if is_numeric else ""
    )
    return f"{len(values):,} values{span}"
