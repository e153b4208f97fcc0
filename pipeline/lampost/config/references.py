"""Resolving a config's `${...}` references, once the overrides are in it."""

from collections.abc import Iterator
from typing import Any

from omegaconf import OmegaConf

_HELD = "\0held:"
_LONG = 1000  # OmegaConf is slow on longer lists


def resolve(config: dict[str, Any]) -> dict[str, Any]:
    if not any("${" in text or text == "???" for text in _texts(config)):
        return config
    held: list[Any] = []

    def hide(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: hide(each) for key, each in value.items()}
        if isinstance(value, list) and (len(value) < _LONG or any(_texts(value))):
            return [hide(each) for each in value]
        if type(value) in (str, int, float, bool, type(None)):
            return value
        held.append(value)  # a function or an array, say
        return f"{_HELD}{len(held) - 1}"

    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restore(each) for key, each in value.items()}
        if isinstance(value, list):
            return [restore(each) for each in value]
        return held[int(value[len(_HELD) :])] if isinstance(value, str) and value.startswith(_HELD) else value

    return restore(
        OmegaConf.to_container(OmegaConf.create(hide(config)), resolve=True, throw_on_missing=True)
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
