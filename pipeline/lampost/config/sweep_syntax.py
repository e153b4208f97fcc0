"""Hydra's sweeps in an override: `a,b`, `choice(a,b)` and `range(8,11)`."""

import contextlib
import math
import re
from decimal import Decimal
from itertools import accumulate
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, QuotedString, RangeSweep
from hydra.errors import HydraException

from lampost.errors import InputError
from lampost.scalars import MAX_DEPTH, TOO_DEEP, check_commas, map_leaves, parse_value
from lampost.study.axes import MAX_AXIS_LENGTH

_CALL = re.compile(r"((int|float|str|bool)\()?(range|choice|sort|shuffle|tag|interval|glob)\(.*\)", re.DOTALL)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")


def swept_values(text: str, key: str) -> list[Any] | None:
    """The values of a sweep, or None if the text is one value."""
    bare = _QUOTED.sub("", text)
    marks = re.findall(r"[][(){},]", bare)
    depths = list(accumulate((mark in "[({") - (mark in "])}") for mark in marks))
    if not _CALL.fullmatch(text.strip()) and (",", 0) not in zip(marks, depths, strict=True):
        return None
    if max(depths, default=0) > MAX_DEPTH:
        raise InputError(f"{key}: {TOO_DEEP}.")
    for digits in re.findall(r"(?:^|[(,\[])\s*(-?0\d[\d.]*)(?=[]),]|$)", bare):
        parse_value(digits, key)  # refuses the 000 of 1,000, which Hydra takes for text
    try:
        for numbers in re.findall(r"(?<![\w.])[-\d][-\d,\s]*", bare):
            check_commas(numbers)
        sweep = OverridesParser.create().parse_override(f"key={text.strip()}").value()
    except ValueError as error:
        raise InputError(f"{key}: {error}.") from None
    except HydraException as error:
        raise InputError(
            f"cannot read the sweep {key}={text:.60} ({str(error).splitlines()[0]:.100}). Write the list in "
            f"quotes, as '{key}=[a, b]', or one value that holds a comma as \"{key}='a,b'\"."
        ) from None
    if isinstance(sweep, RangeSweep):
        return _range(sweep, key)
    if isinstance(sweep, ChoiceSweep):
        return map_leaves(lambda each: each.text if isinstance(each, QuotedString) else each, sweep.list)
    if isinstance(sweep, str):  # its commas are escaped
        return None
    raise InputError(f"{key}={text:.60} does not list its values. Write a,b or range(start,stop,step).")


def _range(sweep: RangeSweep, key: str) -> list[Any]:
    """In decimal arithmetic: Hydra's own steps miss the 0 of range(-0.3,0.3,0.1)."""
    ends = (sweep.start, sweep.stop, sweep.step)
    start, stop, step = (Decimal(repr(each)) for each in ends)
    with contextlib.suppress(ArithmeticError, ValueError):  # a step of 0, or an end that is not finite
        if 0 < (count := math.ceil((stop - start) / step)) <= MAX_AXIS_LENGTH:
            kind = int if all(isinstance(each, int) for each in ends) else float
            return [kind(start + step * index) for index in range(count)]
    raise InputError(
        f"{key}: range{ends} must give from 1 to {MAX_AXIS_LENGTH:,} values, the limit for one axis. "
        "Its arguments are start, stop and step, and it leaves stop out."
    )
