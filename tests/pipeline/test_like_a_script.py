"""A user's function sees what a script would, wherever it is called."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from distributed import Client
from helpers import LAMPOST, background, command, put_on_path, wait_for

import lampost

SCRIPT_LIKE = """
import argparse, signal, subprocess

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, default=0.5)
AT_IMPORT = parser.parse_args().rate

def f(a: int):
    signal.signal(signal.SIGUSR2, lambda *_: None)
    quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    left_running = subprocess.Popen(["sleep", "600"], start_new_session=a == 1, **quiet)
    open(LOG, "a").write(f"{left_running.pid}\\n")
    return a * (AT_IMPORT + parser.parse_args().rate)
"""
SAVES = """
import os, signal, subprocess, sys, time

def f(a: int):
    signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), open("saved", "w"), os._exit(0)))
    open(LOG, "a").write(f"{os.getpid()}\\n{subprocess.Popen(['sleep', '600'], start_new_session=True).pid}\\n")
    time.sleep(600)
"""


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_all_end(pids):
    assert pids
    wait_for(lambda: not any(map(is_running, pids)), 30)


@pytest.mark.slow
def test_run_eval_and_debug_give_the_main_thread_and_no_arguments_and_leave_no_process(project):
    result = project.write(SCRIPT_LIKE, "f", grid={"a": [1, 2]}).run("cluster.workers=1")
    assert result.returncode == 0, result.stdout + result.stderr
    assert lampost.open_cube(project.store).f.values.tolist() == [1, 2]
    assert json.loads(command("eval", "toy.py:f", "a=3", "--format", "json").stdout)["f"] == 3
    assert "f = 2" in command("debug", project.store, "a=2").stdout
    pids = project.calls()
    assert len(pids) == 4
    assert_all_end(pids)


def test_on_a_workers_thread_a_call_that_needs_the_main_one_moves_to_a_child(project, client, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py", "--rate=2"])
    assert project.write(SCRIPT_LIKE, "f", grid={"a": 1}).sweep(client).f == 4
    assert_all_end(project.calls())


@pytest.mark.slow
def test_on_a_users_own_workers_it_has_the_main_thread_and_the_scripts_arguments(project, monkeypatch):
    source = SCRIPT_LIKE.replace(
        "signal.signal(signal.SIGUSR2, lambda *_: None)",
        "import threading; assert threading.current_thread() is threading.main_thread()",
    )
    with Client(
        n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", set_as_default=False
    ) as client:
        monkeypatch.setattr(sys, "argv", ["script.py", "--rate=2"])
        assert project.write(source, "f", grid={"a": 1}).sweep(client).f == 4
        assert_all_end(project.calls())


@pytest.mark.slow
def test_when_a_run_is_killed_a_call_may_save_and_its_processes_end(project):
    project.write(SAVES, "f", grid={"a": 1})
    with background(*LAMPOST, "run", project.study) as run:
        wait_for(lambda: project.has_calls(2))
        os.killpg(run.pid, signal.SIGKILL)
    assert_all_end(project.calls())
    assert (project.folder / "saved").exists()


@pytest.mark.slow
def test_a_call_that_takes_more_than_the_workers_memory_fails_alone(project):
    source = "import time\ndef f(a: int):\n    held = b'x' * (a * 10**6)\n    time.sleep(60 * (a > 1))\n    return a"
    result = project.write(source, "f", grid={"a": [1, 400]}).run("cluster.workers=1", "cluster.memory=300MB")
    assert "1 done, 1 failed" in result.stdout and "more than cluster.memory" in result.stdout


@pytest.mark.slow
def test_a_model_that_a_worker_cannot_load_is_named(project):
    source = "import sys\nif sys.flags.safe_path:\n    import absent\ndef f(a): return a"
    result = project.write(source, "f", grid={"a": 1}).run()
    assert result.returncode == 1 and "No module named 'absent'" in result.stderr, result.stderr


@pytest.mark.slow
def test_a_signal_that_ends_a_users_script_cancels_its_jobs(project, monkeypatch):
    put_on_path(
        monkeypatch,
        project.folder / "bin",
        sbatch="touch submitted; echo Submitted batch job 7",
        squeue="true",
        scancel='echo "$@" > cancelled',
    )
    overrides = ["cluster=slurm", "cluster.workers=1", "cluster.interface=lo"]
    script = f"import lampost; lampost.sweep({str(project.write().study)!r}, {overrides})"
    with background(sys.executable, "-c", script, stderr=subprocess.STDOUT) as run:
        wait_for((project.folder / "submitted").exists)
        run.send_signal(signal.SIGUSR2)  # as LSF does at a job's limit
        output = run.communicate(timeout=120)[0]
    assert run.returncode == -signal.SIGUSR2 and "Traceback" not in output, output
    assert "7" in (project.folder / "cancelled").read_text().split()
    assert not list(project.folder.glob("lampost-logs/.keys-*"))
