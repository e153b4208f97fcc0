"""What the tests of the pipeline share."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import xarray as xr
import yaml

import lampost
from lampost.execution.batches import Batch
from lampost.execution.calling import Runner
from lampost.execution.carrying_out import carry_out

ROOT = Path(__file__).resolve().parents[1]
LAMPOST = [sys.executable, "-m", "lampost"]
BOTH = "methods=[exact,monte_carlo]"

# Each call leaves a line in a file, so that tests can count calls across processes.
COUNTING_MODEL = """
import os, time
import lampost

class Toy(lampost.Model):
    parameters = [lampost.Parameter("a"), lampost.Parameter("n", kind="integer", low=1),
                  lampost.Parameter("c", default=1.0)]
    outputs = [lampost.Output("y"), lampost.Output("z")]
    methods = [lampost.Method("exact", vectorised=False), lampost.Method("monte_carlo", outputs=["y"], samples=50)]

    def invalid(self, cells, method):
        yield cells["a"] > 1000 * cells["n"], "a={a} is too large for n={n}."

    def exact(self, cell):
        with open(LOG, "a") as log:
            log.write(f"{cell['a']} {cell['n']} {cell['c']}\\n")
        time.sleep(DELAY)
        return {"y": cell["a"] * cell["n"] + cell["c"], "z": cell["a"] - cell["n"]}

    def monte_carlo(self, cell, samples, rng):
        draws = cell["a"] * cell["n"] + cell["c"] + rng.standard_normal(samples)
        return {"y_mc": draws.mean(), "y_mc_se": samples**-0.5}
"""


class Project:
    """A folder with a model file and a study, as a user would have."""

    def __init__(self, folder):
        self.folder, self.log, self.store = folder, folder / "calls.log", folder / "cube.zarr"
        self.study, self.model = folder / "study.yaml", folder / "toy.py"
        folder.mkdir(exist_ok=True)

    def write(self, source=COUNTING_MODEL, name="Toy", delay=0, **study):
        self.model.write_text(f"LOG = {str(self.log)!r}\nDELAY = {delay}\n" + textwrap.dedent(source))
        defaults = {
            "model": f"toy.py:{name}",
            "grid": {"a": [1, 2, 3], "n": [10, 20]},
            "store": str(self.store),
        }
        self.study.write_text(yaml.safe_dump(defaults | {"report": False} | study, sort_keys=False))
        return self

    def sweep(self, client, *overrides):
        return lampost.sweep(self.study, overrides, client=client).load()

    def calls(self):
        """The calls since this was last asked."""
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        self.log.unlink(missing_ok=True)
        return lines

    def has_calls(self, count):
        return self.log.exists() and len(self.log.read_text().splitlines()) >= count

    def run(self, *overrides):
        return command("run", self.study, *overrides, cwd=self.folder)

    def started(self, *overrides):
        return background(*LAMPOST, "run", self.study, *overrides, cwd=self.folder)


def gated(project):
    """The sweep cannot end before the returned file exists."""
    gate = project.folder / "gate"
    source = COUNTING_MODEL.replace(
        "time.sleep(DELAY)", f"time.sleep(0 if os.path.exists({str(gate)!r}) else 0.7)"
    )
    project.write(source, grid={"a": {"range": [1, 30, 1]}, "n": {"range": [1, 10, 1]}}, chunk_size=2)
    return gate


# Every call waits for the file `gate`, so that each worker shows itself.
SHARING_MODEL = """
import os, time

def toy(a):
    at_start = open("/proc/self/environ").read().split("\\0")
    threads = dict(entry.split("=", 1) for entry in at_start if "=" in entry)["OPENBLAS_NUM_THREADS"]
    with open(LOG, "a") as log:
        log.write(f"{os.getpid()} {os.environ['CUDA_VISIBLE_DEVICES']} {threads}\\n")
    while not os.path.exists("gate"):
        time.sleep(0.05)
    return a
"""


def shares_seen(project, workers):
    """The GPUs and threads of each worker. One is killed, and must come back with its share."""
    wait_for(lambda: project.has_calls(workers))
    first = [line.split() for line in project.calls()]
    time.sleep(1)  # a worker that dies before its nanny has seen it start takes its job with it
    os.kill(int(first[-1][0]), signal.SIGKILL)
    wait_for(lambda: project.has_calls(1))
    assert project.calls()[0].split()[1:] == first[-1][1:]
    (project.folder / "gate").touch()
    return {tuple(line[1:]) for line in first}


def put_on_path(monkeypatch, folder, **scripts):
    """Shell scripts that stand in for commands. `lampost` is on the path too."""
    folder.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{Path(sys.executable).parent}:{os.environ['PATH']}")


def command(*arguments, **options):
    return subprocess.run(
        [*LAMPOST, *map(str, arguments)], capture_output=True, text=True, timeout=500, **options
    )


@contextlib.contextmanager
def background(*arguments, **options):
    """A process in a group of its own, all of which ends with the block."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    with subprocess.Popen(list(map(str, arguments)), start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def array_files(store):
    """The bytes of every array's metadata and chunks."""
    paths = (path for path in Path(store).glob("[!_]*/**/*") if path.is_file())
    return {str(path.relative_to(store)): path.read_bytes() for path in paths}


def assert_same_cells(cube, expected):
    """Results to the last bit. An extension derives coordinates afresh, and another processor rounds otherwise."""
    derived = [name for name, each in cube.coords.items() if each.role == "derived" and each.dtype == float]
    xr.testing.assert_equal(cube.drop_vars(derived), expected.drop_vars(derived))
    for name in derived:
        np.testing.assert_allclose(cube[name], expected[name], rtol=1e-13)


def assert_right(cube, complete=True):
    """The toy model's closed form wherever a cell is done, and NaN everywhere else."""
    done = cube.status_exact == 1
    expected = (cube.a * cube.n + cube.c).broadcast_like(done).where(done).transpose(*done.dims)
    np.testing.assert_array_equal(cube.y, expected)
    assert not complete or not (cube.status_exact == 0).any()


def fill(job, method, index):
    return carry_out(Runner(job, Batch(method, [index]), str, None), 0)
