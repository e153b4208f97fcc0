"""What fitting a law to one group of points finds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lampost_analysis.verdicts import Check, Verdict


@dataclass(frozen=True)
class Interval:
    """A number with its 95% interval. The ends are NaN if none was asked for, and infinite if there is none."""

    value: float
    lower: float = math.nan
    upper: float = math.nan

    @classmethod
    def around(cls, value: float, half_width: float) -> "Interval":
        return cls(float(value), float(value - half_width), float(value + half_width))

    def covers(self, number: float) -> bool:
        """Whether `number` lies in the interval."""
        return self.lower <= number <= self.upper

    def shifted(self, by: float) -> "Interval":
        return Interval(*(float(each + by) for each in vars(self).values()))

    def texts(self) -> list[str]:
        """The value and the two ends: to the second digit of their distance, and the value to four digits at least."""
        below, above = self.value - self.lower, self.upper - self.value
        return [
            _text(self.value, min(below, above), 4),
            _text(self.lower, below, 2),
            _text(self.upper, above, 2),
        ]

    def __str__(self) -> str:
        value, lower, upper = self.texts()
        return value if math.isnan(self.lower) or self.lower == self.upper else f"{value}  [{lower}, {upper}]"


def _text(number: float, distance: float, fewest: int) -> str:
    if not (0 < distance < math.inf and math.isfinite(number) and number):
        return f"{number:.6g}"
    digits = min(max(math.floor(math.log10(abs(number))) - math.floor(math.log10(distance)) + 2, fewest), 15)
    return f"{float(f'{number:.{digits}g}'):.{max(digits, 6)}g}"


@dataclass(frozen=True)
class Holdout:
    """A second fit, without the points at which `condition` holds, and how well it predicts those."""

    condition: str
    points: int
    mean_relative_error: float
    max_relative_error: float
    rms_error: float
    constants: dict[str, float]

    @classmethod
    def of(
        cls, condition: str, actual: np.ndarray, predicted: np.ndarray, constants: dict[str, float]
    ) -> "Holdout":
        with np.errstate(all="ignore"):
            error = np.nan_to_num(np.abs(predicted - actual), nan=np.inf, posinf=np.inf)
            relative = (error / np.abs(actual))[actual != 0] if actual.any() else np.full(1, np.nan)
            rms = np.sqrt(np.mean(error**2))
        return cls(
            condition, len(actual), float(relative.mean()), float(relative.max()), float(rms), constants
        )


@dataclass(frozen=True)
class Rival:
    """Another formula fitted to the same points, and how it fared."""

    formula: str
    objective: float
    holdout_error: float
    fits: bool


@dataclass(frozen=True)
class Split:
    """The best use of one budget: each variable, and the value reached."""

    budget: float
    variables: dict[str, Interval]
    value: Interval


@dataclass
class Finding:
    """One law on one group of points. `verdict` is None without `expect`, unless the form does not fit.

    `points` has the law's variables, and columns whose leading dot keeps them apart: `.value`, `.fitted`,
    `.residual`, `.held_out`, and the `.prediction` of the fit without the held-out points.
    `curve(variables)` is the fitted law, with the ends of its interval;
    `value_at` is a formula's value alone.
    """

    name: str
    kind: str
    group: dict[str, Any]
    points: pd.DataFrame = field(repr=False)
    formula: str = ""
    objective: float = math.nan
    constants: dict[str, Interval] = field(default_factory=dict)
    unidentified: list[str] = field(default_factory=list)
    verdict: Verdict | None = None
    intervals: str = ""  # how they were found
    holdout: Holdout | None = None
    optimal: dict[str, Interval] = field(default_factory=dict)
    splits: list[Split] = field(default_factory=list)
    predictions: list[tuple[dict[str, float], Interval]] = field(default_factory=list)
    rivals: list[Rival] = field(default_factory=list)
    scatters: dict[str, float] = field(default_factory=dict)  # of a collapse, and of its rivals
    notes: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list, repr=False)
    curve: Callable[[Mapping[str, np.ndarray]], np.ndarray] | None = field(default=None, repr=False)
    value_at: Callable[[Mapping[str, np.ndarray]], np.ndarray] | None = field(default=None, repr=False)
    # The interval of any function of the constants, where there are refits to take it from.
    derive: Callable[[Callable[[Mapping[str, np.ndarray]], np.ndarray]], Interval] | None = field(
        default=None, repr=False
    )

    def to_dict(self) -> dict[str, Any]:
        """The entry in results.json. A number that is not finite is None."""
        return _strict(
            {
                "name": self.name,
                "kind": self.kind,
                "group": self.group,
                "formula": self.formula,
                "points": len(self.points),
                "objective": self.objective,
                "verdict": self.verdict,
                "constants": {
                    name: asdict(each) | {"identified": name not in self.unidentified}
                    for name, each in self.constants.items()
                },
                "intervals": self.intervals,
                "holdout": self.holdout and asdict(self.holdout),
                "optimal": {name: asdict(each) for name, each in self.optimal.items()} or None,
                "splits": [asdict(split) for split in self.splits],
                "predict": [{"at": at, **asdict(found)} for at, found in self.predictions],
                "rivals": [asdict(rival) for rival in self.rivals],
                "scatters": self.scatters,
                "notes": self.notes,
            }
        )


def _strict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_strict(each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)
