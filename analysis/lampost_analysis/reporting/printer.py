"""Rendering figures to files, on a second core too, since it is half of the cost of a report.

The helper is this file run as a script: `multiprocessing` would import the user's main module again.
"""

import contextlib
import os
import pickle
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from subprocess import DEVNULL, PIPE, Popen

import cloudpickle
import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

_WORTHWHILE = 3  # figures, to pay for the helper's start


def _save(canvas: Figure, stem: str) -> None:
    canvas.savefig(f"{stem}.png")
    canvas.set_layout_engine(None)  # the layout is done, and costs as much as the drawing
    canvas.savefig(f"{stem}.pdf", metadata={"CreationDate": None})


class Printer:
    """`finish` renders in this process whatever the helper has not done, so errors always surface here."""

    def __init__(self) -> None:
        self._canvases: dict[str, Figure] = {}
        self._jobs: dict[str, Future[bool]] = {}
        self._queue = ThreadPoolExecutor(max_workers=1)
        self._helper: Popen[bytes] | None = None

    def submit(self, canvas: Figure, stem: str) -> None:
        self._canvases[stem] = canvas
        if len(self._canvases) < _WORTHWHILE or (os.cpu_count() or 1) < 2:
            return
        if self._helper is None:
            self._helper = Popen([sys.executable, "-P", __file__], stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            settings = {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"}
            self._queue.submit(self._send, pickle.dumps((settings, fontManager.ttflist)))
        for waiting in [each for each in self._canvases if each not in self._jobs]:
            with contextlib.suppress(pickle.PicklingError, TypeError):
                job = cloudpickle.dumps((self._canvases[waiting], waiting))
                self._jobs[waiting] = self._queue.submit(self._send, job)

    def _send(self, message: bytes) -> bool:
        assert self._helper and self._helper.stdin and self._helper.stdout
        with contextlib.suppress(OSError):
            self._helper.stdin.write(message)
            self._helper.stdin.flush()
            return self._helper.stdout.read(1) == b"."
        return False

    def finish(self, stem: str) -> None:
        """Return once the figure's files exist. Ask for the last first: the helper starts at the front."""
        job = self._jobs.get(stem)
        if job is None or job.cancel() or not job.result():
            _save(self._canvases[stem], stem)

    def close(self) -> None:
        if self._helper is not None:
            self._helper.kill()
        self._queue.shutdown(cancel_futures=True)
        if self._helper is not None:
            with contextlib.suppress(BrokenPipeError):
                self._helper.communicate()


def _serve() -> None:
    settings, fontManager.ttflist = pickle.load(sys.stdin.buffer)
    matplotlib.rcParams.update(settings)
    while True:
        os.write(1, b".")
        _save(*pickle.load(sys.stdin.buffer))


if __name__ == "__main__":
    with contextlib.suppress(EOFError), contextlib.redirect_stdout(sys.stderr):
        _serve()
