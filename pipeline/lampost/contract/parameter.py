"""A model's parameter: its domain, and the checks on what users give for it."""

import math
import numbers
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lampost.errors import InputError, unknown

LARGEST_INTEGER = 2**53  # beyond it float64 skips integers
_PIECE = 2**15
_DIGITS = 15  # every decimal of this length survives a trip through float64


@dataclass(frozen=True)
class Parameter:
    """An input of a model. A value that it can never take is refused before anything is computed."""

    name: str
    description: str = ""
    kind: Literal["real", "integer", "text", "boolean"] = "real"
    low: float = -math.inf
    high: float = math.inf
    positive: bool = False  # zero is excluded too
    default: Any = None
    # For text, the only values allowed. For a number, words allowed beside numbers (such as "optimal"):
    # if any is given, the model receives all of the parameter's values as text.
    choices: Sequence[str] = ()
    # For text: checks one value, as the user gave it, and returns its canonical label.
    parse: Callable[[Any], str] | None = None
    # For text: whether a Python list is one value (a list of pairs, say) and not a list of values.
    is_single: Callable[[Any], bool] | None = None
    symbol: str = ""  # LaTeX without dollars, for figures

    @property
    def is_numeric(self) -> bool:
        """Whether its kind is real or integer. It may still take the words in `choices`."""
        return self.kind in ("real", "integer")

    @property
    def domain(self) -> str:
        """The allowed values, in words."""
        if self.kind == "boolean":
            return "true or false"
        if self.kind == "text":
            return f"one of {', '.join(self.choices)}" if self.choices else "text"
        text = "a whole number" if self.kind == "integer" else "a finite number"
        bounds = ["above 0"] if self.positive and self.low <= 0 else []
        if not bounds and self.low > -math.inf:
            bounds.append(f"at least {self.low:g}")
        if self.high < math.inf:
            bounds.append(f"at most {self.high:g}")
        if bounds:
            text += ", " + " and ".join(bounds)
        return text + "".join(f", or {word!r}" for word in self.choices)

    def allows(self, values: np.ndarray) -> np.ndarray:
        """Which of these numbers lie in the domain."""
        largest = LARGEST_INTEGER - 1 if self.kind == "integer" else sys.float_info.max
        low = max(self.low, math.ulp(0.0) if self.positive else -largest)
        allowed = (values >= np.float64(low)) & (values <= np.float64(min(self.high, largest)))
        return allowed & (values == np.rint(values)) if self.kind == "integer" else allowed

    def allows_all(self, values: np.ndarray) -> bool:
        """Quicker than `allows` on a large array, since each piece stays in cache for all the tests."""
        flat = values.ravel("K")
        return all(self.allows(flat[at : at + _PIECE]).all() for at in range(0, flat.size, _PIECE))

    def check(self, value: Any) -> int | float | bool | str:
        """One value in its canonical type. Raises `InputError` if the parameter cannot take it."""
        if isinstance(value, np.generic):
            value = value.item()
        if self.kind == "text":
            return self._check_text(value)
        if self.kind == "boolean":
            if isinstance(value, bool):
                return value
        elif isinstance(value, str):
            if value in self.choices:
                return value
        elif _is_number(value) and self.allows(np.asarray(float(value))):
            return int(float(value)) if self.kind == "integer" else float(value)
        raise self._refusal(value)

    def check_array(self, values: Any) -> np.ndarray:
        """Values of any shape as the array that a model receives."""
        if self.is_single is not None and self.is_single(values):
            return np.asarray(self.check(values))
        if self.is_single is not None and isinstance(values, list | tuple):
            return np.array([self.check(value) for value in values])
        array = values if isinstance(values, np.ndarray) else np.asarray(values, dtype=object)
        if self.is_numeric and array.dtype.kind in "iuf":
            array = np.asarray(array, dtype=np.float64)
            if not self.allows_all(array):
                raise self._refusal(array[~self.allows(array)].flat[0].item())
            return array
        if self.is_numeric and all(
            type(value) in (int, float) and abs(value) <= sys.float_info.max for value in array.flat
        ):
            return self.check_array(array.astype(np.float64))
        checked = [self.check(self._unlabel(value)) for value in array.flat]
        return label_array(checked, floats=True).reshape(array.shape)

    def _unlabel(self, value: Any) -> Any:
        """Numbers that share an axis with a word come back from a cube as text."""
        is_label = self.is_numeric and self.choices and isinstance(value, str) and value not in self.choices
        return as_number(value) if is_label else value

    def _check_text(self, value: Any) -> str:
        if self.parse is not None:
            return self.parse(value)
        if not isinstance(value, str):
            raise self._refusal(value)
        if self.choices and value not in self.choices:
            raise unknown(self.name, value, self.choices)
        return value

    def _refusal(self, value: Any) -> InputError:
        problem = f"{self.name} must be {self.domain}, but is {value!r:.80}."
        if self.is_numeric and isinstance(value, str) and isinstance(as_number(value), float):
            if math.isfinite(as_number(value)):
                problem += " Quotes make a number text: leave them out."
        elif self.is_numeric and isinstance(value, int | float) and abs(value) >= LARGEST_INTEGER:
            if self.kind == "integer" and self.high > LARGEST_INTEGER and abs(value) != math.inf:
                problem = f"{self.name} must be below 2**53 in size, where float64 skips whole numbers."
            elif isinstance(value, int) and not _is_number(value):
                problem = f"{self.name} is too large for float64, which ends near 1.8e308."
        return InputError(problem)


def _is_number(value: Any) -> bool:
    is_real: bool = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_real and abs(value) <= sys.float_info.max


def canonical(value: Any) -> Any:
    """Numbers that differ by rounding alone name the same point: 0.1 * 3 becomes 0.3, and -0.0 becomes 0.0."""
    if not isinstance(value, float):
        return value
    rounded = float(f"{value:.{_DIGITS}g}") + 0.0
    return value if math.isinf(rounded) else rounded


def as_number(label: Any) -> Any:
    """A label's number, where it shares an axis with a word and so is held as text."""
    try:
        return float(label)
    except ValueError:
        return label


def label_array(values: Sequence[Any], floats: bool = False) -> np.ndarray:
    """Checked values as one array: text if any is text. `floats` turns integers into float64."""
    if any(isinstance(value, str) for value in values):
        return np.array([str(value) for value in values], dtype=str)
    array = np.array(values)
    return array.astype(np.float64) if floats and array.dtype.kind == "i" else array
