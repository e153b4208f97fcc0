"""`theory.launching` for kernels that work on lanes of records, with the processor's own operations."""

import math
import time
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import numpy as np

from lampost.theory.compile import is_ready
from lampost.theory.deep_linear.elementary import estrin
from lampost.theory.deep_linear.workspace import allocate
from lampost.theory.launching import interpreted

_FEW = 400  # cells times shapes
_PATIENCE_SECONDS = 1.5  # once a process has interpreted a kernel for so long, it compiles it
_spent: dict[Any, float] = defaultdict(float)


def launch(
    kernel: Any, widths: np.ndarray, counts: np.ndarray, arguments: np.ndarray, out: np.ndarray, *leading: int
) -> None:
    """Fill `out` by `kernel(*leading, widths, counts, arguments, out, groups, scratch)`."""
    inputs = (*leading, widths, counts, arguments, out)
    if (
        out.shape[1] * (len(widths) + 1) <= _FEW
        and _spent[kernel] < _PATIENCE_SECONDS
        and not is_ready(kernel)
    ):
        start = time.thread_time()
        try:
            with np.errstate(all="ignore"):
                return interpreted(kernel, LANES=1, **_INTRINSICS)(
                    *inputs, *map(_records, allocate(len(widths)))
                )
        except (ArithmeticError, ValueError):  # Python raises where compiled code goes on with NaN
            pass
        finally:
            _spent[kernel] += time.thread_time() - start
    return kernel(*inputs, *allocate(len(widths)))


def _records(array: np.ndarray) -> list[SimpleNamespace]:
    return [SimpleNamespace(**{name: row[name] for name in row.dtype.names}) for row in array]


def _fma(a: float, b: float, c: float) -> np.float64:
    if not (a and b and math.isfinite(a) and math.isfinite(b)):
        return np.float64(a) * b + c
    if not math.isfinite(c):
        return np.float64(c)
    (p, q), (r, s), (t, u) = (
        float(a).as_integer_ratio(),
        float(b).as_integer_ratio(),
        float(c).as_integer_ratio(),
    )
    top = p * r * u + t * q * s
    try:
        return np.float64(top / (q * s * u))  # a quotient of integers is rounded once
    except OverflowError:
        return np.float64(math.inf if top > 0 else -math.inf)


def _polynomial(coefficients: tuple[float, ...], x: float) -> np.float64:
    return estrin(coefficients, x, _fma, lambda a, b: a * b)


# What `elementary` asks of the processor.
_INTRINSICS = {
    "fma": _fma,
    "polynomial": _polynomial,
    "choose": lambda condition, yes, no: np.float64(yes if condition else no),
    "_to_bits": lambda value: int(np.float64(value).view(np.int64)),
    "_from_bits": lambda bits: np.uint64(bits % 2**64).view(np.float64),
}
