"""Batch queues, a separately started scheduler, and S3."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import xarray as xr
from helpers import (
    COUNTING_MODEL,
    ROOT,
    assert_right,
    background,
    command,
    free_port,
    is_listening,
    wait_for,
)

import lampost
from lampost.config.checking import load_study
from lampost.cube.s3 import S3Storage
from lampost.execution.clusters.queues import queue_cluster
from lampost.execution.clusters.settings import check_cluster

MANY = {"a": {"range": [1, 30, 1]}, "n": {"range": [1, 10, 1]}}
SECRET = "not-a-real-secret-1234"
needs_slurm = pytest.mark.skipif(not os.environ.get("LAMPOST_TEST_SLURM"), reason="run under .ci/with-slurm")


@pytest.fixture(autouse=True)
def lampost_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("slurm", ["#SBATCH -p long", "#SBATCH -A lab", "#SBATCH -t 26:30:00", "#SBATCH --cpus-per-task=2"]),
        ("pbs", ["#PBS -q long", "#PBS -A lab", "#PBS -l walltime=26:30:00", "#PBS -x y"]),
        ("sge", ["#$ -q long", "#$ -P lab", "#$ -l h_rt=26:30:00", "#$ -x y"]),
        ("lsf", ["#BSUB -q long", '#BSUB -P "lab"', "#BSUB -W 26:30", "#BSUB -n 2"]),
    ],
)
def test_job_scripts(project, kind, lines):
    settings = [
        "queue=long",
        "account=lab",
        "walltime=1-02:30:00",
        "cores=2",
        "interface=lo",
        "modules=[gcc/12]",
    ]
    overrides = [f"cluster={kind}", "cluster.directives=[-x y]", *(f"cluster.{each}" for each in settings)]
    with queue_cluster(check_cluster(load_study(project.write().study, overrides).cluster)) as cluster:
        script = cluster.job_script().splitlines()
        worker = shlex.split(script[-1])
        key = Path(worker[worker.index("--tls-key") + 1])
        assert key.stat().st_mode & 0o077 == 0 and worker[3].startswith("tls://127.0.0.1")
    assert {*lines, "module load gcc/12"} <= set(script) and not key.exists()
    assert any(f'"{project.folder}/lampost-logs/' in line for line in script)


@pytest.mark.parametrize(
    "override",
    [
        "queue=a\ntouch ran",
        "account=$(touch ran)",
        "modules=[a;touch ran]",
        'directives=["-x\\nid"]',
        "walltime=90",
    ],
)
def test_text_cannot_become_a_command_in_a_job_script(project, cli, override):
    status, _, err = cli("plan", project.write().study, "cluster=slurm", f"cluster.{override}")
    assert status == 2 and f"cluster.{override.partition('=')[0]}" in err


def test_a_missing_extra_gives_its_install_command(project, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    status, _, err = cli("run", project.write().study, "cluster=pbs")
    assert status == 2 and "pip install '.[hpc]'" in err and not project.store.exists()


def test_a_log_folder_that_cannot_be_made_is_named(project):
    overrides = ["cluster=slurm", "cluster.interface=lo", "cluster.logs=study.yaml/logs"]
    settings = check_cluster(load_study(project.write().study, overrides).cluster)
    with pytest.raises(lampost.InputError, match=r"cluster\.logs: cannot write"), queue_cluster(settings):
        pass


def jobs(*options):
    """The jobs submitted from this test's folder: other tests share the queue."""
    listing = subprocess.run(["squeue", "-h", "-o", "%i %Z", *options], capture_output=True, text=True).stdout
    return [line.split()[0] for line in listing.splitlines() if line.endswith(os.getcwd())]


def gated(project):
    """The sweep cannot end before the returned file exists."""
    gate = project.folder / "gate"
    source = COUNTING_MODEL.replace(
        "time.sleep(DELAY)", f"time.sleep(0 if os.path.exists({str(gate)!r}) else 0.7)"
    )
    project.write(source, grid=MANY, chunk_size=2)
    return gate


@pytest.mark.slow
@needs_slurm
def test_a_slurm_sweep_replaces_a_cancelled_job_and_finishes(project):
    gate = gated(project)
    with project.started("cluster=slurm", "cluster.workers=2", "cluster.interface=lo") as run:
        wait_for(lambda: project.has_calls(10) and len(jobs("-t", "R")) == 2)
        first = jobs()
        subprocess.run(["scancel", first[0]], check=True)
        wait_for(lambda: set(jobs()) - set(first))
        gate.touch()
        output = run.communicate(timeout=300)[0]
    assert run.returncode == 0 and "Traceback" not in output, output
    assert_right(lampost.open_cube(project.store).load())
    assert "tls://" in "".join(path.read_text() for path in project.folder.glob("lampost-logs/*.err"))
    wait_for(lambda: not jobs())
    refused = project.run("cluster=slurm", "cluster.interface=lo", "cluster.queue=absent", "grid.a=[0]")
    assert refused.returncode == 1 and "invalid partition" in refused.stderr.lower()
    assert "Traceback" not in refused.stderr


@pytest.mark.slow
@needs_slurm
def test_jobs_that_die_before_their_workers_connect_stop_the_run(project, monkeypatch):
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__JOB_SCRIPT_PROLOGUE", "['echo no Python here', 'exit 3']")
    result = project.write().run("cluster=slurm", "cluster.interface=lo", "cluster.workers=1")
    assert result.returncode == 1 and "3 jobs ended" in result.stderr and "no Python here" in result.stderr


@pytest.mark.slow
@needs_slurm
def test_the_driver_script_carries_on_after_its_walltime(project):
    gate = gated(project)
    submit = ["sbatch", "--parsable", ROOT / "workflows/slurm_driver.sh", project.study, "cluster.workers=1"]
    job = subprocess.run(submit, capture_output=True, text=True, check=True).stdout.strip()
    wait_for(lambda: project.has_calls(4))
    subprocess.run(
        ["scancel", "--batch", "--signal=USR1", job], check=True
    )  # as Slurm does before the walltime
    log = project.folder / f"slurm-{job}.out"
    wait_for(lambda: "Interrupted" in log.read_text())
    gate.touch()
    wait_for(lambda: "300 done" in log.read_text())
    assert_right(lampost.open_cube(project.store).load())
    assert len(project.calls()) <= 302


@pytest.mark.slow
def test_a_separate_scheduler_with_workers_that_cannot_see_the_model(project, tmp_path):
    (project.folder / "my_helper.py").write_text("def product(a, n): return a * n")
    source = COUNTING_MODEL.replace(
        'return {"y": cell["a"] * cell["n"]',
        'import my_helper\n        return {"y": my_helper.product(cell["a"], cell["n"])',
    )
    project.write(source)
    port, quiet = free_port(), {"cwd": tmp_path, "stdout": subprocess.DEVNULL}
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    with background("dask", "scheduler", "--port", port, *local, **quiet):
        wait_for(lambda: is_listening(port))
        with background(ROOT / "workflows/existing_scheduler.sh", address, project.study) as run:
            wait_for(lambda: (project.store / "zarr.json").exists())
            for name in ("toy.py", "my_helper.py"):
                (project.folder / name).unlink()
            with background("dask", "worker", address, "--nthreads", 2, *local, **quiet):
                output = run.communicate(timeout=300)[0]
    assert run.returncode == 0, output
    assert_right(lampost.open_cube(project.store).load())
    result = project.write().run(
        "cluster=address", f"cluster.address={address}", "cluster.timeout=1", "store=x.zarr"
    )
    assert result.returncode == 1 and "no Dask scheduler answers" in result.stderr


@pytest.fixture
def bucket(monkeypatch):
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    environment = {
        "ENDPOINT_URL": endpoint,
        "ALLOW_HTTP": "true",
        "REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in (environment | {"ACCESS_KEY_ID": f"id-{SECRET}", "SECRET_ACCESS_KEY": SECRET}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with background("moto_server", "-H", "127.0.0.1", "-p", port, stdout=subprocess.DEVNULL):
        wait_for(lambda: is_listening(port))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(f"{endpoint}/cubes", method="PUT")).close()
        yield "s3://cubes"


@pytest.mark.slow
def test_every_command_works_on_s3_through_a_kill(project, bucket, client):
    url, gate = f"{bucket}/my sweeps/toy.zarr", gated(project)
    overrides = [f"store={url}", "grid.a={range:[1,8,1]}"]
    with project.started(*overrides) as run:
        wait_for(lambda: project.has_calls(10))
        second = project.run(*overrides)
        run.send_signal(signal.SIGKILL)
    assert second.returncode == 2 and "another run" in second.stderr
    gate.touch()
    resumed = subprocess.run(
        [ROOT / "workflows/s3.sh", url, project.study, "report=true", overrides[1]],
        capture_output=True,
        text=True,
    )
    results = [
        resumed,
        *(command(name, url) for name in ("status", "query")),
        command("plan", project.study, *overrides),
    ]
    assert [result.returncode for result in results] == [0] * 4, resumed.stderr
    assert_right(cube := project.sweep(client, *overrides, "grid.n=[15]"))
    storage = S3Storage(url)
    from zarr.storage import ObjectStore

    xr.testing.assert_equal(xr.open_zarr(ObjectStore(storage._store, read_only=True)).load(), cube)
    written = [storage.get(key) for key, _ in storage.sizes()]
    written += [path.read_bytes() for path in project.folder.rglob("*") if path.is_file()]
    assert list(project.folder.rglob("index.html")) and not any(SECRET.encode() in each for each in written)
    assert not any(SECRET in result.stdout + result.stderr for result in results)
    key = next(key for key, _ in storage.sizes("y") if not key.endswith("zarr.json"))
    storage.put(key, b"noise")
    assert key in command("verify", url, "--cells", 0).stdout
    xr.testing.assert_equal(project.sweep(client, *overrides), cube)
    absent = project.run("store=s3://absent/x.zarr")
    assert absent.returncode == 2 and "does not exist" in absent.stderr


@pytest.mark.slow
def test_the_lease_of_a_writer_that_died_elsewhere_runs_out(bucket, monkeypatch):
    monkeypatch.setattr("lampost.cube.s3.LEASE_SECONDS", 1)
    storage = S3Storage(f"{bucket}/x")
    storage.put("lock", b"process 1 on another-host\nelsewhere\n0")
    with contextlib.ExitStack() as stack:
        stack.callback(storage.lock("lock"))
        assert str(os.getpid()).encode() in storage.get("lock")
    assert storage.get("lock") is None


def test_credentials_in_a_url_are_refused_and_not_echoed(project, cli):
    status, _, err = cli("run", project.write().study, f"store=s3://key:{SECRET}@cubes/x")
    assert status == 2 and SECRET not in err
