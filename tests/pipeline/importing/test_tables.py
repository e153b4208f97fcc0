"""Runs made elsewhere, in tables and datasets."""

import itertools
import json
import subprocess
import sys
import time
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import array_files
from hypothesis import given, settings
from hypothesis import strategies as st
from importing_helpers import from_text, imported

import lampost
import lampost_analysis

GRID = pd.DataFrame(
    [
        (n, lr, act, 1 / n + lr + len(act))
        for n in (64, 8, 16)
        for lr in (0.3, 0.1)
        for act in ("tanh", "erf")
    ],
    columns=["width", "lr", "act", "train/loss"],
)


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "parquet": lambda table, path: table.to_parquet(path),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True, double_precision=15),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_grid_becomes_axes_and_a_missing_cell_is_skipped(kind, cli):
    WRITERS[kind](GRID[1:], f"runs.{kind}")
    status, out, err = cli("import", f"runs.{kind}", "--axes", "width,LR", "--axes", "act", "--out", "c.zarr")
    assert status == 0 and "11 done, 1 skipped" in out and "'train/loss' as train_loss" in err
    cube = lampost.open_cube("c.zarr").load()
    expected = GRID[1:].set_index(["width", "lr", "act"]).to_xarray()["train/loss"]
    np.testing.assert_allclose(cube.train_loss, expected.sortby(list(expected.dims)), rtol=1e-14)
    assert cube.width.values.tolist() == [8, 16, 64]
    np.testing.assert_array_equal(xr.open_zarr("c.zarr").train_loss, cube.train_loss)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 7), st.sampled_from([0.1, 0.5, 2]), st.integers(0, 9)), min_size=1))
def test_every_row_comes_back_once_with_its_labels(tmp_path_factory, rows):
    table = pd.DataFrame(rows, columns=["a", "b", "step"]).assign(y=np.arange(len(rows)) + 0.5)
    cube = lampost.import_runs(table, "a,b,step", store=tmp_path_factory.mktemp("cube"))
    found = lampost_analysis.query(cube).sort_values("y")
    assert found[list(table)].values.tolist() == table.values.tolist()


def test_a_grid_of_many_chunks_in_any_order(monkeypatch):
    monkeypatch.setattr("lampost.cube.assembly.CHUNK_CELLS", 7)
    table = pd.DataFrame(itertools.product(range(7), range(6), range(2)), columns=[*"abc"])
    table = table.assign(y=np.arange(84.0)).query("a < 4 or b < 3").sample(frac=1, random_state=0)
    cube = imported(table, "a,b,c")
    np.testing.assert_array_equal(cube.y, table.set_index([*"abc"]).sort_index().to_xarray().y)
    assert ((cube.status_measured == 2) == cube.y.isnull()).all()


def test_scattered_runs_share_one_dimension_in_memory_that_follows_the_rows():
    table = pd.DataFrame(np.random.default_rng(0).random((2000, 5)), columns=[*"abcdy"])
    imported(table[:5], "a,b,c,d")
    tracemalloc.start()
    cube = imported(table, "a,b,c,d")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cube.sizes == {"run": 2000} and peak < 2e7
    pd.testing.assert_frame_equal(
        cube.to_dataframe()[[*"abcdy"]].reset_index(drop=True), table.sort_values("a", ignore_index=True)
    )


def test_labels_as_people_write_them():
    table = pd.DataFrame(
        {"n": ["64", 8, " 8"], "act": ["relu ", "relu", "ReLU"], "v": ["1.1", "1.10", "1.1"]}
    )
    cube = imported(table.assign(y=[1, 2, 3]), "n,act,v")
    assert cube.n.values.tolist() == [8, 64] and cube.v.values.tolist() == ["1.1", "1.10"]
    assert cube.notes == ["act has both 'ReLU' and 'relu', which stay apart"]
    assert from_text("n,y 1,2 2,−2.5", "n").y.values.tolist() == [2, -2.5]


def test_a_word_for_a_number_is_a_failure_with_that_reason(cli):
    cube = from_text("n,clip,y 1,,2.5 2,,OOM 1,0.5, 2,0.5,inf", "n,clip")
    assert cube["clip"].values.tolist() == ["0.5", "null"]
    assert cube.status_measured.values.tolist() == [[2, 1], [1, 4]] and np.isinf(cube.y[1, 0])
    assert "n=2, clip=null: y is given as 'OOM'" in cli("status", "c.zarr")[1]


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("n,loss 1,2", ["m"], "t.csv: unknown column 'm'. Known: loss, n"),
        ("n,loss 1,2", ["n", "los"], "'los'. Did you mean 'loss'"),
        ("n,loss 1,2", [], "with --axes. It has 'n', 'loss'"),
        ("n,loss 1,2", ["n", "n"], "in both"),
        ("n,loss 1,2", ["n,loss"], "no column of numbers"),
        ("n,loss 1,a 2,b", ["n", "loss"], "row 2 has 'a'"),
        ("n,loss 1,2 2,3 3,4%", ["n"], "row 4 holds '4%' under loss"),
        ("n,loss 1,2 2,3 Total,5", ["n"], "row 4 has 'Total' under n"),
        ("n,loss (m),(nats) 1,2 2,3 3,4", ["n"], r"row 2 has '\(m\)' under n"),
        ("n,loss 1,2 ~2,3 3,4", ["n"], "row 3 has '~2' under n"),
        ("n,a/b,a.b 1,2,3", ["n"], "both 'a/b' and 'a.b'"),
        ("n,loss 1, 2,", ["n", "loss"], "no number under 'loss'"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(text, arguments, message, folder):
    with pytest.raises(lampost.InputError, match=message):
        from_text(text, *arguments)
    assert not (folder / "c.zarr").exists()


def test_neither_a_run_nor_another_import_overwrites_it(cli, folder):
    imported(GRID, "width,lr,act")
    before = array_files("c.zarr")
    status, _, err = cli("run", "prior", "store=c.zarr")
    assert status == 2 and "holds imported runs" in err
    with pytest.raises(lampost.InputError, match="--overwrite"):
        lampost.import_runs(GRID, "width", store="c.zarr")
    assert array_files("c.zarr") == before
    assert list(from_text("n,y 1,2", "n").variables) == ["y", "status_measured", "n"]
    assert {path.name for path in (folder / "c.zarr").iterdir()} == {
        "_lampost",
        "zarr.json",
        "n",
        "y",
        "status_measured",
    }
    assert cli("verify", "c.zarr")[0] == 0


@pytest.mark.parametrize("name", ["d.nc", "classic.nc", "d.zarr", None])
def test_a_dataset_keeps_its_axes_and_a_number_for_each_run(name, monkeypatch):
    monkeypatch.setattr("lampost.cube.assembly.CHUNK_CELLS", 8)
    loss = np.arange(24.0).reshape(4, 3, 2)
    loss[:, 1, 0] = np.nan
    coords = {"t": [1, 2, 3, 4], "lr": np.float32([0.3, 0.1, 0.2]), "act": ["relu", "erf"], "depth": 3}
    variables = {"loss": (("t", "lr", "act"), loss, {"long_name": "risk"}), "last": (("lr", "act"), loss[-1])}
    source = xr.Dataset(variables, coords)
    if name == "d.zarr":
        source.to_zarr(name, zarr_format=2)
    elif name:
        source.to_netcdf(name, engine="scipy" if name == "classic.nc" else "h5netcdf")
    cube, ordered = imported(name or source), source.sortby(["lr", "act"])
    assert cube.lr.values.tolist() == [0.1, 0.2, 0.3] and cube.depth == 3 and cube.loss.long_name == "risk"
    np.testing.assert_array_equal(cube.loss, ordered.loss.transpose("lr", "act", "t"))
    np.testing.assert_array_equal(cube["last"], ordered["last"])
    assert (cube.status_measured == 2).sum() == 4


def test_a_dataset_that_is_a_list_of_runs():
    source = GRID.rename(columns={"train/loss": "y"}).to_xarray()
    expected = imported(GRID.rename(columns={"train/loss": "y"}), "width,lr,act")
    xr.testing.assert_equal(imported(source, "width,lr,act"), expected)
    xr.testing.assert_equal(imported(source.drop_vars("index").set_coords(["width", "lr", "act"])), expected)


def test_a_mean_tells_of_the_words_that_it_leaves_out(folder):
    (folder / "runs.csv").write_text("w,seed,loss,time\n1,0,1,5\n1,1,2,5\n1,2,OOM,3\n")
    table = lampost_analysis.query(imported("runs.csv", "w"), reduce="mean:repeat")
    assert table.loss.tolist() == [1.5]
    assert table.attrs["notes"] == ["rows that leave out done cells in which loss is NaN: 1."]


@pytest.mark.parametrize("header", ["t,loss", "\ufefft,loss", "3,0.t,loss"])
def test_a_header_written_again_is_skipped(header):
    cube = from_text(f"t,loss 1,4 2,3 {header} 3,2.5 ", "t")
    assert cube.t.values.tolist() == [1, 2, 3] and cube.loss.values.tolist() == [4, 3, 2.5]


@pytest.mark.parametrize("end", ["5,0.", "5,0.1", "5,1.2e-0", "5,", "5"])
def test_a_last_line_that_was_cut_is_no_result(end):
    text = "t,y 1,0.52345 2,0.42345 3,0.32345 4,0.22345 "
    assert from_text(text + end, "t").t.values.tolist() == [1, 2, 3, 4]
    assert from_text(text + "5,0.12345", "t").y[-1] == 0.12345
    with pytest.raises(lampost.InputError, match=r"row 6, .* may have been cut off"):
        from_text(text.replace("3,", "30,").replace("4,", "9,") + end, "t")


@pytest.mark.parametrize("last", ["Total,15,12.5", "Gesamt,15,12.5", "Average,3.75,3.125", ",15,12.5"])
def test_a_total_under_a_text_axis_is_refused(last):
    text = "name,n,y a,1,5 a,2,4 b,4,2 b,8,1.5 "
    with pytest.raises(lampost.InputError, match=r"row 6 has .* total"):
        from_text(text + last, "name,n")
    assert from_text(text + "mean,8,1.25", "name,n").y.count() == 5


def test_a_grouped_table_in_excel():
    grouped = GRID.set_index(["width", "lr", "act"]).astype(object)
    grouped.iloc[1, 0] = "#DIV/0!"
    grouped.to_excel("t.xlsx")
    cube, expected = imported("t.xlsx", "width,lr,act"), imported(GRID.drop(1), "width,lr,act")
    np.testing.assert_allclose(cube.train_loss, expected.train_loss, rtol=1e-14)
    assert (cube.status_measured == 4).sum() == 1
    GRID.groupby(["width", "lr"])[["train/loss"]].agg(["min", "max"]).to_excel("t.xlsx")
    cube = imported("t.xlsx", "width,lr")
    np.testing.assert_allclose(cube.train_loss_max - cube.train_loss_min, np.ones((3, 2)))


def test_numbers_beside_a_word_are_exported_as_numbers():
    table = lampost_analysis.query(from_text("n,y 1,5 best,6 0.5,7 2,8", "n"))
    lampost_analysis.write_table(table, "t.json")
    lampost_analysis.write_table(table, "t.parquet")
    assert [row["n"] for row in json.loads(Path("t.json").read_text())] == [0.5, 1, 2, "best"]
    found = pd.read_parquet("t.parquet")
    assert found.n.tolist()[:3] == [0.5, 1, 2] and found.n_word.dropna().to_dict() == {3: "best"}


STOPPED = """
import os, signal, sys
from lampost.cli import main
from lampost.cube import packing, writer

# When the chunks are written, and all that is left is to put the result in its place.
writer.Writer.commit = packing.find_damage = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("words", ["import t.csv --axes n", "merge c.zarr c.zarr", "pack c.zarr"])
def test_sigterm_leaves_nothing_behind(words, folder):
    from_text("n,y 1,2 2,3", "n")
    out = ["--out", "new.zip" if "pack" in words else "new.zarr"]
    assert (
        subprocess.run([sys.executable, "-c", STOPPED, *words.split(), *out], check=False).returncode == 130
    )
    assert sorted(path.name for path in folder.iterdir()) == ["c.zarr", "t.csv"]


def test_a_packs_files_are_new_and_readable(cli):
    from_text("n,y 1,2", "n")
    assert cli("pack", "c.zarr")[0] == 0
    for entry in zipfile.ZipFile("c.zip").infolist():
        assert abs(time.mktime((*entry.date_time, 0, 0, -1)) - time.time()) < 3600
        assert entry.external_attr >> 16 == 0o100644


def test_too_many_columns_are_refused():
    for count, limit in (2000, "1,000"), (20_000, "10,000"):
        with pytest.raises(lampost.InputError, match=f"limit .*{limit}"):
            from_text(",".join(f"c{at}" for at in range(count)) + " " + ",".join("1" * count) + " ", "c0")


def test_very_many_labels_come_back_bit_for_bit():
    random, rows = np.random.default_rng(0), 100_000
    table = pd.DataFrame(
        {
            "n": random.permutation(rows) * 2**33 - 7,
            "lr": random.normal(size=rows),
            "loss": random.random(rows),
        }
    )
    table.loc[::50, "n"] = table.n[1]  # so that lr must break ties
    cube = imported(table, "n,lr")
    for found in (cube, xr.open_zarr("c.zarr")):
        pd.testing.assert_frame_equal(
            found.to_dataframe()[list(table)].reset_index(drop=True),
            table.sort_values(["n", "lr"], ignore_index=True),
            check_exact=True,
        )
    assert imported(pd.concat([table, table[7:8]]), "n,lr").sizes == {"run": rows, "repeat": 2}


def test_a_divergence_outlasts_a_merge_with_scattered_runs():
    lampost.import_runs(
        pd.DataFrame({"a": [1, 2, 3], "b": [6, 5, 4], "y": 0.5}), "a,b", store="scattered.zarr"
    )
    from_text("a,b,y 7,1,nan 7,2,OOM 8,1,2 8,2,3", "a,b")
    merged = lampost.merge_cubes(["c.zarr", "scattered.zarr"], "all.zarr")
    assert merged.status_measured.values.tolist() == [1, 1, 1, 5, 4, 1, 1]


def test_decimal_commas_beside_a_word_in_several_files():
    Path("a.csv").write_text("n;y\n8;1,5\n16;diverged\n32;1,25\n")
    Path("b.csv").write_text("n;y\n64;0,5\n128;1,125\n")
    np.testing.assert_array_equal(imported(["a.csv", "b.csv"], "n").y, [1.5, np.nan, 1.25, 0.5, 1.125])


def test_a_setting_called_total_is_a_run_unless_it_sums_those_above():
    assert from_text("norm,y layer,1 batch,2 total,1.5 group,4 ", "norm").y.count() == 4
    with pytest.raises(lampost.InputError, match="row 4 has 'total'"):
        from_text("norm,y layer,1 batch,2 total,3 group,4 ", "norm")


def test_a_short_last_line_that_is_a_whole_run_is_never_dropped():
    with pytest.raises(lampost.InputError, match="may have been cut off"):
        from_text("n,seed,y 8,0,0.51234 8,1,0.41234 16,0,0.31234 16,1,0.3", "n")
