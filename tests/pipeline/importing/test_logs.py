"""Logs as the real libraries wrote them (see write_logs.py), patterns, records and W&B's exports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import xarray as xr
from importing_helpers import imported

import lampost
import lampost_analysis
from lampost.data.logs.one_run import read_run
from lampost.data.numbers import is_written
from lampost.importing.sources import read_runs
from lampost.status import Status

LOGS = Path(__file__).parent / "logs"


def loss(width, seed, step):
    return 1 + 8 / width + seed / 16 + 3 / (step + 1)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text if isinstance(text, str) else json.dumps(text))


def curve(width, seed, steps=range(6)):
    return "step,loss\n" + "".join(f"{step},{loss(width, seed, step)}\n" for step in steps)


def assert_planted(cube, name, lost=False):
    assert cube[name].sizes == {"width": 2, "repeat": 2, "step": 6} and cube.step.whole
    expected = xr.where(lost, np.nan, loss(cube.width, cube["repeat"], cube.step))
    np.testing.assert_allclose(cube[name], expected.transpose(*cube[name].dims), rtol=1e-7)


def test_tensorboard_with_a_restart_and_hyperparameters():
    cube = imported(LOGS / "tensorboard")
    assert_planted(cube, "train_loss")
    np.testing.assert_allclose(cube.final, cube.train_loss.sel(step=5))
    assert list(cube.data_vars) == ["final", "train_loss", "status_measured"]


def test_runs_that_record_nothing_go_by_their_folders():
    cube = imported(LOGS / "tensorboard_bare")
    assert cube["name"].values.tolist() == ["narrow", "wide"]
    assert cube.status_measured.values.tolist() == [[Status.DONE] * 6, [Status.DIVERGED] * 6]
    np.testing.assert_allclose(cube.loss[1, :4], loss(16, 0, np.arange(4)))
    cube = imported(LOGS / "tensorboard_keras")
    np.testing.assert_allclose(cube.validation_epoch_loss - cube.train_epoch_loss, np.ones((2, 6)), rtol=1e-6)


def test_an_event_file_cut_by_a_kill_keeps_its_whole_records_and_a_damaged_one_is_named():
    shutil.copytree(LOGS / "tensorboard_bare/narrow", "run")
    (path,) = Path("run").iterdir()
    data = path.read_bytes()
    path.write_bytes(data[:-5])
    np.testing.assert_allclose(imported("run").loss, loss(8, 0, np.arange(5)), rtol=1e-7)
    path.write_bytes(data[:-6] + bytes([data[-6] ^ 1]) + data[-5:])
    with pytest.raises(lampost.InputError, match="is damaged near byte"):
        imported("run")


@pytest.mark.parametrize("name", ["lightning_csv", "lightning_tensorboard/lightning_logs"])
def test_lightning(name):
    cube = imported(LOGS / name)
    assert_planted(cube, "train_loss")
    np.testing.assert_allclose(cube.val_loss, (1 + cube.train_loss).where(cube.step % 3 == 2), rtol=1e-6)
    assert cube.notes == ["the repeats are labelled by seed"] and "hp_metric" not in cube


def test_one_of_lightnings_tables_is_one_run():
    cube = imported(LOGS / "lightning_csv/lightning_logs/version_0/metrics.csv", "step")
    assert cube.val_loss.sizes == {"step": 6} and "again" not in str(cube.notes)


def test_a_later_version_is_a_restart_a_repeat_or_a_refusal():
    def versions(*steps, settings="width: 8\nshape: !!python/tuple [1, 2]"):
        for number, each in enumerate(steps):
            write(f"logs/version_{number + 9}/hparams.yaml", settings)
            write(f"logs/version_{number + 9}/metrics.csv", curve(8, number, each))
        return "logs"

    joined = [loss(8, step > 1, step) for step in range(6)]
    assert imported(versions(range(4), range(2, 6))).loss.values.tolist() == joined
    assert imported(versions(range(6), range(6))).loss.sizes == {"repeat": 2, "step": 6}
    with pytest.raises(lampost.InputError, match=r"version_9 and run version_10.*--duplicates restart"):
        imported(versions(range(3), range(6)))
    assert imported("logs", duplicates="repeat").loss.count() == 9
    again = loss(8, 1, np.arange(6)).tolist()
    assert imported("logs", duplicates="restart").loss.values.tolist() == again
    assert imported(versions(range(3), range(6), settings="seed: 3")).loss.values.tolist() == again


def test_trainer_whose_checkpoints_are_one_run():
    cube = imported(LOGS / "trainer")
    np.testing.assert_allclose(cube.loss, loss(cube.width, 0, cube.step), rtol=1e-7)
    np.testing.assert_allclose(cube.eval_loss, (1 + cube.loss).where(cube.step % 3 == 0), rtol=1e-6)
    assert cube.loss.shape == (2, 6) and cube.train_runtime.dims == ("width",)
    assert imported(LOGS / "trainer/run8/trainer_state.json").loss.sizes == {"step": 6}
    assert imported(f"{LOGS}/trainer/run16/*/trainer_state.json").loss.sizes == {"step": 6}


def test_trainers_runs_of_one_model_are_not_repeats():
    for name in ("fast", "slow"):
        shutil.copytree(LOGS / "trainer/run8", f"out/{name}")
    assert imported("out").loss.sizes == {"name": 2, "step": 6}


@pytest.mark.parametrize("name", ["mlflow_files", "mlflow_files/mlruns", "mlflow.db"])
def test_mlflow_without_its_deleted_runs(name):
    cube = imported(LOGS / name)
    diverges = (cube.width == 16) & (cube["repeat"] == 1)
    assert_planted(cube, "train_loss", lost=diverges & (cube.step > 3))
    assert ((cube.status_measured == Status.DIVERGED) == diverges).all()
    np.testing.assert_array_equal(cube.final, loss(cube.width, cube["repeat"], 5))


def test_a_setting_left_out_of_the_axes_is_refused():
    with pytest.raises(lampost.InputError, match="differ in width"):
        imported(LOGS / "mlflow.db", "lr")
    assert imported(LOGS / "mlflow.db", "lr", ignore="width").final.sizes == {"lr": 1, "repeat": 4}


def test_a_table_for_laws_has_a_row_a_step():
    table = read_runs(LOGS / "mlflow.db")
    assert (table.attrs["axes"], table.attrs["steps"], len(table)) == (["width"], ["step"], 24)
    assert table.groupby(table.attrs["run"]).size().tolist() == [6] * 4
    assert table.iloc[table.attrs["diverged"]][["width", "seed"]].values.tolist() == [[16, 1]] * 6
    done = table.dropna()
    np.testing.assert_array_equal(done.train_loss, loss(done.width, done.seed, done.step))


def test_a_law_on_logs_and_on_a_table_with_a_restart():
    write("t.csv", "width," + curve(8, 9, range(9)).replace("\n", "\n8,")[:-2])
    with open("t.csv", "a") as file:
        file.writelines(f"{n},{t},{loss(n, 0, t)}\n" for n in (8, 16, 32) for t in range(n == 8, 12))
    for source, keys in (LOGS / "tensorboard", {"where": "seed == 0"}), ("t.csv", {"where": "step > 0"}):
        fit = f"{'loss' if source == 't.csv' else 'train/loss'} ~ E + A / width + B / (step + 1)"
        (found,) = lampost_analysis.fit_law(source, fit=fit, bootstrap=0, **keys).groups
        assert [found.constants[name].value for name in "EAB"] == pytest.approx([1, 8, 3], rel=1e-5)
        assert len(found.points) == (33 if source == "t.csv" else 12)


def test_a_law_counts_a_runs_single_number_once_and_leaves_out_a_run_that_says_diverged():
    (found,) = lampost_analysis.fit_law(LOGS / "tensorboard", fit="final ~ E + A / width", bootstrap=0).groups
    assert len(found.points) == 4 and found.constants["A"].value == pytest.approx(8)
    rows = "".join(f"{n},0,{t},{n / t}\n" for n in (1, 2, 4) for t in range(1, 6))
    write("t.csv", f"n,seed,t,y\n{rows}4,0,5,diverged\n")
    (found,) = lampost_analysis.fit_law("t.csv", fit="y ~ A * n / t**a", bootstrap=0).groups
    assert len(found.points) == 10 and found.constants["a"].value == pytest.approx(1)


def test_one_runs_log_tells_a_nan_from_a_blank():
    write("job/version_0/metrics.csv", "step,a/b,c\n1,4,\n2,9,\n")
    write("job/version_1/metrics.csv", "step,a/b,c\n2,3,\n2,,5\n3,nan,\n")
    write("job/result.json", {"test": {"error": 0.5}})
    table, steps, numbers = read_run(Path("job"))
    assert (steps, numbers) == (["step"], {"test_error": 0.5})
    np.testing.assert_array_equal(table, [[1, 4, np.nan], [2, 3, 5], [3, np.nan, np.nan]])
    assert is_written(table[["a_b", "c"]].to_numpy()).tolist() == [[True, False], [True, True], [True, False]]


def test_a_pattern_takes_axes_from_the_path_and_a_second_import_updates(cli):
    arguments = ("import", "runs/width={width}/seed{seed}.csv", "--out", "c.zarr")
    for width in (8, 16):
        for seed in (0, 1):
            write(f"runs/width={width}/seed{seed}.csv", curve(width, seed))
            assert cli(*arguments)[0] == 0
    assert_planted(lampost.open_cube("c.zarr"), "loss")
    shutil.rmtree("runs/width=8")
    status, _, err = cli(*arguments)
    assert status == 2 and "would now lose" in err
    assert "--overwrite" in cli("import", "runs/width=16/seed0.csv", "--axes", "step", "--out", "c.zarr")[2]
    assert_planted(lampost.open_cube("c.zarr"), "loss")


def test_several_files_are_runs_or_parts_of_a_table():
    write("a.csv", curve(8, 0))
    write("b.csv", curve(16, 0) + "6")
    cube = imported(["a.csv", "b.csv"])
    assert cube.loss.sizes == {"name": 2, "step": 6} and "b.csv: left out row 8" in cube.notes[0]
    write("a.csv", "n,lr,y\n100,1,5.5\n200,1,4.5\n")
    write("b.csv", "lr,n,y\n2,100,3.5\n2,200,2.5\n")
    assert imported("*.csv", "lr,n").y.values.tolist() == [[5.5, 4.5], [3.5, 2.5]]
    write("b.csv", "lr,n,y\n1,300,3.5\n1,400,2.5\n")
    assert imported("*.csv", "n").y.values.tolist() == [5.5, 4.5, 3.5, 2.5]


def planted_table():
    table = pd.MultiIndex.from_product([(8, 16), (0, 1), range(6)], names=["width", "seed", "step"]).to_frame(
        index=False
    )
    return table.assign(loss=loss(table.width, table.seed, table.step))


@pytest.mark.parametrize("partitions", [["width"], ["width", "seed"]])
def test_a_partitioned_parquet_folder(partitions):
    planted_table().set_axis(np.arange(24) ** 2).to_parquet("runs.parquet", partition_cols=partitions)
    cube = imported("runs.parquet")
    assert_planted(cube, "loss")
    assert list(cube.data_vars) == ["loss", "status_measured"]
    assert_planted(imported("runs.parquet", "width,step", whole="step"), "loss")


@pytest.mark.parametrize("form", ["lines", "list", "files", "history", "named"])
def test_lists_in_json_are_curves(form):
    records = [
        {"width": int(width), "seed": int(seed), "betas": [0.9, 0.99], "best": rows.loss.min()}
        | (
            {"history": rows[["step", "loss"]].to_dict("records")}
            if form == "history"
            else {"loss": [*rows.loss]}
        )
        for (width, seed), rows in planted_table().groupby(["width", "seed"])
    ]
    if form == "files":
        for number, record in enumerate(records):
            write(f"runs/{number}.json", record)
    elif form == "lines":
        write("runs/all.jsonl", "\n".join(map(json.dumps, records)))
    else:
        write("runs/all.json", dict(zip("abcd", records, strict=True)) if form == "named" else records)
    cube = imported("runs")
    assert_planted(cube, "loss")
    np.testing.assert_array_equal(cube.best, cube.loss.min("step"))


def test_a_json_nan_is_a_divergence_and_a_cut_line_is_left_out():
    write("log.jsonl", '{"n": 1, "y": 2}\n{"n": 2, "y": NaN}\n{"n": 3, "y": null}\n{"n": 4, "y": 1.')
    assert imported("log.jsonl", "n").status_measured.values.tolist() == [
        Status.DONE,
        Status.DIVERGED,
        Status.SKIPPED,
    ]


def test_parquet_tells_a_nan_from_a_null():
    pyarrow.parquet.write_table(pyarrow.table({"n": [1, 2, 3], "y": [2, np.nan, None]}), "t.parquet")
    assert imported("t.parquet", "n").status_measured.values.tolist() == [
        Status.DONE,
        Status.DIVERGED,
        Status.SKIPPED,
    ]


def test_the_exports_of_wandb():
    names = [
        f"{run} - train/loss{end}" for run in ("width: 8", "width: 16") for end in ("", "__MIN", "__MAX")
    ]
    write(
        "chart.csv",
        '"Step","' + '","'.join(names) + '"\n"0","4","3","5","2","1","3"\n"5","3","2","4","","",""\n',
    )
    cube = imported("chart.csv")
    np.testing.assert_array_equal(cube.train_loss, [[4, 3], [2, np.nan]])
    assert cube.train_loss.dims == ("width", "Step") and len(cube.data_vars) == 2
    write(
        "runs.csv",
        "Name,State,Notes,Created,Runtime,_wandb,lr,seed,val/loss\n"
        "a-1,finished,-,2025-01-01,31,,0.1,0,2.5\nb-2,finished,-,2025-01-02,32,,0.1,1,2.25\n"
        "c-3,finished,-,2025-01-03,33,,0.3,0,1.5\nd-4,crashed,-,2025-01-04,5,,0.3,1,7.5\n",
    )
    cube = imported("runs.csv")
    np.testing.assert_array_equal(cube.val_loss, [[2.5, 2.25], [1.5, np.nan]])
    assert cube.status_measured[1, 1] == Status.FAILED and cube.lr.values.tolist() == [0.1, 0.3]


def job(name, config, overrides=(), choices=None, **files):
    write(f"jobs/{name}/.hydra/config.yaml", config)
    write(f"jobs/{name}/.hydra/overrides.yaml", list(overrides))
    if choices:
        write(
            f"jobs/{name}/.hydra/hydra.yaml",
            {"hydra": {"runtime": {"choices": choices | {"hydra/env": "a"}}}},
        )
    for file, text in files.items():
        write(f"jobs/{name}/{file}", text)


def test_hydras_groups_and_whole_configs():
    sizes, pairs = (
        {"small": 1, "big": 2},
        [(enc, dec) for enc in ("big", "small") for dec in ("big", "small")],
    )
    for number, (enc, dec) in enumerate(pairs):
        choices = {"net@enc": enc, "net@dec": dec}
        overrides = [f"{key}=big" for key in choices if choices[key] == "big"]
        job(
            number,
            {"enc": {"n": sizes[enc]}, "dec": {"n": sizes[dec]}, "epochs": 1},
            overrides,
            choices,
            **{"r.json": {"y": number}},
        )
    cube = imported("jobs")
    assert cube.y.dims == ("net_enc", "net_dec") and cube.y.values.tolist() == [[0, 1], [2, 3]]
    assert cube.net_dec.values.tolist() == ["big", "small"]
    job("later", {"enc": {"n": 1}, "dec": {"n": 1}, "epochs": 2}, [], choices, **{"r.json": {"y": 9}})
    assert imported("jobs").y.sel(net_enc="small", net_dec="small").values.tolist() == [3, 9]


@pytest.mark.parametrize(
    ("first", "second", "start"),
    [
        ("csv/version_9/metrics.csv", "csv/version_10/metrics.csv", 0),
        ("log.csv", "log_resumed.csv", 2),
        ("log1.csv", "log2.csv", 2),
    ],
)
def test_two_logs_of_one_job_are_one_curve(first, second, start):
    job(0, {"loss": "mse"}, **{first: curve(8, 0, range(4)), second: curve(8, 1, range(start, 6))})
    assert imported("jobs").loss.values.tolist() == [loss(8, step >= start, step) for step in range(6)]


def test_a_row_of_units_is_no_step():
    job(0, {"n": 1}, **{"log.csv": curve(8, 0).replace("\n", "\n-,-\n", 1)})
    with pytest.raises(lampost.InputError, match=r"row 2 of log\.csv in 0 has '-' for its step"):
        imported("jobs")


def test_the_losses_of_training_and_of_testing_are_no_restart():
    job(0, {"n": 1}, **{"train.csv": curve(8, 0), "test.csv": curve(8, 1, [2, 5])})
    with pytest.raises(lampost.InputError, match=r"loss in both train\.csv and test\.csv"):
        imported("jobs")


def test_a_killed_runs_last_number_is_not_its_result():
    for seed, (status, steps) in enumerate([(3, 6), (5, 2), (3, 6)]):
        about = "experiment_id: '1'\nlifecycle_stage: active\n"
        write("mlruns/1/meta.yaml", about)
        write(f"mlruns/1/{seed}/meta.yaml", f"{about}status: {status}\n")
        write(f"mlruns/1/{seed}/params/seed", str(seed))
        write(f"mlruns/1/{seed}/metrics/loss", "".join(f"{at} {6 - at} {at}\n" for at in range(steps)))
    cube = imported("mlruns")
    assert cube.status_measured.values[1].tolist() == [1, 1, 4, 2, 2, 2]
    (row,) = lampost_analysis.query(cube, reduce=["last:step", "mean:repeat"]).itertuples()
    assert (row.loss, row.loss_count) == (1, 2)


def test_records_that_differ_only_in_a_rate_and_how_far_a_crashed_run_got():
    write("runs.json", [{"lr": lr, "final": lr / 7, "loss": [lr, lr / 7]} for lr in (0.1, 0.25, 3e-4)])
    assert imported("runs.json").final.dims == ("lr",)
    runs = [f"r{at},finished,1,{at // 2},{at % 2},9,{at / 7}\n" for at in range(5)]
    write("runs.csv", "Name,State,Runtime,depth,seed,epoch,loss\n" + "".join(runs) + "r5,crashed,1,2,1,3,7\n")
    assert imported("runs.csv").loss.dims == ("depth", "repeat")


def test_steps_without_a_validation_are_not_listed_as_left_out():
    for width in (1, 2, 4):
        rows = (f"{at},{at},{loss(width, 0, at) if at % 2 and width < 4 else ''}\n" for at in range(12))
        write(f"logs/{width}/hparams.yaml", f"width: {width}\n")
        write(f"logs/{width}/metrics.csv", "step,train,val\n" + "".join(rows))
    for source in ("logs", imported("logs")):
        (found,) = lampost_analysis.fit_law(source, fit="val ~ E + B / (step + width)", bootstrap=0).groups
        assert {each.at["width"] for each in found.left_out} == {4}


def test_curves_that_wait_in_temporary_files_come_back_whole(monkeypatch):
    for module in ("data.logs.log", "importing.columns"):
        monkeypatch.setattr(f"lampost.{module}.LEAST_SPILLED", 1)
    monkeypatch.setattr("lampost.data.logs.log._BATCH", 3)
    for at, (width, seed) in enumerate([(8, 0), (8, 1), (16, 0), (16, 1)]):
        write(f"logs/{at}/hparams.yaml", f"width: {width}\nseed: {seed}\n")
        write(f"logs/{at}/metrics.csv", curve(width, seed))
        write(f"logs/{at}/test.csv", f"step,test\n5,{at + 0.5}\n")
    cube = imported("logs")
    assert_planted(cube, "loss")
    assert cube.test.values.ravel().tolist() == [0.5, 1.5, 2.5, 3.5]
    assert_planted(imported("logs", values="loss"), "loss")


@pytest.mark.parametrize(("fresh", "resumed"), [("", "resume: a.ckpt"), ("resume: false", "resume: true")])
def test_a_setting_that_resumes_a_run_does_not_split_it(fresh, resumed):
    for number, (settings, steps) in enumerate([(fresh, range(4)), (resumed, range(2, 6))]):
        write(f"logs/version_{number}/hparams.yaml", f"width: 8\n{settings}")
        write(f"logs/version_{number}/metrics.csv", curve(8, number, steps))
    assert imported("logs").loss.values.tolist() == [loss(8, step > 1, step) for step in range(6)]
    write("logs/version_1/metrics.csv", curve(8, 1))  # it is tuned from a checkpoint, and counts afresh
    assert imported("logs").loss.sizes == {"resume": 2, "step": 6}
