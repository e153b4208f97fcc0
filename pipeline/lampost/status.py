"""The state of a cell, as held in `status_<method>`."""

from enum import IntEnum


class Status(IntEnum):
    PENDING = 0
    DONE = 1
    SKIPPED = 2  # left out by `where`, not sampled, or never asked for
    INVALID = 3  # outside the model's domain
    FAILED = 4


def status_variable(method: str) -> str:
    return f"status_{method}"
