"""Scripts that know nothing of lampost, as models."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, command, put_on_path, wait_for

import lampost
from lampost.plugins.command_log import curves_along, read_log
from lampost_analysis.laws.suggesting.next_study import write_study
from lampost_analysis.reporting.provenance import Provenance

ARGPARSE = """
import argparse, csv, os, sys
from rates import RATE
parser = argparse.ArgumentParser()
for name in ("width", "epochs", "seed"):
    parser.add_argument(f"--{name}", type=int, default=2)
parser.add_argument("--out")
args = parser.parse_args()
open(LOG, "a").write(f"{args.width} {args.epochs} {args.seed}\\n")
print("training at width", args.width)
assert args.width != 13, "unlucky"
with open(f"{args.out}/metrics.csv", "w") as file:
    rows = csv.writer(file)
    rows.writerow(["epoch", "width", "train/loss", "accuracy", "seed_used"])
    for epoch in range(1, args.epochs + 1):
        loss = "nan" if args.width == 99 and epoch > 1 else RATE / (args.width * epoch)
        rows.writerow([epoch, args.width, loss, 0.5 if epoch % 2 == 0 else "", args.seed])
"""
WORDS = ["python", "toy.py", "--width={width}", "--epochs", "{epochs}", "--seed={seed}", "--out={workdir}"]
SHELL = """#!/bin/sh
printf '%s\\n' "$@" > words
echo "{\\"count\\": $#}" > result.json
"""


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    put_on_path(monkeypatch, tmp_path / "bin")


@pytest.fixture
def script(project):
    Path("rates.py").write_text("RATE = 1")
    model = {"command": WORDS, "results": "metrics.csv"}
    return project.write(ARGPARSE, model=model, grid={"width": [1, 4], "epochs": 2})


def test_outputs_and_steps_are_learned_and_no_finished_command_runs_again(script, client, cli):
    cube = script.sweep(client, "repeats=2")
    assert set(cube) == {"train_loss", "accuracy", "seed_used", "status_exact"}
    assert (cube.train_loss == 1 / (cube.width * cube.epoch)).all() and cube.epoch.values.tolist() == [1, 2]
    assert cube.accuracy.sel(epoch=1).isnull().all() and (cube.status_exact == 1).all()
    assert sorted(int(call.split()[2]) for call in script.calls()) == np.unique(cube.seed_used).tolist()
    assert cli("clean", script.store)[0] == 0
    longer = script.sweep(client, "repeats=2", "grid.epochs=[3]", "grid.width=[4]")
    assert [call.split()[:2] for call in script.calls()] == [["4", "3"]] * 2
    assert longer.train_loss.sel(epochs=3, width=4).values.tolist() == [[1 / 4, 1 / 8, 1 / 12]] * 2
    assert (longer.train_loss.sel(epochs=2, epoch=[1, 2]) == cube.train_loss).all()
    script.sweep(client, "repeats=2")
    assert not script.calls()
    assert "all agree" in cli("verify", script.store)[1] and script.calls()


def test_longer_logs_and_real_labels_extend_a_cube_whose_workdirs_are_gone(script, client, cli):
    Path("toy.py").write_text(
        Path("toy.py").read_text().replace("type=int", "type=eval") + "print('.' * 9000)"
    )
    script.sweep(client, "grid.width=[1]")
    assert "training at width 1" in cli("status", script.store, "width=1")[1]
    shutil.rmtree("cube-work")
    cube = script.sweep(client, "grid.width=[0.5,1]", "grid.epochs=[2,3]")
    np.testing.assert_array_equal(cube.train_loss.sel(width=1), [[1, 1 / 2, np.nan], [1, 1 / 2, 1 / 3]])
    assert cube.train_loss.sel(width=0.5, epochs=3, epoch=3) == 2 / 3


def test_a_log_of_one_row_is_still_a_curve(script, client):
    cube = script.sweep(client, "grid.epochs=[1,2]", "grid.width=4")
    np.testing.assert_array_equal(cube.train_loss, [[1 / 4, np.nan], [1 / 4, 1 / 8]])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.csv", "step,loss,note,test\n1,0.5,a,\n2,diverged,b,3\n"),
        ("log.tsv", "\ufeffstep\tloss\ttest\r\n1\t9\t\r\n1\t0.5\t\r\n2\tnan\t3\r\n"),
        ("log.jsonl", '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": NaN}\n{"step": 2, "test": 3}\n'),
    ],
)
def test_a_blank_is_not_measured_and_a_word_is_no_number(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    curves = curves_along("step", json.loads(json.dumps(read_log(tmp_path / name))))
    np.testing.assert_equal(curves, {"step": {1: 1, 2: 2}, "loss": {1: 0.5, 2: np.nan}, "test": {2: 3}})


@pytest.mark.parametrize(
    "pattern", ["lightning_csv/*/version_0", "trainer/run8", "mlflow_files/mlruns/[0-9]*/*/"]
)
def test_the_logs_of_real_libraries_give_curves(pattern):
    log = read_log(min((ROOT / "tests/pipeline/importing/logs").glob(pattern)))
    assert max(len(curve) for name, curve in curves_along(log["step"], log).items() if "loss" in name) > 1


def test_a_failure_and_a_divergence_are_each_named_after_one_try(script, client, cli):
    with pytest.warns(RuntimeWarning, match="exited with status 1"):
        cube = script.sweep(client, "grid.width=[1,13,99]", "grid.seed=7")
    assert sorted(script.calls()) == ["1 2 7", "13 2 7", "99 2 7"]
    assert cube.train_loss.sel(width=99, epoch=1) == 1 / 99
    found = json.loads(cli("status", script.store, "--format", "json")[1])["methods"]["exact"]
    failed = next(each for each in found["examples"] if each["status"] == "failed")
    assert found["diverged"] and failed["output"].startswith("training at width 13") and failed["debug"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.command=[pyton, '{width}{epochs}']", "the program 'pyton' cannot be run: No such file"),
        (
            "model.results=log.csv",
            "left no log.csv in its workdir, which holds metrics.csv",
        ),
    ],
)
def test_a_command_that_gives_nothing_says_why(script, client, override, message):
    with pytest.warns(RuntimeWarning, match=message):
        script.sweep(client, override)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.command='python toy.py'", "list of words"),
        ("model.command=[python, {width: null}]", "quotes around"),
        ("model.results=/tmp/log.csv", "in its workdir"),
        ("model.result=x", "Did you mean 'results'"),
        ("model.files=[absent]", "no 'absent'"),
        ("laws={fall: {fit: loss ~ A / width, expcet: {A: 1}}}", "Did you mean 'expect'"),
        ("grid.depth=[1]", "unknown parameter of toy: 'depth'"),
        ("~grid.width", "needs a value for width"),
    ],
)
def test_a_bad_study_is_refused_before_anything_runs(script, cli, override, message):
    status, _, err = cli("run", script.study, override)
    assert status == 2 and message in err and not script.store.exists()


def test_a_call_that_could_not_start_keeps_its_reason_when_the_cube_grows(script, client, monkeypatch):
    def start_or_fail(words, **options):
        if "--width=4" in words:
            raise MemoryError("no room")
        return start(words, **options)

    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", start_or_fail)
    with pytest.warns(RuntimeWarning, match="width=4.*MemoryError: no room"):
        assert script.sweep(client).status_exact.sel(width=1).all()


def test_a_label_is_one_word_that_no_shell_sees(project, client):
    Path("run.sh").write_text(SHELL)
    Path("run.sh").chmod(0o755)
    labels = ["a b", "$(touch ran); `touch ran`", "{workdir}", "'\"*", "1.10", "true"]
    model = {"command": ["./run.sh", "{text}", '{"size": {size}}'], "results": "result.json"}
    cube = project.write(model=model, grid={"text": labels, "size": 1e5}).sweep(client)
    assert (cube["count"] == 2).all() and cube["count"].dims == ("text",)
    seen = {path.read_text() for path in project.folder.rglob("words")}
    assert seen == {f'{label}\n{{"size": 100000}}\n' for label in labels} and not list(
        project.folder.rglob("ran")
    )


@pytest.mark.slow
@pytest.mark.parametrize("file", ["toy.py", "rates.py", "data4.txt"])
def test_an_edit_of_a_file_that_the_command_uses_is_noticed(script, client, file):
    Path("data4.txt").write_text("RATE = 1")
    script.sweep(client, files := "model.files=['data{width}.txt']")
    Path(file).write_text(Path(file).read_text().replace("RATE = 1", "RATE = 2").replace("RATE /", "2 /"))
    Path(file).write_text(
        Path(file).read_text() + "\n"
    )  # Python's bytecode misses an edit of one size in one second
    with pytest.raises(lampost.InputError, match="does not match"):
        script.sweep(client, files)
    cube = script.sweep(client, files, "overwrite=true")
    assert len(script.calls()) == 4 and cube.train_loss.max() == (1 if file == "data4.txt" else 2)


INDIRECT = """
import importlib, json, os, sys, pluggy
sys.path.insert(0, "lib")
k = importlib.import_module("late").K * int(open("data/k.txt").read()) * int(open("../far.yaml").read())
json.dump({"k": k}, open(sys.argv[2] + "/result.json", "w"))
open("mine.log", "a").write(open("data/k.txt").read())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "file"),
    [
        (["sh", "run.sh"], "toy.py"),
        (["env", "PYTHONPATH=.", "python", "toy.py"], "lib/late.py"),
        (["python", "-m", "toy"], "data/k.txt"),
        (["python", "toy.py"], "../far.yaml"),
    ],
)
def test_what_a_script_really_loads_and_reads_counts_as_its_code(project, client, monkeypatch, start, file):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    model = {"command": [*start, "{x}", "{workdir}"], "results": "result.json"}
    project.write(INDIRECT, model=model, grid={"x": [1]})
    files = {"run.sh": 'python toy.py "$@"', "lib/late.py": "K = 1", "data/k.txt": "1", "../far.yaml": "1"}
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    assert "pluggy" in json.loads(project.sweep(client).attrs["versions"])
    Path("data/unused.yaml").touch()
    assert project.sweep(client, "grid.x=[2]").k.values.tolist() == [1, 1]
    edited = (
        Path(file).read_text().replace("k = ", "k = 7 * ") if file == "toy.py" else files[file][:-1] + "7"
    )
    Path(file).write_text(edited)
    with pytest.raises(lampost.InputError, match=Path(file).name):
        project.sweep(client, "grid.x=[3]")
    assert project.sweep(client, "overwrite=true").k.sel(x=1) == 7


@pytest.mark.slow
def test_a_reports_recipe_has_the_command_only_with_the_source(script, client):
    cube = script.sweep(client)
    assert "--width" not in Provenance.of(cube, "").studies[0]
    script.study.write_text(Provenance.of(cube, "", with_source=True).studies[0])
    assert script.sweep(client, "store=again.zarr").equals(cube)


@pytest.mark.slow
def test_the_study_that_suggest_writes_has_the_command_and_its_workdirs(script, client):
    cube = script.sweep(client, "workdirs=far", "grid.width=[1,2]")
    script.calls()
    with pytest.raises(lampost.InputError, match="--out must lie in"):
        write_study(cube, pd.DataFrame({"width": [8]}), Path("other/next.yaml"))
    write_study(cube, pd.DataFrame({"width": [8]}), Path("next.yaml"))
    assert lampost.sweep("next.yaml", client=client).train_loss.sel(width=8, epoch=2).max().values == 1 / 16
    assert len(script.calls()) == 1 and not Path("cube-work").exists()


@pytest.mark.slow
def test_a_cube_from_someone_else_never_runs_its_command(script, client, cli, tmp_path):
    script.sweep(client)
    script.calls()
    shutil.rmtree(tmp_path / "cache")  # the cube, the study and the script have come from them
    for words in (["verify"], ["debug", "width=1"]):
        status, out, err = cli(words[0], script.store, *words[1:])
        assert status != 0 and "never takes one from a cube" in out + err
    script.sweep(client)
    assert not script.calls()
    assert "train_loss = [1.  0.5]" in cli("debug", script.store, "width=1")[1]


HYDRA = """
import json, hydra

@hydra.main(config_path="conf", config_name="config", version_base="1.3")
def main(config):
    with open(hydra.core.hydra_config.HydraConfig.get().runtime.output_dir + "/log.jsonl", "w") as file:
        for step in (10, 20):
            print(json.dumps({"step": step, "loss": config.net.scale * config.lr / step}), file=file)

main()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="hydra.main does not run there")
def test_a_hydra_script_runs_unchanged_and_its_configs_count_as_its_code(project, client):
    Path("conf/net").mkdir(parents=True)
    Path("conf/config.yaml").write_text("defaults: [_self_, {net: small}]\nlr: 1")
    Path("conf/net/small.yaml").write_text("scale: 40")
    model = {"command": ["python", "toy.py", "lr={lr}", "hydra.run.dir='{workdir}'"], "results": "log.jsonl"}
    cube = project.write(HYDRA, model=model, grid={"lr": [0.5, 2]}).sweep(client)
    assert cube.loss.values.tolist() == [[2, 1], [8, 4]]
    Path("conf/net/small.yaml").write_text("scale: 41")
    with pytest.raises(lampost.InputError, match=r"conf/net/small\.yaml"):
        project.sweep(client)


# As many scripts do, it answers SIGTERM by saving and exiting with 0.
RESUMING = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
start = len(open("log.csv").readlines()) if os.path.exists("log.csv") else 0
for step in range(start, 16):
    with open("log.csv", "a") as file:
        print(f"{step},{1 / step}" if step else "step,loss", file=file)
    open(LOG, "a").write(f"{os.getpgrp()}\\n")
    time.sleep(0.2 * (not start or step < 10))
"""


@pytest.mark.slow
def test_a_script_that_is_told_to_end_is_not_taken_for_finished(project):
    project.write(
        RESUMING, model={"command": ["python", "toy.py", "{a}"], "results": "log.csv"}, grid={"a": 1}
    )
    assert "timeout" in project.run("timeout=0.7").stdout
    project.calls()
    with project.started() as run:
        wait_for(lambda: project.has_calls(1))
        os.killpg(int(project.calls()[0]), signal.SIGTERM)
        assert run.wait(300) == 0
    cube = lampost.open_cube(project.store, call_seconds=True)
    assert cube.loss.values.tolist() == [1 / step for step in range(1, 16)] and cube.call_seconds > 1.8


@pytest.mark.slow
def test_the_last_lines_of_a_command_that_timed_out_outlast_the_new_layout(project):
    text = "echo working on $1; [ $1 = 2 ] && sleep 600; echo '{\"loss\": 1}' > out.json"
    model = {"command": ["sh", "-c", text, "sh", "{a}"], "results": "out.json"}
    run = project.write(model=model, grid={"a": [1, 2]}, timeout=5).run()
    assert "failed:\n    working on 2" in run.stdout, run.stdout


@pytest.mark.slow
def test_run_shows_a_failures_last_lines_and_debug_opens_where_it_raised(script):
    run = script.run("grid.width=[1,2,4,13]", "report=true", "laws={fall: {fit: train_loss ~ A * epoch**b}}")
    assert run.returncode == 1 and "\n    AssertionError: unlucky" in run.stdout, run.stderr
    page = Path("cube-report/index.html").read_text()
    assert "fall" in page and "unlucky" not in page
    result = command("debug", script.store, "width=13", input="p args.width + 1000\nq\n")
    assert result.returncode == 1 and "(Pdb) 1013" in result.stdout
