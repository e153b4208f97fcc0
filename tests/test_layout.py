"""The layout that the contracts in pyproject.toml cannot state."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count, and so do those made only for type checkers."""
    graph = grimp.build_graph("lampost", "lampost_analysis", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "lampost.cube.s3" in imports["lampost.cube.storage"]  # which is made inside a function
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
