"""Composing one config with Hydra, from the defaults, a study and overrides."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lampost.config.hydra_source import (
    CONF,
    PRIMARY,
    SUFFIXES,
    BoundedLoader,
    StrictSource,
    check_settings,
    group_options,
    primary_config,
    read_file,
    unpack,
)
from lampost.config.overrides import Override
from lampost.config.references import resolve
from lampost.errors import InputError, unknown
from lampost.scalars import check_extent, map_leaves

DEFAULT_STUDY = "lambda_post"

StudySource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Config:
    """A study's keys and values, composed but not yet checked."""

    values: dict[str, Any]
    folder: Path  # where the files that it names are looked for first


def compose(study: StudySource, overrides: Sequence[str] = ()) -> Config:
    """One config from the defaults, a study (a name, a file or a mapping) and its overrides."""
    parsed = [Override.parse(text) for text in overrides]
    live = {}
    if isinstance(study, Mapping):
        # A function or an array cannot pass through Hydra, and needs no composing.
        live = {key: study[key] for key in ("model", "grid") if key in study}
        _check_limits(dict(study))
        data = map_leaves(_plain, {key: value for key, value in study.items() if key not in live})
        source, name, folder = "the study", "study", Path.cwd()
    else:
        path = _find(source := os.fspath(study))
        data, name = read_file(path)[0], path.stem
        folder = Path.cwd() if path.parent == CONF / "study" else path.resolve().parent
    choices = [each for each in parsed if each.path == ("cluster",) and isinstance(each.value, str)]
    with _explained(source):
        values = _compose_with_hydra({"name": name} | data, folder, choices[-1].value if choices else None)
        for key, value in live.items():
            values[key] = {**(values[key] or {}), **value} if isinstance(value, Mapping) else value
        for override in parsed:
            if override not in choices:
                override.apply(values)
        _check_limits(values)
        if (resolved := resolve(values)) is not values:
            _check_limits(resolved)
        return Config(resolved, folder)


def _check_limits(study: dict[str, Any]) -> None:
    check_settings(study, "the study")
    for name, entry in study["grid"].items() if isinstance(study.get("grid"), Mapping) else ():
        check_extent([[entry]], f"grid.{name}")  # as deep as it lies in the study


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _find(text: str) -> Path:
    if re.fullmatch(r"[a-z]\w{0,99}", text) and (ours := CONF / "study" / f"{text}.yaml").is_file():
        return ours
    path = Path(os.path.expanduser(text))
    for candidate in (path, *(Path(f"{path}{suffix}") for suffix in SUFFIXES)):
        if os.path.isfile(candidate):
            return candidate
    if path.suffix or os.sep in text:
        raise InputError(
            f"there is no study file {text!r}. Check its path, or see the bundled ones: lampost list"
        )
    if text in (known := group_options("study")):  # last, as it scans the installed packages
        return known[text]
    raise InputError(f"{unknown('study', text, known)} Your own is named by its YAML file.")


def _choose_cluster(data: dict[str, Any], defaults: list[Any], folder: Path, asked: str | None) -> str | None:
    """The cluster group, from the command line, or else the study's `cluster` or its defaults list."""
    choice = None
    for entry in list(defaults):
        if (
            isinstance(entry, dict)
            and len(entry) == 1
            and re.fullmatch(r"(override )?/?cluster", next(iter(entry)))
        ):
            choice = next(iter(entry.values()))
            defaults.remove(entry)
    block = data.get("cluster")
    if isinstance(block, str):
        choice = data.pop("cluster")
    elif isinstance(block, Mapping):
        choice = choice or block.get("kind")
        if asked and asked != (choice or "local"):
            del data["cluster"]  # its settings were meant for another kind of cluster
    choice = asked or choice
    if choice is not None and str(choice) not in (options := group_options("cluster", folder)):
        raise unknown("cluster", choice, options)
    return choice


def _compose_with_hydra(data: dict[str, Any], folder: Path, cluster: str | None) -> dict[str, Any]:
    defaults = data.pop("defaults", [])
    if not isinstance(defaults, list) or "hydra" in data:
        raise InputError("`defaults` must be a list, and `hydra` has no effect in lampost.")
    defaults = list(defaults)
    cluster = _choose_cluster(data, defaults, folder, cluster)
    defaults = [
        "lampost_defaults",
        {"cluster": cluster or "local"},
        *defaults,
        *(() if "_self_" in defaults else ["_self_"]),
    ]
    # A loader of our own leaves Hydra's global state alone, so this works inside the user's Hydra application.
    search_path = create_config_search_path(None)
    Plugins.instance().register(StrictSource)
    for place in (CONF, folder):
        search_path.append("lampost", f"lampost://{place}", SearchPathQuery(provider="hydra"))
    token = primary_config.set(data | {"defaults": defaults})
    try:
        composed = BoundedLoader(search_path).load_configuration(PRIMARY, [], RunMode.RUN)
        OmegaConf.set_struct(composed, False)
        del composed["hydra"]
        return map_leaves(unpack, OmegaConf.to_container(composed))
    finally:
        primary_config.reset(token)


@contextlib.contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise InputError(
            f"{source}: its `defaults` or its ${{...}} references nest too deeply, or go in a circle."
        ) from None
    except (HydraException, OmegaConfBaseException, ValueError, TypeError, AssertionError) as error:
        cause = error if str(error) else error.__cause__
        key = f" at {cause.full_key}" if isinstance(cause, OmegaConfBaseException) and cause.full_key else ""
        problem = str(cause).strip().partition("\n")[0].replace(f"In '{PRIMARY}': ", "")
        raise InputError(f"{source} cannot be composed{key}: {problem}") from None
