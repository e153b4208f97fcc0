"""Activations as labels: a bundled name, `my_file.py:my_function`, or a Python function."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from lampost.errors import InputError, unknown
from lampost.plugins import user_code
from lampost.theory.kernels.activations import ACTIVATIONS, Activation

NO_TEACHER = "none"

# A function passed in Python waits here, under its label, between `parse_activation` and `Activations.load`.
_PASSED: dict[str, user_code.UserCode] = {}


def parse_activation(key: str, *words: str) -> Callable[[Any], str]:
    """The `parse` of a parameter that takes an activation, or one of `words`."""

    def parse(value: Any) -> str:
        if value is None and NO_TEACHER in words:
            return NO_TEACHER
        if callable(value):
            code = user_code.wrap(value)
            label = f"{code.name.strip('<>')}@{code.digest[:10]}"  # an edited function is a new label
            _PASSED[label] = code
            return label
        if isinstance(value, str) and (value in (*ACTIVATIONS, *words) or ":" in value or "@" in value):
            return value
        raise InputError(
            f"{unknown(key, value, [*ACTIVATIONS, *words])} "
            "Your own is my_file.py:my_function, or in Python the function itself."
        )

    return parse


class Activations:
    """The activations of one study, by label. It travels to the workers with the users' functions."""

    def __init__(self) -> None:
        self._code: dict[str, user_code.UserCode] = {}
        self._ready = dict(ACTIVATIONS)

    def __getstate__(self) -> dict[str, Any]:
        return {"code": self._code}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._code, self._ready = state["code"], dict(ACTIVATIONS)

    def __getitem__(self, label: str) -> Activation:
        if label not in self._ready:
            if label not in self._code:
                self.load([label], user_code.locator())
            self._ready[label] = Activation.from_callable(self._code[label].value, label)
        return self._ready[label]

    def load(self, labels: Iterable[str], locate: user_code.Locate) -> dict[str, str]:
        """Load the users' own among these labels, and return the hashes of those that are in files."""
        hashes = {}
        for label in sorted(set(labels) - {*ACTIVATIONS, NO_TEACHER}):
            if label in _PASSED:
                code = _PASSED[label]
            elif ":" in label:
                code = user_code.load(label, locate)
                hashes[f"activation {label}"] = code.digest
            else:
                raise InputError(f"the activation {label} was a Python function. Pass that function again.")
            if not callable(code.value):
                raise InputError(f"the activation {label} must be a function, but is {code.value!r:.80}.")
            self._code[label] = code
            self._ready.pop(label, None)
        return hashes

    def constants(self, labels: np.ndarray, input_scale: np.ndarray) -> np.ndarray:
        """A row of `ActivationConstants` for each cell: zeros for no teacher, and NaN if there are none."""
        rows = np.zeros((labels.size, 4))
        for label, cells in _groups(labels):
            if label != NO_TEACHER:
                scales, which = np.unique(input_scale[cells], return_inverse=True)
                rows[cells] = np.array([self._constants(label, scale) for scale in scales])[which]
        return rows

    def _constants(self, label: str, input_scale: float) -> tuple[float, ...]:
        try:
            return self[label].constants(input_scale) if 0 < input_scale < np.inf else (np.nan,) * 4
        except InputError:  # `prepare` has explained it for the given scales; this is a derived one
            return (np.nan,) * 4


def _groups(labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each label with its mask. There are few, and comparing text is much faster than sorting it."""
    left = np.ones(labels.size, dtype=bool)
    while left.any():
        label = str(labels[left.argmax()])
        cells = labels == label
        yield label, cells
        left &= ~cells
