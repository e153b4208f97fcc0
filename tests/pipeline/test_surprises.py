"""Runs that would otherwise end well and mislead."""

import json

import pytest
import xarray as xr
import zarr
from helpers import COUNTING_MODEL, assert_right, command

import lampost

POINT = {"depth": 2, "n_data": 5, "n_input": 10, "nu": 2}


def write_deep_linear(project, **grid):
    project.study.write_text(json.dumps({"model": "deep_linear", "grid": POINT | grid}))
    return project


@pytest.mark.parametrize(
    ("key", "old", "new"),
    [
        ("zarr.json", b"[10, 20]", b"[10, 21]"),  # a label
        ("zarr.json", b'"shape": [3, 2]', b'"shape": [2, 2]'),  # what plain xarray goes by
        ("y/zarr.json", b'"shape": [3, 2]', b'"shape": [2, 2]'),
    ],
)
def test_a_flipped_bit_in_the_metadata_is_found_and_mended(project, client, cli, key, old, new):
    cube = project.write().sweep(client)
    path = project.store / key
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    xr.testing.assert_equal(lampost.open_cube(project.store).load(), cube)
    status, out, _ = cli("verify", project.store)
    assert status == 1 and f"{key}: missing or corrupt" in out
    assert_right(project.sweep(client))
    assert cli("verify", project.store)[0] == 0
    xr.testing.assert_equal(xr.open_zarr(project.store).load(), cube)


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_a_users_own_attributes_are_not_damage(project, client, cli):
    project.write().sweep(client)
    zarr.open_group(project.store).attrs["note"] = "for figure 2"
    zarr.open_array(project.store / "y").attrs["units"] = "nats"
    zarr.consolidate_metadata(project.store)
    assert cli("verify", project.store)[0] == 0


def test_unnamed_dict_studies_keep_apart_and_named_ones_extend(project, client):
    def widths(asked, **more):
        study = {"model": "deep_linear", "grid": POINT | {"width": asked}, "methods": ["asymptotic"]} | more
        return lampost.sweep(study, client=client).width.values.tolist()

    assert [widths([10, 20]), widths([7]), widths([7])] == [[10, 20], [7], [7]]
    assert len(list(project.folder.glob("results/*"))) == 2
    assert [widths([10], name="mine"), widths([7], name="mine")] == [[10], [7, 10]]


def test_a_refusal_says_what_overwrite_would_delete(project, client):
    project.write(methods=["exact", "monte_carlo"]).sweep(client)
    project.write(COUNTING_MODEL.replace('lampost.Method("monte_carlo", outputs=["y"], samples=50)', ""))
    with pytest.raises(
        lampost.InputError, match=r"recomputes the variables of exact and deletes .* monte_carlo"
    ):
        project.sweep(client)


def test_an_axis_that_turns_into_text_is_announced(project, client, capsys):
    project.write("def f(clip=1.0):\n    return clip or 0", "f", grid={"clip": [2]}).sweep(client)
    assert project.sweep(client, "grid.clip=[null]").sel(clip="2.0").f == 2
    assert ".sel(clip='2.0')" in capsys.readouterr().err


def test_an_axis_that_gains_optimal_keeps_its_numbers(project, client):
    write_deep_linear(project, width=10, sigma2=[2]).sweep(client)
    assert project.sweep(client, "grid.sigma2=[optimal]").sel(sigma2=2).status_exact == 1


def test_a_run_with_no_result_to_report_is_not_a_success(project):
    result = project.write(grid={"a": 1e6, "n": [1, 2]}, report=True).run()
    assert result.returncode == 1 and "2 invalid" in result.stdout and "no report" in result.stdout


def test_a_point_that_would_take_hours_is_refused(cli):
    point = ["depth=1e9", "width=1e9", "n_data=10", "alpha0=0.5", "nu=2", "methods=[monte_carlo]"]
    status, _, err = cli("eval", "deep_linear", *point)
    assert status == 2 and "monte_carlo.max_seconds" in err


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("grid.layers=[10x3+2x1]", "Remove depth and width, or layers"),
        ("zip.size=[depth,width]", "write depth: [2]"),
    ],
)
def test_the_advice_suits_what_was_meant(project, cli, override, advice):
    assert advice in cli("plan", write_deep_linear(project, width=10).study, override)[2]


def test_a_users_own_realised_name_replaces_nothing(project, client):
    assert lampost.evaluate(lambda p, p_realised: p - p_realised, p=3, p_realised=1).value == 2
    project.write(
        "def f(p, p_realised): return p - p_realised", "f", grid={"p": [3]}, derive={"p_realised": "p / 3"}
    )
    assert project.sweep(client).f == 2


def test_a_file_that_a_model_leaves_open_is_flushed(project):
    project.write("notes = open('notes.txt', 'w')\ndef f(a): return notes.write('called')")
    assert command("eval", "toy.py:f", "a=1").returncode == 0
    assert (project.folder / "notes.txt").read_text() == "called"


def test_a_layout_without_its_checksum_still_opens(project, client):
    cube = project.write().sweep(client)
    (project.store / "_lampost/root.json").unlink()
    root = json.loads((project.store / "zarr.json").read_text())
    del root["attributes"]["lampost_layout_crc32"]
    (project.store / "zarr.json").write_text(json.dumps(root))
    xr.testing.assert_equal(lampost.open_cube(project.store).load(), cube)
