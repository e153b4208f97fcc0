"""Recognising a function that is plain arithmetic, whose inputs need not be spelt out for every cell.

Given axes that broadcast, such a function does most of its operations on small arrays, and gives the same bits.
Anything that is not known to be safe, such as another Python's instruction, keeps the flat arrays.
"""

import dis
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

_HARMLESS = (
    "RESUME",
    "NOP",
    "PRECALL",
    "PUSH_NULL",
    "RETURN_VALUE",
    "UNARY_NEGATIVE",
    "LOAD_FAST",
    "STORE_FAST",
)
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_RESULTS = ("BUILD_TUPLE", "BUILD_MAP", "BUILD_CONST_KEY_MAP")


def is_elementwise(function: Callable[..., Any]) -> bool:
    """Whether it has only + − × ÷, constant powers, and NumPy's functions of one number."""
    if type(function) is not FunctionType:
        return False
    steps = list(dis.get_instructions(function))
    for before, step, after in zip([steps[0], *steps], steps, [*steps[1:], steps[0]], strict=False):
        if step.opname == "BINARY_OP":
            # NumPy takes a shortcut for an exponent that is the same throughout, which rounds otherwise.
            is_safe = step.argrepr in ("+", "-", "*", "/") or (
                step.argrepr == "**" and before.opname in _CONSTANTS
            )
        elif step.opname == "LOAD_GLOBAL":
            found = function.__globals__.get(step.argval)
            is_safe = _is_plain(found) or (found is np and after.opname in ("LOAD_ATTR", "LOAD_METHOD"))
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            is_numpy = before.opname == "LOAD_GLOBAL" and function.__globals__.get(before.argval) is np
            is_safe = is_numpy and _is_plain(vars(np).get(step.argval))
        elif step.opname == "CALL":
            is_safe = step.arg == 1
        elif step.opname in _RESULTS:
            is_safe = after.opname == "RETURN_VALUE"
        elif step.opname in _CONSTANTS:
            is_safe = not isinstance(step.argval, tuple) or after.opname == "BUILD_CONST_KEY_MAP"
        else:
            is_safe = step.opname.startswith(_HARMLESS)
        if not is_safe:
            return False
    return True


def _is_plain(value: object) -> bool:
    is_unary = isinstance(value, np.ufunc) and value.nin == value.nout == 1 and value.signature is None
    return is_unary or type(value) in (int, float)
