"""What the keeper makes of a queue's listing and a folder of logs. Real Slurm is in test_clusters.py."""

from types import SimpleNamespace

import pytest

from lampost.errors import SweepError
from lampost.execution.clusters.job_keeper import JobKeeper

LOG_NAMES = {
    "slurm": "lampost-{}.err",
    "lsf": "LSFCluster-0-{}.out",
    "sge": "lampost.o{}",
    "pbs": "{}.head8.example.ER",
}


def look(kind, logs, listings):
    """Job 8 has no worker, and the queue gives these answers about it."""
    keeper = JobKeeper(SimpleNamespace(workers={"job": SimpleNamespace(job_id="8")}), kind, 1, logs)
    keeper._queued = iter(listings).__next__
    return [keeper._never_started(["job"]) for _ in listings]


def add_strangers(logs):
    (logs / ".keys-ku1m8h80").mkdir()
    for name in ("notes 8.txt", *(name.format(18) for name in LOG_NAMES.values())):
        (logs / name).write_text("not this job's")


@pytest.mark.parametrize("kind", LOG_NAMES)
def test_a_dead_job_is_explained_by_its_own_log_alone(tmp_path, kind):
    add_strangers(tmp_path)
    (tmp_path / LOG_NAMES[kind].format(8)).write_text("no Python here")
    with pytest.raises(SweepError, match=r"(?s)3 jobs ended.*no Python here") as caught:
        look(kind, tmp_path, [set()] * 3)
    assert "not this job's" not in str(caught.value)


@pytest.mark.parametrize("kind", LOG_NAMES)
def test_other_files_do_not_make_an_unlisted_job_dead(tmp_path, kind):
    add_strangers(tmp_path)
    assert look(kind, tmp_path, [set()] * 3) == [[], [], []]


def test_a_deleted_log_folder_does_not_stop_a_job_being_replaced(tmp_path):
    assert look("slurm", tmp_path / "deleted", [{"8"}, None, set()]) == [[], [], ["job"]]


def test_an_unreadable_log_does_not_hide_why_the_run_stopped(tmp_path):
    (tmp_path / "lampost-8.err").symlink_to("nowhere")
    with pytest.raises(SweepError, match="3 jobs ended"):
        look("slurm", tmp_path, [set()] * 3)
