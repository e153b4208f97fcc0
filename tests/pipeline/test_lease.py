"""One writer to a folder, with no help from file locks."""

import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import background

from lampost import InputError
from lampost.cube import lease
from lampost.cube.storage import LocalStorage

KEY = "private/lock"
HOLDER = f"""
import sys, time
from lampost.cube import lease, storage
lease.RENEWAL_SECONDS = 0.05
if sys.argv[2] == "elsewhere":
    lease._process_space = lambda: "another node"
storage.LocalStorage(sys.argv[1]).lock({KEY!r})
print("held", flush=True)
time.sleep(600)
"""


@pytest.fixture
def storage(tmp_path):
    return LocalStorage(str(tmp_path / "cube\nété"))


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(lease, "_GLANCE_SECONDS", None)  # a wait would raise


def test_a_holder_on_this_machine_holds_while_stopped_and_not_once_killed(storage, no_waiting):
    with background(sys.executable, "-c", HOLDER, storage.location, "here") as holder:
        assert holder.stdout.readline() == "held\n"
        holder.send_signal(signal.SIGSTOP)
        with pytest.raises(InputError, match=rf"another run \(process {holder.pid} on"):
            storage.lock(KEY)
        holder.kill()
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # its parent has not yet collected it
        storage.lock(KEY)()
    storage.lock(KEY)()
    assert not list(storage.sizes())


def test_a_holder_on_another_node_holds_until_it_stops_renewing(storage, monkeypatch):
    with background(sys.executable, "-c", HOLDER, storage.location, "elsewhere") as holder:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(InputError, match="another run"):
            storage.lock(KEY)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.3)
    storage.lock(KEY)()


def test_a_new_process_with_a_dead_holders_number_is_no_obstacle(storage, no_waiting):
    lines = [f"process {os.getppid()} on here", lease._process_space(), "-1", "name", "0", storage.location]
    storage.put(KEY, "\n".join(lines).encode())
    storage.lock(KEY)()


def test_a_run_that_could_not_remove_its_lease_does_not_shut_out_its_own_process(storage, no_waiting):
    release = storage.lock(KEY)
    left = storage.get(KEY)
    release()
    storage.put(KEY, left)
    storage.lock(KEY)()


def test_a_copy_of_a_running_cube_is_free(storage, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.3)
    release = storage.lock(KEY)
    LocalStorage(str(shutil.copytree(storage.root, tmp_path / "copy"))).lock(KEY)()
    release()


@pytest.mark.parametrize("left", [b"", f"process 99999999 on {os.uname().nodename}".encode()])
def test_the_lock_file_of_the_first_release_is_no_obstacle(storage, monkeypatch, left):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.3 if left else None)  # an empty one needs no wait
    storage.put(KEY, left)
    storage.lock(KEY)()


def test_a_run_that_was_killed_while_taking_over_is_no_obstacle(storage, monkeypatch):
    monkeypatch.setattr("lampost.cube.storage._RIVAL_SECONDS", 0)
    storage.put(KEY, b"")
    storage.put(f"{KEY}.0-0.partial", b"")
    storage.lock(KEY)()


def test_a_holder_that_was_taken_over_leaves_its_successors_lease(storage, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.001)
    release = storage.lock(KEY)
    storage.put(KEY, b"a successor")
    threading.Event().wait(0.05)
    release()
    assert storage.get(KEY) == b"a successor"


@pytest.mark.parametrize(
    "left", [None, f"process 99999999 on here\n{lease._process_space()}\n1\n\n\n".encode()]
)
def test_one_of_several_rivals_wins(storage, left):
    start = threading.Barrier(4)

    def contend(_):
        start.wait()
        try:
            return storage.lock(KEY)
        except InputError:
            return None

    with ThreadPoolExecutor(4) as pool:
        for _ in range(2):
            if left:
                storage.put(KEY, left)
            [release] = filter(None, list(pool.map(contend, range(4))))
            release()
