"""What a cube says about how it was made."""

import json
import platform
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from lampost import __version__
from lampost.cube.layout import Layout, StoredMethod
from lampost.plugins.sections import section_references
from lampost.study.study import Study

_LIBRARIES = ("numpy", "scipy", "numba", "mpmath", "distributed")
_NO_BEARING_ON_CELLS = ("name", "description", "laws", "keep_source")


def describe(
    study: Study, methods: dict[str, StoredMethod], previous: Layout | None, carried: set[str]
) -> dict[str, Any]:
    """The root attributes. Of earlier studies it keeps those that filled the `carried` methods."""
    loaded, reference = study.problem.loaded, study.record["model"]
    versions = {"lampost": __version__, "python": platform.python_version()}
    earlier = [
        each | {"model": reference, "methods": kept}
        for each in (studies_of(previous) if previous else ())
        if (kept := [name for name in each["methods"] if name in carried])
    ]
    return (previous.attrs if previous else {"timings": "{}"}) | {
        "model": reference,
        "code": loaded.code.digest,
        "outputs": json.dumps([output.name for output in loaded.model.outputs]),
        "study": _dumps(study.record),
        "studies": _dumps(earlier),
        "sources": json.dumps(loaded.code.texts() if study.keep_source else {}),
        "sections": json.dumps(section_references(loaded, reference)),
        "fingerprint": json.dumps({name: stored.identity for name, stored in methods.items()}),
        "versions": json.dumps(versions | {name: version(name) for name in _LIBRARIES}),
    }


def with_last_study_listed(layout: Layout) -> Layout:
    """For a run that has cells to compute: its study joins those that filled the cube."""

    def essence(study: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in study.items() if key not in _NO_BEARING_ON_CELLS}

    last = json.loads(layout.attrs["study"])
    others = [each for each in json.loads(layout.attrs["studies"]) if essence(each) != essence(last)]
    return replace(layout, attrs=layout.attrs | {"studies": json.dumps([*others, last])})


def studies_of(layout: Layout) -> list[dict[str, Any]]:
    """The studies that filled a cube, oldest first."""
    if "studies" in layout.attrs:
        return json.loads(layout.attrs["studies"])
    # The first release kept only its last study. Over the cube's whole grid, that covers the earlier ones.
    last, grid = json.loads(layout.attrs["study"]), layout.grid
    zips = {each.name: list(each.columns) for each in grid.dimensions if each.name not in each.columns}
    labels = {name: column.tolist() for name, column in grid.labels.items()}
    return [last | {"grid": labels, "zip": zips, "methods": list(layout.methods)}]


def _dumps(value: Any) -> str:
    return json.dumps(value, default=lambda scalar: scalar.item())
