"""Overrides in Hydra's spelling. lampost applies them itself, so that one can replace a whole axis."""

import re
from dataclasses import dataclass
from typing import Any

from lampost.errors import InputError, unknown
from lampost.scalars import parse_value

_FORM = re.compile(r"(~|\+{0,2})(\w+(?:\.\w+)*)(?:=(.*))?", re.DOTALL)
_TEXT_KEYS = ("store", "where", "derive", "description", "name", "model")


@dataclass(frozen=True)
class Override:
    path: tuple[str, ...]
    value: Any
    removes: bool

    @classmethod
    def parse(cls, text: str) -> "Override":
        match = _FORM.fullmatch(text)
        if match is None or (match[3] is None and match[1] != "~"):
            raise InputError(
                f"cannot read the override {text!r}. Write key=value, or ~key to remove one; "
                "put quotes round an override that has spaces."
            )
        path, written = tuple(match[2].split(".")), match[3] or ""
        # A path or an expression is text as typed, even where it looks like a number or a list.
        is_text = (
            path[0] in _TEXT_KEYS and path != ("derive",) and not re.fullmatch(r"|null|(['\"]).*\1", written)
        )
        return cls(path, written if is_text else parse_value(written, match[2]), match[1] == "~")

    def apply(self, config: dict[str, Any]) -> None:
        path = self.path
        if path[0] == "grid" and len(path) > 2 and not self.removes:
            return Override(path[:2], {".".join(path[2:]): self.value}, False).apply(config)
        block = config
        for depth, key in enumerate(path[:-1], start=1):
            if not isinstance(block.get(key) or {}, dict):
                raise InputError(
                    f"cannot set {'.'.join(path)}: {'.'.join(path[:depth])} has no keys of its own."
                )
            block[key] = dict(block.get(key) or {})
            block = block[key]
        if self.removes:
            if path[-1] not in block:
                raise unknown(f"key to remove in {'.'.join(path[:-1]) or 'the study'}:", path[-1], block)
            del block[path[-1]]
        elif path in (("cluster",), ("monte_carlo",)) and isinstance(self.value, dict):
            block[path[-1]] = {**(block.get(path[-1]) or {}), **self.value}
        else:
            block[path[-1]] = self.value
