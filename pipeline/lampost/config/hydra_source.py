"""Hydra reads every config file through this source, and so through lampost's strict YAML."""

import json
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from lampost.errors import InputError
from lampost.scalars import parse_yaml

MAX_FILE_BYTES = 2_000_000
SUFFIXES = (".yaml", ".yml")
PRIMARY = "lampost_primary"
primary_config: ContextVar[dict[str, Any]] = ContextVar("primary_config")

# OmegaConf would merge two forms of one axis into nonsense, and is slow on long lists: axes pass it as text.
_PACKED = "\0axis:"


def read_file(path: Path) -> tuple[dict[str, Any], str]:
    """A config file's contents and its text."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB for a config. "
                "Write long axes with linear, log or range."
            )
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    data = parse_yaml(text, str(path))
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold `key: value` lines, such as `model: deep_linear` and a `grid`.")
    if "hydra" in data:
        raise InputError(f"{path}: the key 'hydra' has no effect in lampost. Remove it.")
    return data, text


def unpack_axes(config: dict[str, Any]) -> dict[str, Any]:
    if isinstance(grid := config.get("grid"), dict):
        for name, entry in grid.items():
            if isinstance(entry, str) and entry.startswith(_PACKED):
                grid[name] = json.loads(entry.removeprefix(_PACKED))
    return config


def _pack_axes(config: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(grid := config.get("grid"), dict):
        return config
    texts = {name: json.dumps(entry) for name, entry in grid.items() if isinstance(entry, list | dict)}
    return config | {"grid": grid | {name: _PACKED + text for name, text in texts.items()}}


class StrictSource(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "lampost"

    def _find(self, config_path: str) -> Path | None:
        candidates = (Path(self.path) / f"{config_path}{suffix}" for suffix in ("", *SUFFIXES))
        return next((path for path in candidates if path.suffix in SUFFIXES and path.is_file()), None)

    def is_config(self, config_path: str) -> bool:
        # A `hydra` folder that belongs to another application must not be taken for Hydra's own settings.
        return config_path == PRIMARY or (
            not config_path.startswith("hydra/") and self._find(config_path) is not None
        )

    def load_config(self, config_path: str) -> ConfigResult:
        path = None if config_path == PRIMARY else self._find(config_path)
        data, text = read_file(path) if path else (primary_config.get(), "")
        header = self._get_header_dict(
            "\n".join(line for line in text.splitlines()[:5] if "@package" in line)
        )
        if config_path.startswith("study/"):
            header["package"] = "_global_"
        return ConfigResult(
            self.provider, f"{self.scheme()}://{self.path}", OmegaConf.create(_pack_axes(data)), header
        )
