"""The state of a cell, as held in `status_<method>`."""

from enum import IntEnum
from typing import Any


class Status(IntEnum):
    """On a large array, compare with `.value`: NumPy widens a uint8 array to meet an enum member."""

    PENDING = 0
    DONE = 1
    SKIPPED = 2  # left out by `where`, not sampled, or never asked for
    INVALID = 3  # outside the model's domain
    FAILED = 4


def status_variable(method: str) -> str:
    """The name of a method's status array."""
    return f"status_{method}"


def status_attrs(method: str) -> dict[str, Any]:
    """The attributes of a status variable, as CF flags."""
    return {
        "long_name": f"state of each cell for the method {method}",
        "flag_values": [int(status) for status in Status],
        "flag_meanings": " ".join(status.name.lower() for status in Status),
    }
