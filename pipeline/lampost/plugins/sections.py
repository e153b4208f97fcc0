"""The report sections that a model brings: naming them for a cube, and loading them from one."""

import json
from collections.abc import Mapping
from typing import Any

from lampost.errors import InputError
from lampost.plugins import user_code
from lampost.plugins.loading import LoadedModel
from lampost.plugins.places import locator_of
from lampost.plugins.registry import import_object, registered_models
from lampost.plugins.tracebacks import describe_error


def section_references(loaded: LoadedModel, reference: str) -> list[str]:
    """Those of the model and its parents, parents first. `reference` is the model's, as the cube records it."""
    holders = [*reversed(type(loaded.model).__mro__), loaded.model]
    declared = (vars(holder).get("sections") for holder in holders)
    found = [each for entries in declared if isinstance(entries, list | tuple) for each in entries]
    return list(dict.fromkeys(each if isinstance(each, str) else _name(each, reference) for each in found))


def _name(section: Any, reference: str) -> str:
    function = getattr(section, "build", section)
    if not hasattr(function, "__name__"):
        return repr(section)  # the report says that it is no section
    is_in_models_file = function.__module__.startswith("lampost_user_")
    return f"{reference.rpartition(':')[0] if is_in_models_file else function.__module__}:{function.__name__}"


def load_sections(attrs: Mapping[str, Any], location: str) -> tuple[list[Any], list[str]]:
    """The objects that a cube's `sections` name, and why any was left out. `location` may be empty."""
    found, reasons = [], []
    for reference in json.loads(attrs.get("sections", "[]")):
        try:
            found.append(_load(reference, attrs, location))
        except InputError as error:
            reasons.append(f"{reference}: {error}")
        except (ImportError, AttributeError) as error:
            reasons.append(f"{reference}: {describe_error(error)}")
    return found, reasons


def _load(reference: str, attrs: Mapping[str, Any], location: str) -> Any:
    """A cube may come from anyone, so it cannot have just any module imported."""
    module, _, name = reference.partition(":")
    if module.startswith("lampost_analysis.sections."):
        return import_object(reference)
    packages = {place.partition(":")[0].partition(".")[0] for place in registered_models().values()}
    if (
        module.partition(".")[0] in packages - {"lampost"}
        and "__main__" not in module
        and ".py" not in module
    ):
        return import_object(reference)
    digests = {attrs.get("code", "")}
    model = str(attrs.get("model", ""))
    sources = user_code.read_unchanged(model, locator_of(location), digests, location)
    if sources.is_installed:
        raise InputError("its package registers no model, so it was not run.")
    entry = sources.load()
    if module == model.rpartition(":")[0]:
        return getattr(entry, name)
    if not sources.has_module(module):
        raise InputError("it is not part of the model's own files, so it was not run.")
    return import_object(reference)
