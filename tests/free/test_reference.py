import json
from functools import reduce
from operator import add, matmul, mul
from pathlib import Path

import pytest

from lampost.theory import free, pencil

CASES = json.loads((Path(__file__).parents[1] / "reference/free_probability.json").read_text())["cases"]


def cases(*models):
    chosen = [case for case in CASES if case["model"] in models]
    return pytest.mark.parametrize("case", chosen, ids=[case["model"] for case in chosen])


def near(value):
    value = complex(*value) if isinstance(value, list) else value
    return pytest.approx(value, rel=1e-10, abs=0 if value else 1e-12)


def law(law, **parameters):
    return getattr(free, law)(**parameters)


@cases("marchenko_pastur")
def test_marchenko_pastur(case):
    given, wanted = case["inputs"], case["outputs"]
    closed = free.marchenko_pastur(given["phi"])
    for form in (closed, closed * 1):  # The second goes through the general solver.
        assert form.cauchy(complex(*given["z"])) == near(wanted["cauchy"])
        assert form.density(given["x"]) == near(wanted["density"])
        assert form.point_masses().get(0, 0) == near(wanted["atom"])


@cases("free_add", "free_mul")
def test_convolutions(case):
    given, wanted = case["inputs"], case["outputs"]
    combine = add if case["model"] == "free_add" else mul
    for first, second in ("ab", "ba"):
        result = combine(law(**given[first]), law(**given[second]))
        assert result.cauchy(complex(*given["z"])) == near(wanted["cauchy"])
        assert result.density(given["x"]) == near(wanted["density"])


@cases("transforms")
def test_transforms(case):
    given = case["inputs"]
    assert law(**given["law"]).r_transform(given["g"]) == near(case["outputs"]["r"])
    assert law(**given["law"]).s_transform(given["y"]) == near(case["outputs"]["s"])


@cases("cumulants")
def test_cumulants(case):
    assert free.free_cumulants(case["inputs"]["moments"]) == case["outputs"]["free"]
    assert free.classical_cumulants(case["inputs"]["moments"]) == case["outputs"]["classical"]


@cases("pencil")
def test_pencil(case):
    given = case["inputs"]
    sides = {name: pencil.Dimension(size) for name, size in given["dims"].items()}
    known = {
        name: pencil.gaussian(sides[matrix["rows"]], sides[matrix["cols"]], matrix["variance"])
        for name, matrix in given["matrices"].items()
    }

    def build(tree):
        match tree:
            case ["T", part]:
                return build(part).T
            case ["scale", factor, part]:
                return factor * build(part)
            case ["res", part, z]:
                return pencil.resolvent(build(part), complex(*z))
            case ["sum" | "prod" as kind, *parts]:
                return reduce(add if kind == "sum" else matmul, map(build, parts))
        return known[tree] if tree in known else build(given["define"][tree])

    assert pencil.trace(build(given["expr"])) == near(case["outputs"]["trace"])
