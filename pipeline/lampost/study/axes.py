"""One entry of `grid`, from what the user wrote to its labels."""

import decimal
from collections.abc import Mapping
from decimal import Decimal
from itertools import accumulate, repeat
from operator import mul
from typing import Any

import numpy as np

from lampost.contract.parameter import Parameter, as_number, canonical
from lampost.errors import InputError, unknown

MAX_AXIS_LENGTH = 1_000_000

_FORMS = {"linear": "[first, last, count]", "log": "[first, last, count]", "range": "[first, last, step]"}


def expand(parameter: Parameter, entry: Any) -> np.ndarray:
    """The checked, canonical labels in the order given: 1-D for an axis and 0-d for a scalar."""
    key = f"grid.{parameter.name}"
    is_single = parameter.is_single is not None and parameter.is_single(entry)
    if entry is None and not is_single:
        raise InputError(f"{key} has no value. Give it one, or remove it.")
    if is_single:
        values: Any = entry
    elif isinstance(entry, Mapping):
        values = _generate(key, entry, rounded=parameter.kind == "integer")
    elif isinstance(entry, list | tuple | range) or np.ndim(entry):
        _check_length(key, len(entry))
        values = entry if isinstance(entry, np.ndarray) else list(entry)
    else:
        values = entry
    if isinstance(values, np.ndarray | np.generic) and values.dtype == np.float32:
        values = np.asarray(values).astype(str).astype(float)  # its 0.1 is meant as 0.1
    try:
        labels = parameter.check_array(values)
    except InputError as error:
        raise InputError(f"grid: {error}") from None
    if labels.ndim > 1:
        raise InputError(f"{key} must be a flat list of values, but it holds lists.")
    if labels.dtype.kind == "f" and parameter.kind == "integer":
        return labels.astype(np.int64)
    if not parameter.is_numeric:
        return labels
    plain = [canonical(as_number(label)) for label in labels.ravel().tolist()]
    return np.array(plain if labels.dtype.kind == "f" else list(map(str, plain))).reshape(labels.shape)


def _check_length(key: str, length: int) -> None:
    if length < 1:
        raise InputError(f"{key} is empty. Give it at least one value.")
    if length > MAX_AXIS_LENGTH:
        count = f"{length:,}" if length < 10**12 else f"about {Decimal(length):.0e}".replace("e+", "e")
        raise InputError(f"{key} has {count} values, above the limit of {MAX_AXIS_LENGTH:,} for one axis.")


def _generate(key: str, entry: Mapping[str, Any], rounded: bool) -> np.ndarray:
    if len(entry) != 1:
        raise InputError(f"{key} must have exactly one of {', '.join(_FORMS)}, but has {list(entry)}.")
    ((form, arguments),) = entry.items()
    if form not in _FORMS:
        raise unknown(f"kind of axis in {key}:", form, _FORMS)
    key = f"{key}.{form}"
    if not isinstance(arguments, list | tuple) or len(arguments) != 3:
        raise InputError(f"{key} must be {_FORMS[form]}, but is {arguments!r:.80}.")
    end = Parameter(f"each end of {key}", positive=form == "log")
    third = (
        Parameter(f"the step of {key}")
        if form == "range"
        else Parameter(f"the count of {key}", kind="integer", low=1)
    )
    # Decimal arithmetic gives the same labels on every machine, and an exact 0 in the middle of -1..1.
    first, last, other = (
        Decimal(repr(field.check(value))) for field, value in zip((end, end, third), arguments, strict=True)
    )
    with decimal.localcontext(decimal.Context(prec=40)):
        if form == "range":
            if other == 0 or (last - first) / other < 0:
                raise InputError(f"{key} is empty: a step of {other} does not lead from {first} to {last}.")
            count = int((last - first) / other) + 1
        else:
            count = int(other)
            if count == 1 and first != last:
                raise InputError(f"{key} needs a count of at least 2 to go from {first} to {last}.")
        _check_length(key, count)
        gaps = max(count - 1, 1)
        if form == "log":
            values = list(
                accumulate(repeat((last / first) ** (1 / Decimal(gaps)), count - 1), mul, initial=first)
            )
        else:
            span = other * gaps if form == "range" else last - first
            values = [first + span * step / gaps for step in range(count)]
    array = np.array([float(value) for value in values])
    return np.rint(array) if rounded and form != "range" else array
