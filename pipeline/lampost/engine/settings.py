"""Checks shared by the blocks of a config, and the `monte_carlo` block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lampost.contract.model import Method
from lampost.contract.parameter import Parameter
from lampost.engine.compute import Sampling
from lampost.errors import InputError, unknown

MAX_SAMPLED_POINTS = 100_000
SEED = Parameter("seed", kind="integer", low=0)
REPEATS = Parameter("repeats", kind="integer", low=1, high=1e6)


def as_mapping(key: str, value: Any) -> dict[str, Any]:
    """A config block as a dict, empty for null. Refuses anything else by its key."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(
            f"{key} must hold `name: value` lines, with a space after each colon, but is {value!r:.80}."
        )
    return dict(value)


def check_block(key: str, value: Any, *fields: Parameter) -> dict[str, Any]:
    """A block's entries, each checked against its field. An entry that is absent or null gets the default."""
    block = as_mapping(key, value)
    for name in block:
        if all(name != field.name for field in fields):
            raise unknown(f"key in {key}:", name, (field.name for field in fields))
    return {
        field.name: field.default
        if block.get(field.name) is None
        else replace(field, name=f"{key}.{field.name}".lstrip(".")).check(block[field.name])
        for field in fields
    }


@dataclass(frozen=True)
class MonteCarlo:
    """The `monte_carlo` block: how many cells are sampled, and how."""

    samples: int | None
    points: int | str
    seed: int
    max_seconds: float

    @classmethod
    def parse(cls, value: Any) -> "MonteCarlo":
        fields = (
            Parameter("samples", kind="integer", low=2, high=1e9),
            Parameter("points", kind="integer", low=1, high=MAX_SAMPLED_POINTS, choices=["all"], default=32),
            Parameter("seed", kind="integer", low=0, default=0),
            Parameter("max_seconds", positive=True, default=2.0),
        )
        return cls(**check_block("monte_carlo", value, *fields))

    def sampling(self, method: Method) -> Sampling | None:
        return Sampling(self.samples or method.samples, self.seed) if method.is_sampled else None
