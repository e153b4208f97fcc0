"""Job scripts, the queues' commands, and a separately started scheduler."""

import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import (
    COUNTING_MODEL,
    ROOT,
    assert_right,
    background,
    free_port,
    is_listening,
    put_on_path,
    wait_for,
)

import lampost
from lampost.clusters.queue_commands import Listed, Queue
from lampost.clusters.queues import queue_cluster
from lampost.clusters.settings import check_cluster
from lampost.config.checking import load_study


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


@pytest.mark.parametrize("key", ["interface", "driver_interface"])
def test_an_interface_that_this_machine_lacks_is_named_before_anything_starts(project, monkeypatch, key):
    put_on_path(monkeypatch, project.folder / "bin", qsub="exit 1")
    with pytest.raises(lampost.InputError, match=r"absent0.*'lo'.*cluster\.driver_interface"):
        project.write().sweep(None, "cluster=pbs", f"cluster.{key}=absent0")
    assert not project.store.exists()


def script_of(project, *overrides):
    overrides = [*overrides, "cluster.driver_interface=lo", "cluster.tls=false"]
    with queue_cluster(check_cluster(load_study(project.write().study, overrides).cluster)) as cluster:
        return cluster.job_script()


@pytest.mark.parametrize("name", ["plan", "run"])
def test_a_call_that_no_job_could_finish_is_refused_at_the_start(project, cli, monkeypatch, name):
    put_on_path(monkeypatch, project.folder / "bin", sbatch="touch submitted")
    source = "import lampost\n@lampost.model(seconds=4000)\ndef toy(a):\n    return a"
    project.write(source, "toy", grid={"a": [1, 2, 4]})
    status, _, err = cli(name, project.study, "cluster=slurm")
    assert status == 2 and "66.7 min" in err and "cluster.walltime=01:00:00" in err
    assert not project.store.exists() and not (project.folder / "submitted").exists()
    assert cli("plan", project.study, "cluster=slurm", "cluster.walltime=02:00:00")[0] == 0


def test_the_nodes_and_this_machine_each_have_their_interface(project):
    script = script_of(project, "cluster=slurm", "cluster.interface=ib7")
    assert "--interface ib7" in script and "tcp://127.0.0.1:" in script


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("slurm", ["#SBATCH --cpus-per-task=6", "#SBATCH --gres=gpu:4"]),
        ("pbs", ["#PBS -l select=1:ncpus=6:mem=3815MB:ngpus=4"]),
        ("sge", ["#$ -S /bin/bash", "#$ -pe smp 6", "#$ -l gpu=0.6666"]),
        ("lsf", ["#BSUB -n 6", '#BSUB -gpu "num=4"']),
    ],
)
def test_a_job_asks_for_its_workers_threads_and_gpus_and_knows_its_end(project, monkeypatch, kind, lines):
    put_on_path(monkeypatch, project.folder / "bin", date="echo 1000", squeue="echo Unknown")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,5,3,1,0")
    monkeypatch.delenv("SLURM_JOB_END_TIME", raising=False)
    sizes = ["cluster.cores=2", "cluster.threads=3", "cluster.gpus=2"]
    *start, worker = script_of(project, f"cluster={kind}", *sizes).splitlines()
    assert set(lines) <= set(start) and "--nthreads 1 " in worker and "--nworkers 2 " in worker
    probe = f"""{sys.executable} -c 'import dask, os; get = os.environ.get; print(get("LAMPOST_JOB_ENDS"),
        get("OMP_NUM_THREADS"), get("CUDA_VISIBLE_DEVICES"), dask.config.get("distributed.admin.tick.interval"))'"""
    seen = subprocess.run(["bash", "-c", "\n".join([*start, probe])], capture_output=True, text=True)
    assert seen.stdout == "4600 3 7,5,3,1 1s\n", seen.stderr


def test_a_sites_own_way_to_ask_for_gpus_replaces_ours(project):
    script = script_of(project, "cluster=slurm", "cluster.gpus=1", "cluster.directives=['--gres=gpu:a100:1']")
    assert script.count("--gres") == 1 and "a100" in script


@pytest.mark.parametrize(
    ("kind", "setting", "asked"),
    [
        ("slurm", "directives=['--mem-per-cpu=8G']", ["#SBATCH --mem-per-cpu=8G"]),
        ("slurm", "directives=['--mem-per-gpu 8G']", ["#SBATCH --mem-per-gpu 8G"]),
        ("slurm", "directives=['--mem=8G']", ["#SBATCH --mem=8G"]),
        *((kind, "memory=null", []) for kind in ("slurm", "pbs", "sge", "lsf")),
    ],
)
def test_our_memory_request_and_limit_give_way_to_the_users(project, kind, setting, asked):
    *start, worker = script_of(project, f"cluster={kind}", f"cluster.{setting}").splitlines()
    assert [line for line in start if re.match(r"#\S+ (--mem|-M |.*:mem=)", line)] == asked
    assert "--memory-limit 0.0B " in worker


def test_memory_may_be_a_fraction_but_not_nothing():
    assert check_cluster({"memory": "0.5GB"})["memory"] == 5 * 10**8
    with pytest.raises(lampost.InputError, match=r"cluster\.memory"):
        check_cluster({"memory": "0.0GB"})


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A queue whose `sbatch` prints its script, and whose other commands are as given."""

    def make(kind="slurm", header="", **commands):
        put_on_path(monkeypatch, tmp_path / "bin", **commands)
        job = partial(SimpleNamespace, submit_command="cat", cancel_command="scancel")
        return Queue(kind, lambda name: job(job_script=lambda: f"{header}\n{name}"), tmp_path)

    return make


def test_each_job_is_listed_and_cancelled_on_the_cluster_that_took_it(site, tmp_path):
    queue = site(
        squeue='case "$*" in *=east*) echo "7|R|None";; *=west*) echo "7|CA|None";; *) echo "9|R|None";; esac',
        scancel=f'echo "$@" >> "{tmp_path}/cancelled"',
    )
    east, west = queue.submit("Submitted batch job 7 on cluster east"), queue.submit("7;west")
    assert queue.listed() == {east: Listed(False), west: Listed(True)}
    assert queue.cancel([east, west])
    assert (tmp_path / "cancelled").read_text() == "--clusters=east 7\n--clusters=west 7\n"


@pytest.mark.parametrize("directive", ["--clusters=east,west", "-M west"])
def test_an_unanswered_job_is_looked_for_where_it_was_sent(site, monkeypatch, directive):
    queue = site(header=f"#SBATCH {directive}", squeue='[[ "$*" != *=west* ]] || echo "7|$SCRIPT"')
    monkeypatch.setenv("SCRIPT", f"/tmp/{queue._script_prefix}lampost0-x.sh")
    assert queue.own_jobs() == {"lampost0": "7 on cluster west"}


def test_reasons_that_waiting_does_not_cure_are_told_from_those_that_it_does(site):
    lasting = [
        "QOSMinGRES",
        "QOSMinCpuNotSatisfied",
        "MaxMemPerLimit",
        "AssocGrpBillingMinutes",
        "JobHoldMaxRequeue",
    ]
    passing = ["Priority", "BeginTime", "AssocGrpCPURunMinutesLimit", "QOSGrpGRES", "QOSMaxJobsPerUserLimit"]
    failed = ["launch failed requeued held", "launch_failed_requeued_held"]
    expected = {
        each: Listed(each in failed, each * (each not in passing)) for each in lasting + passing + failed
    }
    queue = site(squeue="\n".join(f"echo '{number}|PD|{each}'" for number, each in enumerate(expected)))
    queue.submit("1")
    assert list(queue.listed().values()) == list(expected.values())


def test_a_job_that_was_requeued_too_often_is_named_in_its_own_state(site):
    queue = site(squeue="echo '1|RH|JobHoldMaxRequeue'; echo '2|CA|JobHeldUser'")
    queue.submit("1")
    assert queue.listed() == {"1": Listed(False, "JobHoldMaxRequeue"), "2": Listed(True)}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (
            "echo 'long: No such queue. Job not submitted.' >&2; exit 255",
            "refused the job: long: No such queue",
        ),
        ("echo 'You have 77 hours left'", "no job number"),
    ],
)
def test_what_lsf_says_is_passed_on(project, monkeypatch, answer, message):
    put_on_path(monkeypatch, project.folder / "bin", bsub=f"cat >> submitted; {answer}")
    with pytest.raises(lampost.SweepError, match=message):
        project.write().sweep(None, "cluster=lsf", "cluster.interface=lo")
    assert (project.folder / "submitted").read_text().count("#BSUB -J") == 1


@pytest.mark.parametrize(
    "answer",
    [
        "Quota: 90% of 12 TB\nSubmitted batch job 81",
        "81.head8.example",
        'Your job 81 ("lampost") has been submitted',
        "Job <81> is submitted to queue <long4>.",
    ],
)
def test_each_queues_job_number_is_read(tmp_path, answer):
    job = SimpleNamespace(submit_command="cat", job_script=lambda: answer)
    assert Queue("slurm", lambda name: job, tmp_path).submit("lampost0") == "81"


@pytest.mark.parametrize("name", ["lampost-{}.err", "lampost3-{}.out", "lampost.o{}", "{}.head8.example.ER"])
def test_a_dead_job_is_explained_by_its_own_log_alone(tmp_path, name):
    queue = Queue("slurm", None, tmp_path / "logs")
    assert queue.last_words("8") is None
    (queue.logs / ".keys-ku1m8h80").mkdir(parents=True)
    for stranger in ("notes 8.txt", name.format(18)):
        (queue.logs / stranger).write_text("not this job's")
    assert queue.last_words("8") is None
    (queue.logs / "unreadable-8.err").symlink_to("nowhere")
    (queue.logs / name.format(8)).write_text("no Python here")
    assert queue.last_words("8") == ["no Python here"]


@pytest.mark.slow
def test_a_separate_scheduler_with_workers_that_cannot_see_the_model(project, tmp_path, monkeypatch):
    put_on_path(monkeypatch, tmp_path / "bin")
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
