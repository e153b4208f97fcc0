"""Hydra reads every config file through this source, and so through lampost's checks and limits."""

import json
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from lampost.errors import InputError
from lampost.plugins.registry import study_folders
from lampost.scalars import check_extent, parse_yaml

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"

_MAX_FILE_BYTES = 2_000_000
_MAX_SETTINGS = 1000  # values outside the grid's axes
_MAX_INCLUDED = 50
SUFFIXES = (".yaml", ".yml")
_READS_A_FILE = 3  # by Hydra, each time that it is included
PRIMARY = "lampost_primary"
primary_config: ContextVar[dict[str, Any]] = ContextVar("primary_config")

# OmegaConf would merge two forms of one axis into nonsense, and is slow on long lists: axes pass it as text.
# So do references, which it would follow without limit as it merges.
_PACKED = "\0packed:"


def group_options(group: str, *folders: Path) -> dict[str, Path]:
    """A config group's files by name: the bundled ones, and those in the user's folders, which win."""
    offered = study_folders() if group == "study" else []  # by other packages: ours win over those
    places = [*offered, *(folder / group for folder in (CONF, *folders))]
    paths = [path for place in places for path in sorted(place.glob("*"))]
    return {path.stem: path for path in paths if path.suffix in SUFFIXES and path.stem[0] != "_"}


def read_file(path: Path) -> tuple[dict[str, Any], str]:
    """A config file's contents and its text."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {_MAX_FILE_BYTES // 10**6} MB for a config. "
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


def check_settings(config: dict[str, Any], source: str) -> int:
    """The number of values that OmegaConf must handle one by one."""
    grid = config.get("grid")
    count = check_extent(config | {"grid": list(grid) if isinstance(grid, dict) else grid}, source)
    if count > _MAX_SETTINGS:
        raise InputError(
            f"{source} passes the limit of {_MAX_SETTINGS:,} values outside the axes of its grid."
        )
    return count


def unpack(value: Any) -> Any:
    """A value in place of the text in which it was packed to pass through Hydra."""
    is_packed = isinstance(value, str) and value.startswith(_PACKED)
    return json.loads(value.removeprefix(_PACKED)) if is_packed else value


def _pack(value: Any, path: tuple[str, ...] = ()) -> Any:
    if path == ("defaults",):
        return value
    is_axis = len(path) == 2 and path[0] == "grid" and isinstance(value, dict | list)
    if is_axis or (isinstance(value, str) and "${" in value):
        return _PACKED + json.dumps(value).replace("$", r"\u0024")
    if isinstance(value, dict):
        return {key: _pack(each, (*path, key)) for key, each in value.items()}
    return [_pack(each, (*path, "")) for each in value] if isinstance(value, list) else value


class BoundedLoader(ConfigLoaderImpl):
    """Hydra follows every path through the `defaults` lists, and their number can double with each file."""

    def _parse_overrides_and_create_caching_repo(self, *args: Any, **kwargs: Any) -> Any:
        overrides, repository = super()._parse_overrides_and_create_caching_repo(*args, **kwargs)
        load, sizes = repository.load_config, []

        def counted(config_path: str) -> ConfigResult | None:
            found = load(config_path)
            if found is not None and not config_path.startswith("hydra/"):
                sizes.append(check_extent(OmegaConf.to_container(found.config), config_path))
            # Three files are always there: the study, lampost's defaults and the cluster.
            if len(sizes) > _READS_A_FILE * (_MAX_INCLUDED + 3) or sum(sizes) > _READS_A_FILE * _MAX_SETTINGS:
                raise InputError(
                    f"the study's `defaults` go in a circle, or pass the limit of {_MAX_INCLUDED} files or "
                    f"{_MAX_SETTINGS:,} values outside the axes, counting a file each time that it is included."
                )
            return found

        vars(repository)["load_config"] = counted
        return overrides, repository


class StrictSource(ConfigSource):
    """A folder of configs, read with lampost's YAML reader. It finds the studies of other packages too."""

    @staticmethod
    def scheme() -> str:
        return "lampost"

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return (Path(self.path) / config_path).is_dir()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        """Hydra asks only for the options to name in an error, of which lampost shows just the first line."""
        return []

    def _find(self, config_path: str) -> Path | None:
        candidates = (Path(self.path) / f"{config_path}{suffix}" for suffix in ("", *SUFFIXES))
        found = next((path for path in candidates if path.suffix in SUFFIXES and path.is_file()), None)
        if found is None and config_path.startswith("study/") and Path(self.path) == CONF:
            return group_options("study").get(config_path.removeprefix("study/"))
        return found

    def is_config(self, config_path: str) -> bool:
        # A `hydra` folder that belongs to another application must not be taken for Hydra's own settings.
        return config_path == PRIMARY or (
            not config_path.startswith("hydra/") and self._find(config_path) is not None
        )

    def load_config(self, config_path: str) -> ConfigResult:
        path = None if config_path == PRIMARY else self._find(config_path)
        data, text = read_file(path) if path else (primary_config.get(), "")
        check_settings(data, str(path or "the study"))
        header = self._get_header_dict(
            "\n".join(line for line in text.splitlines()[:5] if "@package" in line)
        )
        if config_path.startswith("study/"):
            header["package"] = "_global_"
        return ConfigResult(
            self.provider, f"{self.scheme()}://{self.path}", OmegaConf.create(_pack(data)), header
        )
