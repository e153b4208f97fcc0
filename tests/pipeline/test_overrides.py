"""Hydra's sweep syntax, YAML's meaning, and the limits on what a small config may expand to."""

import json
import re

import pytest

from lampost import InputError
from lampost.config.compose import compose
from lampost.scalars import parse_yaml

STUDY = {"model": "deep_linear", "grid": {"depth": 2}}
HEAD = "model: deep_linear\n"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("relu,tanh", ["relu", "tanh"]),
        ("8, 16", [8, 16]),
        ("choice(1e3,'8')", [1000.0, "8"]),
        ("range(8,11)", [8, 9, 10]),
        ("range(3,0,-1)", [3, 2, 1]),
        ("range(-0.2,0.2,0.1)", [-0.2, -0.1, 0.0, 0.1]),
        ("null,1.0", [None, 1.0]),
        ("[8,8],[32]", [[8, 8], [32]]),
        ("{a:1},{a:2}", [{"a": 1}, {"a": 2}]),
        ("3x1+9x2,9x2", ["3x1+9x2", "9x2"]),
        ("${grid.depth},3", [2, 3]),
        ("'a,b'", "a,b"),
        ("'a,b',c", ["a,b", "c"]),
        ("max(x,0)", "max(x,0)"),
        ("données (1).csv", "données (1).csv"),
        ("{log: [10, 1e4, 16]}", {"log": [10, 1e4, 16]}),
    ],
)
def test_a_sweep_on_a_grid_key_is_an_axis(written, expected):
    assert repr(compose(STUDY, [f"grid.x={written}"]).values["grid"]["x"]) == repr(expected)


def test_commas_in_text_stay():
    values = compose(STUDY, ["where=max(a,b)<3", "description=a, b", "cluster.queue=short,long"]).values
    assert [values["where"], values["description"]] == ["max(a,b)<3", "a, b"]
    assert values["cluster"]["queue"] == "short,long"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("methods=exact,asymptotic", "'methods=[exact,asymptotic]'"),
        ("monte_carlo.seed=range(3)", "only grid.NAME can be swept"),
        ("cluster.workers=2,4", "only grid.NAME can be swept"),
        ("grid.x=[8,", "'grid.x=[8, ...]'"),
        ("grid.x=8,", "'grid.x=[a, b]'"),
        ("grid.x=é,ü", "'grid.x=[a, b]'"),
        ("grid.x=1,000", "leading zero"),
        ("grid.x=1,500, 2,500", "commas"),
        ("grid.x=interval(0,1)", "does not list its values"),
        ("grid.x=range(1e300)", "the limit for one axis"),
        ("grid.x=range(1,5,0)", "start, stop and step"),
        ("grid.x=range(5,1)", "start, stop and step"),
        ("grid.x=" + "[" * 33 + "]" * 33, "limit of 20 levels"),
        ("grid.x=" + "[" * 19 + "]" * 19, "limit of 20 levels"),
        ("grid.x=1," + "[" * 999 + "]" * 999, "limit of 20 levels"),
        ("a." * 2000 + "b=1", "limit of 20 levels"),
        ("grid.x=" + "${" * 400 + "a" + "}" * 400, "limit of 20 levels"),
    ],
    ids=lambda text: text[:24],
)
def test_refused_overrides(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        compose(STUDY, [override])


def test_multirun_is_accepted(project, cli):
    project.write("def f(a): return a", "f", grid={"a": 1})
    status, out, _ = cli("plan", "-m", project.study, "grid.a=range(3)", "--format", "json")
    assert (status, json.loads(out)["points"]) == (0, 3)


def test_what_yaml_dialects_disagree_on():
    text = "[.5e1, 1e3, 1_000, 0x10, 2024-01-31, no, 1:30, '010', {log:[1,2]}]"
    expected = [5.0, 1000.0, 1000, "0x10", "2024-01-31", "no", "1:30", "010", {"log": [1, 2]}]
    assert repr(parse_yaml(text, "file")) == repr(expected)
    with pytest.raises(InputError, match="twice"):
        parse_yaml("{<<: {a: 1}, b: 1, b: 2}", "file")


def chain(line, first="xxxxxxxxxx", count=12):
    """Each value names the one before it nine times."""
    return f"grid:\n  a0: &a0 {first}\n" + "".join(f"  a{n + 1}: &a{n + 1} {line(n)}\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (chain(lambda n: f"${{grid.a{n}}}" * 9), "500 uses"),
        (chain(lambda n: f"${{.a{n}}}" * 9, first="''"), "500 uses"),
        (chain(lambda n: f"${{oc.select:grid.a{n}}}" * 9), "500 uses"),
        (chain(lambda n: str([f"${{grid.a{n}}}"] * 9), first="[1]"), "limit of"),
        (chain(lambda n: "${grid.a0}" * 9, first="x" * 20_000, count=1), "50,000 characters"),
        (chain(lambda n: f"[{f'*a{n}, ' * 9}]"), "2,000,000 values"),
        (chain(lambda n: f"{{<<: [{f'*a{n}, ' * 9}]}}", first="{b: 1}", count=8), "2,000,000 values"),
        (chain(lambda n: f"[*a{n}]", count=40), "20 levels"),
        (chain(lambda n: f"[['${{grid.a{n}}}']]"), "20 levels"),
        (chain(lambda n: f"[{f'*a{n}, ' * 9}]", count=5) + "zip: *a5", "1,000 values"),
        (
            chain(lambda n: f"[{f'*a{n}, ' * 9}]", count=4) + "  b: [*a4, *a4]\ndescription: ${model}",
            "10,000 values",
        ),
        ("grid: &a [*a]", "20 levels"),
        ("grid: {a: " + "[" * 33 + "]" * 33 + "}", "20 levels"),
    ],
    ids=range(13),
)
def test_a_small_file_cannot_expand_without_limit(tmp_path, text, limit):
    (tmp_path / "base.yaml").write_text(HEAD + text)
    (tmp_path / "study.yaml").write_text("defaults: [base]\ngrid: {a12: {b: 1}}")
    for name in ("base", "study"):
        with pytest.raises(InputError, match=limit):
            compose(tmp_path / f"{name}.yaml")


def test_defaults_lists_are_limited(tmp_path):
    for n in range(52):
        (tmp_path / f"line{n}.yaml").write_text(f"defaults: [line{n - 1}]" if n else HEAD)
        (tmp_path / f"tree{n}.yaml").write_text(f"defaults: [tree{n - 1}@a, tree{n - 1}@b]" if n else HEAD)
    (tmp_path / "loop.yaml").write_text("defaults: [loop]")
    assert compose(tmp_path / "line50.yaml").values["model"] == "deep_linear"
    for name in ("line51", "tree30", "loop"):
        with pytest.raises(InputError, match="limit of 50"):
            compose(tmp_path / f"{name}.yaml")


@pytest.mark.parametrize(("copies", "levels"), [(1, 2000), (9, 15)])
def test_a_dict_study_has_the_same_limits(copies, levels):
    value = 1
    for _ in range(levels):
        value = [value] * copies
    for study in ({"grid": {"a": value}}, {"zip": value}, {"grid": value}):
        with pytest.raises(InputError, match="limit of"):
            compose(STUDY | study)
