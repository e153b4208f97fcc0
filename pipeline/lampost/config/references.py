"""Resolving a config's `${...}` references, once the overrides are in it."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from omegaconf import Container, OmegaConf

from lampost.errors import InputError
from lampost.scalars import MAX_DEPTH, TOO_DEEP, check_extent, map_leaves

_MAX_REFERENCES = 500  # followed, counting each time
_MAX_BESIDE = 10_000  # values in a study that has references, apart from its long lists
_MAX_CHARACTERS = 50_000  # of the texts that hold references, and of all that references give

_HELD = "\0held:"
_LONG = 1000  # OmegaConf is slow on longer lists


class _ReferenceBudget:
    """OmegaConf follows a reference afresh at each use, so five short lines can take it hours."""

    def __init__(self) -> None:
        self.references = self.characters = 0

    def spend(self, references: int, characters: int) -> None:
        self.references += references
        self.characters += characters
        if self.references > _MAX_REFERENCES or self.characters > _MAX_CHARACTERS:
            raise InputError(
                f"the study's ${{...}} references pass the limit of {_MAX_REFERENCES} uses or {_MAX_CHARACTERS:,} "
                "characters, counting those inside the values that they name. Write some values out."
            )

    def watch(self, node: Container) -> None:
        for name in ("_resolve_node_interpolation", "_evaluate_custom_resolver"):
            vars(node)[name] = self._charged(getattr(node, name))
        content = vars(node)["_content"]
        for child in content.values() if isinstance(content, dict) else content:
            if isinstance(child, Container):
                self.watch(child)

    def _charged(self, follow: Callable[..., Any]) -> Callable[..., Any]:
        def charged(*args: Any, **kwargs: Any) -> Any:
            self.spend(1, 0)
            found = follow(*args, **kwargs)
            self.spend(0, len(str(found)))
            if isinstance(found, Container) and "_evaluate_custom_resolver" not in vars(found):
                self.watch(found)  # a resolver made it
            return found

        return charged


def resolve(config: dict[str, Any]) -> dict[str, Any]:
    """The config with each reference replaced by its value. Raises `InputError` beyond the limits on their size."""
    texts = [text for text in _texts(config) if _is_open(text)]
    if not texts:
        return config
    _ReferenceBudget().spend(sum(text.count("${") for text in texts), sum(map(len, texts)))
    if any(max(accumulate((mark in "{[") - (mark in "]}") for mark in text)) > MAX_DEPTH for text in texts):
        raise InputError(f"a ${{...}} reference of the study: {TOO_DEEP}.")
    held: list[Any] = []

    def hide(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: hide(each) for key, each in value.items()}
        if isinstance(value, list) and (len(value) < _LONG or any(map(_is_open, _texts(value)))):
            return [hide(each) for each in value]
        if type(value) in (str, int, float, bool, type(None)):
            return value
        held.append(value)  # a function or an array, say
        return f"{_HELD}{len(held) - 1}"

    def restore(value: Any) -> Any:
        return held[int(value[len(_HELD) :])] if isinstance(value, str) and value.startswith(_HELD) else value

    if check_extent(visible := hide(config), "the study") > _MAX_BESIDE:
        raise InputError(
            f"the study passes the limit of {_MAX_BESIDE:,} values beside ${{...}} references. Write those out."
        )
    tree, budget = OmegaConf.create(visible), _ReferenceBudget()
    budget.watch(tree)
    try:
        resolved = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    finally:
        budget.spend(0, 0)  # OmegaConf rewords the errors that pass through it
    check_extent(resolved, "the study, with its ${...} references,")
    return map_leaves(restore, resolved)


def _is_open(text: str) -> bool:
    return "${" in text or text == "???"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
