"""What calls of a model gave: reading their results as numbers, and flagging the cells that have none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lampost.contract.variables import Variable

MOST_TRACEBACKS = 16  # of one batch


@dataclass
class Outcome:
    """Flat over cells. A call gives one cell, or one for each point of its whole axes."""

    values: dict[str, np.ndarray]  # NaN in failed cells
    errors: dict[int, str] = field(default_factory=dict)  # the first failed cell of a call -> why
    failed: np.ndarray | None = None  # a mask, if any cell failed
    tracebacks: dict[int, str] = field(default_factory=dict)  # for some of the errors

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    @classmethod
    def failure(
        cls, variables: Sequence[Variable], cells: int, reason: str, traceback: str = ""
    ) -> "Outcome":
        """Of one call."""
        values = {variable.name: np.full(cells, np.nan) for variable in variables}
        return cls(values, {0: reason}, np.ones(cells, dtype=bool), {0: traceback} if traceback else {})

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """Of batches that follow one another."""
        if len(parts) == 1:
            return parts[0]
        whole = cls({name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values})
        start = 0
        for part in parts:
            whole.errors |= {start + cell: reason for cell, reason in part.errors.items()}
            whole.tracebacks |= {start + cell: text for cell, text in part.tracebacks.items()}
            if part.failed is not None:
                whole.failed = np.zeros(len(whole), dtype=bool) if whole.failed is None else whole.failed
                whole.failed[start : start + len(part)] = part.failed
            start += len(part)
        return whole

    def is_failed(self, cell: int) -> bool:
        return self.failed is not None and bool(self.failed[cell])

    def flag(self, failed: np.ndarray) -> None:
        self.failed = failed
        self.values = {name: np.where(failed, np.nan, array) for name, array in self.values.items()}


def as_numbers(returned: Any) -> np.ndarray | None:
    """A number, a list, or any library's array as float64; None if it is something else."""
    if isinstance(returned, list | tuple) and returned and not np.isscalar(returned[0]):
        parts = [as_numbers(each) for each in returned]
        shapes = {None if part is None else part.shape for part in parts}
        return np.array(parts) if len(shapes) == 1 and None not in shapes else None
    if hasattr(returned, "detach"):  # PyTorch: it may be on a GPU, carry a gradient, or be bfloat16
        returned = returned.detach().cpu()
        returned = returned if returned.is_complex() else returned.double()
    array = np.asarray(returned)
    if returned is None or not (array.dtype.kind in "biufO" or "float" in array.dtype.name):
        return None
    array = array.astype(np.float64, copy=False)
    is_masked = isinstance(returned, np.ndarray) and hasattr(returned, "mask")
    return np.where(returned.mask, np.nan, array) if is_masked else array


def refusal(name: str, wanted: str, returned: Any) -> TypeError:
    """The error for an output of the wrong shape or kind, saying what came back."""
    array = as_numbers(returned)
    found = f"has the shape {array.shape}" if array is not None else f"is {returned!r:.60}"
    return TypeError(f"{name} must be {wanted}, but {found}")


def along_whole(name: str, returned: Any, span: Sequence[str], whole: Mapping[str, np.ndarray]) -> np.ndarray:
    """An output that runs along `span`, in that order, arranged to broadcast over all the whole axes."""
    shape, array = tuple(len(whole[axis]) for axis in span), as_numbers(returned)
    if array is None or array.squeeze().shape != tuple(size for size in shape if size != 1):
        along = " × ".join(f"{size:,} {axis}" for axis, size in zip(span, shape, strict=True))
        hint = (
            "" if array is None or array.size != 1 else f" (for one number, declare outputs={{{name!r}: []}})"
        )
        raise refusal(name, f"an array of {along} values{hint}" if span else "one real number", returned)
    ordered = array.reshape(shape).transpose([span.index(axis) for axis in whole if axis in span])
    return ordered.reshape([len(labels) if axis in span else 1 for axis, labels in whole.items()])


def divergence(
    arrays: Mapping[str, np.ndarray], ranks: Mapping[str, int], whole: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, str] | None:
    """The cells of one call that have no result, and why.

    Outputs with the most axes decide, so that a summary which is NaN after a run diverged spares its finite start.
    Nor does one that is undefined cost a finite curve.
    """
    shape = tuple(map(len, whole.values()))
    for rank in sorted(set(ranks.values()) - {0}, reverse=True) or [0]:
        masks = {
            name: ~np.isfinite(arrays[name]) if rank else np.isnan(arrays[name])
            for name in ranks
            if ranks[name] == rank
        }
        if not (masks := {name: np.broadcast_to(mask, shape) for name, mask in masks.items() if mask.any()}):
            continue
        failed = np.logical_or.reduce(list(masks.values()))
        first = np.unravel_index(failed.argmax(), shape)
        name = next(name for name, mask in masks.items() if mask[first])
        place = ", ".join(
            f"{axis}={labels[at]}" for (axis, labels), at in zip(whole.items(), first, strict=True)
        )
        reason = (
            f"{name} diverged: it is not finite at {place}" if rank else f"{name} is undefined here (NaN)"
        )
        return failed.ravel(), reason
    return None
