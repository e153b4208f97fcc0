"""Canonical labels: numbers that differ by rounding alone name the same point."""

from typing import Any

DIGITS = 15  # every decimal of this length survives a trip through float64


def canonical(value: Any) -> Any:
    """0.1 * 3 becomes 0.3, and -0.0 becomes 0.0. Anything but a float is left as it is."""
    return float(f"{value:.{DIGITS}g}") + 0.0 if isinstance(value, float) else value


def as_number(label: Any) -> Any:
    """A label's number, where it shares an axis with a word and so is held as text."""
    try:
        return float(label)
    except ValueError:
        return label
