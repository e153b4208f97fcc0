"""Where curves need more points: the gaps across which a straight line strays furthest from them."""

from dataclasses import dataclass

import numpy as np

_FINEST = 2**-13  # of the axis: no narrower gap is split
_NEAR_A_POLE = 0.02  # of the axis
_JUMP = 0.03  # an error that is this large in the finest gap belongs to a pole or a jump
_STRAIGHT = 1e-9  # an error that is only rounding
_ROUND = 0.4  # a round splits each gap whose error is this share of the largest


@dataclass(frozen=True)
class Bends:
    """The gaps to split, by their left ends and worst first; and the gaps that hold a pole or a jump."""

    gaps: np.ndarray
    poles: np.ndarray


def find_bends(x: np.ndarray, curves: np.ndarray, noise: np.ndarray, can_split: np.ndarray) -> Bends:
    """`curves` and their standard errors, `noise`, have a row for each curve. `x` rises from 0 to 1."""
    curves = curves.astype(float)
    is_finest = np.diff(x) < _FINEST
    is_pole = is_finest & (_errors(x, curves, noise) > _JUMP)
    for curve, gap in zip(*np.nonzero(is_pole), strict=True):
        # Its neighbours would draw every further point, and their height would hide all other bends.
        curves[curve, np.abs(x - x[gap]) < _NEAR_A_POLE] = np.nan
    errors = np.where(can_split & ~is_finest, _errors(x, curves, noise).max(axis=0), 0)
    worst = np.argsort(-errors, kind="stable")
    poles = np.flatnonzero(is_pole.any(axis=0))
    return Bends(
        worst[errors[worst] > max(_ROUND * errors.max(), _STRAIGHT)],
        poles[np.diff(x[poles], prepend=-1) > _NEAR_A_POLE],
    )


def _errors(x: np.ndarray, curves: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each gap's error of linear interpolation, h² |f″| / 8, as a share of its curve's range."""
    width, is_finite, is_infinite = np.diff(x), np.isfinite(curves), np.isinf(curves)
    meets_infinity = (is_finite[:, :-1] & is_infinite[:, 1:]) | (is_infinite[:, :-1] & is_finite[:, 1:])
    curves = np.where(is_finite, curves, np.nan)
    left, right = width[:-1], width[1:]
    with np.errstate(all="ignore"):
        low = np.fmin.reduce(curves, axis=1, keepdims=True)
        span = np.fmax.reduce(curves, axis=1, keepdims=True) - low
        chord = (curves[:, :-2] * right + curves[:, 2:] * left) / (left + right)
        doubt = 3 * np.nan_to_num(np.fmax(noise[:, 1:-1], np.fmax(noise[:, :-2], noise[:, 2:])))
        bulge = np.maximum(np.abs(curves[:, 1:-1] - chord) - doubt - 1e-13 * np.abs(chord), 0)
        bend = np.pad(2 * bulge / (left * right), ((0, 0), (1, 1)), constant_values=np.nan)
        ends = bend[:, :-1], bend[:, 1:]
        errors = width**2 / 8 * (np.fmax(*ends) + np.fmin(*ends)) / 2 / span
        # Beside a tall peak the rest of a curve is low, and is read on a log scale.
        size = np.fmax(np.abs(curves[:, :-1]), np.abs(curves[:, 1:]))
        errors /= np.clip(size / span, 1e-4, 1) ** 0.25
    return np.where(np.isfinite(errors) & ~np.isnan(np.diff(curves)), errors, meets_infinity)
