"""Keeping every worker busy until the backlogs are empty, whatever becomes of some of them."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Sequence

from lampost.announcing import announce, duration
from lampost.clusters.connection import Demand
from lampost.cube.storage import is_disk_full
from lampost.errors import Paused, SweepError
from lampost.execution.backlog import MAX_STRIKES, Backlog, Copies, Share, Ticket
from lampost.execution.batches import Job, Receipt
from lampost.execution.pool import scattered
from lampost.execution.progress import Progress, Standing
from lampost.execution.roster import Seat
from lampost.execution.saver import MAX_RETRIES, Saver
from lampost.execution.tasks import Task, Tasks
from lampost.execution.worker import Lost

_TASK_SECONDS = 0.003  # of the driver's and the scheduler's time, which bounds how short batches may be
_BATCH_SECONDS = (0.05, 2.0, 30.0)  # the least; the most on a small cluster, and on any
STRAGGLER_SECONDS = 5.0  # before which no batch is given to a second worker
_FROZEN_SECONDS = 60.0  # of silence, before a job is given back though none has taken over its calls
_MOST_CAUTION = 0.4  # of a job's life, that is given up for fear of a long call
_MOST_HOLDERS = 2  # of one call, not counting silent workers
_WALLTIME_MARGIN = 3.0  # seconds, to hand over a result
_EXPIRY_SECONDS = 15.0  # a worker that is lost this near to its walltime has expired
_HOPELESS_OVERRUNS = 4  # calls that outlast a fresh job, while no call has ended
_LOST_WHILE_LOADING = 8  # workers in a row, before the run stops
# Batches: beyond one for each worker, which is enough for an adaptive cluster to double; and at most.
_SHOWN_WAITING = (64, 256)


class Dispatcher:
    """Cuts a batch whenever a worker is free for it, so that its size and its calls suit the latest costs."""

    def __init__(self, tasks: Tasks, job: Job, saver: Saver, expected: int) -> None:
        """`expected` workers are on their way."""
        self.tasks, self.job, self.saver, self.expected = tasks, job, saver, expected
        self.roster, self.connection = tasks.roster, tasks.connection
        self.first_sent, self._cuts = math.inf, itertools.count()
        self.overruns = 0  # calls that did not end within the walltime of a fresh job
        self._outlasted = 0.0  # seconds, until a job expired under a call
        self._looked = self._tended = -math.inf
        self._changed = self._last_seen = time.monotonic()
        self._faults, self._lost_while_loading = Counter[object](), 0
        # A call that is made in a child cannot silence its worker by holding the GIL.
        self._silent_is_frozen = job.timeout is not None or (
            self.connection.is_ours and not job.design.request.problem.loaded.is_bundled
        )

    def run(self, backlogs: Sequence[Backlog | Copies], progress: Progress) -> None:
        self.backlogs = backlogs
        while not all(backlog.is_finished for backlog in backlogs):
            self.saver.check()
            if self._look():
                self._relieve_stragglers()
                progress.show(self._standing())
            self._hand_out()
            for task, answer in self.tasks.results(timeout=0.02 if self._is_settling else 0.1):
                self._on_result(task, answer)
            for backlog in backlogs:
                progress.reach(backlog.method, backlog.made)

    @property
    def _is_settling(self) -> bool:
        return time.monotonic() - self._changed < 3 and len(self.roster.seats) < max(self.expected, 1)

    @property
    def _next_backlog(self) -> Backlog | Copies | None:
        return next((each for each in self.backlogs if each.waiting), None)

    def _look(self) -> bool:
        now, connection = time.monotonic(), self.connection
        if now - self._looked < max(0.05 if self._is_settling else 0.5, len(self.roster.seats) * 0.01):
            return False
        self._looked = now
        if self.tasks.refresh():
            self._changed = now
        seats = self.roster.seats.values()
        if threads := sum(seat.threads for seat in seats):
            self._last_seen = now
        elif now - self._last_seen > connection.timeout:
            advice = "None fits the Dask annotations around this sweep." if seats else connection.advice
            raise SweepError(
                f"the cluster has had no workers for {connection.timeout:g} s. "
                f"{advice} To wait longer, raise cluster.timeout."
            )
        if not connection.is_ours and (not threads or now - self.first_sent > 1):
            waiting = min(self._batches_waiting(threads), threads + _SHOWN_WAITING[0], _SHOWN_WAITING[1])
            self.tasks.show_waiting(self._next_backlog or self.backlogs[0], waiting)
        if connection.upkeep is not None and now - self._tended >= 1:
            self._tended, leaving = now, connection.upkeep(self._demand())
            for seat in seats:
                seat.is_leaving |= seat.name in leaving
        return True

    def _batches_waiting(self, threads: int) -> int:
        usual = _batch_seconds(threads)[1]
        return sum(
            min(each.waiting, math.ceil(each.waiting_seconds / usual))
            if each.waiting_seconds
            else each.waiting
            for each in self.backlogs
        )

    def _demand(self) -> Demand:
        seats, waiting = self.roster.seats.values(), sum(backlog.waiting for backlog in self.backlogs)
        needed = self._needed()
        busy, held = {task.seat for task in needed}, {task.seat for task in self.tasks.out.values()}
        unfinished = sum(max(len(task.ticket.batch.calls), 1) for task in needed)

        def is_useless(seat: Seat) -> bool:
            is_frozen = seat.is_silent and seat.silence > _FROZEN_SECONDS
            if seat in busy:
                return is_frozen and self.job.timeout is not None
            return seat.is_spent or is_frozen or (seat.is_silent and seat in held)

        return Demand(
            live=frozenset(seat.name for seat in seats),
            idle=frozenset(seat.name for seat in seats if seat not in busy and not waiting),
            spent=frozenset(seat.name for seat in seats if is_useless(seat)),
            wanted=waiting + unfinished + max(1, len(busy) // 16),
            silent=frozenset(seat.name for seat in seats if seat.is_silent),
        )

    def _needed(self) -> list[Task]:
        return [task for task in self.tasks.out.values() if task.is_needed]

    def _vacancies(self, depth: int = 1) -> tuple[int, list[Seat]]:
        """How many more batches would give each thread `depth` of them, and the workers that have room."""
        held = Counter(task.seat for task in self.tasks.out.values())
        seats = [
            seat for seat in self.roster.seats.values() if held[seat] < depth * seat.threads and seat.is_able
        ]
        return sum(depth * seat.threads - held[seat] for seat in seats) - held[None], seats

    def _slots(self) -> int:
        return sum(seat.threads for seat in self.roster.seats.values() if seat.is_able)

    def _hand_out(self) -> None:
        while (backlog := self._next_backlog) and not self.saver.is_behind:
            if tickets := self._cut(backlog):
                self.tasks.submit(backlog, tickets)
                self.first_sent = min(self.first_sent, time.monotonic())
            if backlog.waiting:
                return

    def _cut(self, backlog: Backlog | Copies) -> list[Ticket]:
        """A batch for each free thread. Quick chunks also get one that waits behind it, to hide Dask's delay."""
        room, tickets = self._room(backlog), list[Ticket]()
        free, present = self._vacancies()[0], max(self._slots(), 1)
        ahead = self._vacancies(2)[0] if backlog.has_quick_chunks else 0
        slots = present if backlog.made else max(present, self.expected)
        now, (least, most) = time.monotonic(), _batch_seconds(present)
        under_way = sum(max(task.sent + task.ticket.seconds - now, 0) for task in self.tasks.out.values())
        while backlog.waiting and len(tickets) < (ahead if ahead and backlog.has_quick_chunks else free):
            waiting = sum(each.waiting_seconds or 0 for each in self.backlogs)
            if waiting:  # the last work is soonest done if handing it out takes about as long as one batch
                least = min(least, max(math.sqrt(2 * waiting * _TASK_SECONDS), _BATCH_SECONDS[0]))
            # A batch takes a share of the time left, so that the workers finish together. The shares differ, so
            # that until then the workers do not all come back at once.
            left, uneven = (waiting + under_way) / slots, 1 - scattered(next(self._cuts)) / 2
            seconds = waiting / slots / 2 + least if ahead else min(0.8 * uneven * left + least, 0.9 * left)
            seconds = min(max(seconds, least), uneven * most, max(room / 4, _BATCH_SECONDS[0]))
            if ticket := backlog.take(Share(slots, seconds, min(waiting / slots, room), least)):
                tickets.append(ticket)
                under_way += ticket.seconds
        return tickets

    def _room(self, backlog: Backlog | Copies) -> float:
        """Retires the free workers whose job would end under the next call. Returns what the others can spare."""
        if self.roster.life in (0, math.inf):
            return math.inf
        now, rooms = time.monotonic(), [math.inf]
        needed = max(
            backlog.room_needed(_MOST_CAUTION * self.roster.life), 0 if backlog.longest else self._outlasted
        )
        for seat in self._vacancies()[1]:
            room = seat.ends - now - _WALLTIME_MARGIN - 1.2 * needed
            seat.is_spent = room < 0 and not self.roster.is_fresh(seat, now)
            rooms += [] if seat.is_spent else [max(room, 0)]
        return min(rooms)

    def _on_result(self, task: Task, answer: Receipt | BaseException | None) -> None:
        backlog, ticket = task.backlog, task.ticket
        if isinstance(answer, Receipt):
            self._lost_while_loading = 0
            backlog.settle(ticket, answer)
        elif not task.is_needed:
            return
        elif isinstance(answer, Lost | Paused | None):
            if isinstance(answer, Paused) and task.seat and not answer.args[0]:
                task.seat.is_spent, task.seat.ends = True, time.monotonic()  # as good as expired
            self._withdraw(task)
            backlog.give_back(ticket, 0 if answer is None else self._strikes(task, answer))
        elif isinstance(answer, OSError):
            what = ticket.batch.method, *ticket.batch.chunks[:1], *ticket.batch.calls[:1].tolist()
            self._faults[what] += 1
            if is_disk_full(answer) or self._faults[what] > MAX_RETRIES:
                raise answer
            backlog.give_back(ticket, 0)
        else:
            raise SweepError(str(answer)) from answer

    def _withdraw(self, task: Task) -> None:
        """A chunk has one writer at a time, and a worker that seems gone may only be cut off."""
        if works := task.ticket.works:
            keys = [key for work in works for key in self.job.cube.keys_of(work.method, work.index)]
            self.job.writer.withdraw(task.serial, keys)

    def _strikes(self, task: Task, loss: Lost | Paused) -> int:
        """Against the calls of a lost worker. An expired job counts only if no job could have given them longer."""
        seat, now, backlog = task.seat, time.monotonic(), task.backlog
        if isinstance(backlog, Backlog) and backlog.has_advanced(task.ticket):
            return 0
        if seat is None or now < seat.ends - _EXPIRY_SECONDS:
            if seat and seat.is_leaving:
                return 0
            self._lost_while_loading = (
                0 if task.began else self._lost_while_loading + bool(task.attempt or loss.args)
            )
            if self._lost_while_loading >= max(_LOST_WHILE_LOADING, 2 * len(self.roster.seats)):
                cause = f" ({loss})" if loss.args else ""
                raise SweepError(
                    f"workers keep dying while they load the model{cause}. {self.connection.advice}"
                )
            return 1
        lasted = now - (task.began or task.sent)
        self._outlasted = max(self._outlasted, lasted)
        backlog.note_expiry(task.ticket, lasted)
        if not task.had_fresh_job:
            return 0
        self.overruns += 1
        if self.overruns == 1:
            announce(f"A call had not ended after {duration(lasted)}, when its job's walltime did.")
        is_untried = isinstance(backlog, Backlog) and not backlog.longest and backlog.is_doubted
        if self.overruns >= _HOPELESS_OVERRUNS and is_untried:
            raise SweepError(
                f"{self.overruns} calls have outlasted the walltime of a fresh job, and none has ended. "
                "Raise cluster.walltime, or add stop_early=false to try every cell."
            )
        return MAX_STRIKES // 2

    def _relieve_stragglers(self) -> None:
        """Idle workers at the tail make the calls of late batches too. A frozen worker's need not wait for the tail."""
        free, idle = self._vacancies()
        is_tail = self._next_backlog is None and free > 0
        silent = {task.seat for task in self.tasks.out.values() if task.seat and task.seat.is_silent}
        if not (is_tail or (silent and self._silent_is_frozen)):
            return
        has_workdir = self.job.design.request.problem.experiment.has_workdir
        is_any_ready = any(seat.has_model for seat in idle)
        for task in self._needed():
            is_silent = task.seat in silent
            is_late = is_tail and (is_any_ready or not task.is_loading) and _is_late(task)
            is_late &= not (has_workdir and task.began)  # a copy could only wait for the folder
            if is_silent or (is_late and not task.is_doubled):
                self._withdraw(task)
                again = is_silent and task.is_doubled
                task.backlog.double(
                    task.ticket, 1 + min(len(silent), 3) if again else _MOST_HOLDERS + min(len(silent), 2)
                )
                task.is_doubled = True

    def _standing(self) -> Standing:
        now, tasks, seats = time.monotonic(), self._needed(), self.roster.seats.values()
        waiting = [backlog.waiting_seconds for backlog in self.backlogs]
        ages = [(task.ticket, now - (task.began or now)) for task in tasks]
        remains = [ticket.seconds - age for ticket, age in ages]
        is_overdue = any(
            age > max(STRAGGLER_SECONDS, 2 * max(ticket.seconds, ticket.longest)) for ticket, age in ages
        )
        left = None
        is_measured = None not in waiting and all(task.ticket.seconds for task in tasks)
        if is_measured and (slots := self._slots()) and (any(waiting) or not is_overdue):
            work = sum(filter(None, waiting)) + sum(max(each, 0) for each in remains)
            next_call = max((each.next_call_seconds for each in self.backlogs if each.waiting), default=0)
            left = max(work / slots, next_call, *remains)
        threads = sum(seat.threads for seat in seats)
        return Standing(min(len(tasks), threads), threads, sum(seat.is_silent for seat in seats), left)


def _batch_seconds(threads: int) -> tuple[float, float]:
    """The least and the most. The more workers there are, the longer each must be kept away from the scheduler."""
    least, usual, most = _BATCH_SECONDS
    return min(max(least, threads * _TASK_SECONDS), most), min(max(usual, 16 * threads * _TASK_SECONDS), most)


def _is_late(task: Task) -> bool:
    ticket, batch, now = task.ticket, task.ticket.batch, time.monotonic()
    if task.began is None:
        return now - task.sent > STRAGGLER_SECONDS
    # Past its budget a worker starts no further call, so the others of its batch wait for nothing.
    longest = task.backlog.longest if len(batch.calls) == 1 or batch.chunks else ticket.longest
    allowed = max(STRAGGLER_SECONDS, batch.budget + 2 * max(longest, ticket.seconds))
    return (longest > 0 or len(batch.calls) > 1) and now - task.began > allowed
