"""A command line as a model. Its outputs and its steps are whatever its log holds."""

import codecs
import contextlib
import itertools
import json
import os
import re
import select
import shlex
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import yaml

from lampost.contract.arguments import Argument, as_word
from lampost.contract.experiment import REPEAT, Experiment
from lampost.contract.model import Method, Model, Output
from lampost.contract.parameter import Parameter
from lampost.contract.workdir import was_terminated
from lampost.cube.chunks import load_cube
from lampost.cube.layout import Layout
from lampost.cube.workdirs import read_note, write_note
from lampost.errors import CommandFailed, InputError, SweepError, unknown
from lampost.plugins.command_log import curves_along, read_log
from lampost.plugins.fingerprints import file_digest, short_hash, tell_listeners
from lampost.plugins.loading import LoadedModel
from lampost.plugins.places import recall
from lampost.plugins.tracebacks import describe_error
from lampost.plugins.tracing import sitecustomize
from lampost.plugins.user_code import UserCode

_REFERENCE = re.compile(r"command \w+")  # all that a cube's `model` says of one
_PYTHON = re.compile(r"(.*/)?python[\d.]*")
_FREE = Argument(Parameter("label"), "")
MODEL_FILE = "model.yaml"  # the study's `model`, among the sources
UNLEARNED = "has_run"  # the one output until a log has been read
# Other braces, such as Hydra's and JSON's, are the command's own.
_FIELD = re.compile(r"(?<!\$)\{([^\W\d]\w*)\}")
_OURS = ("workdir", "seed", REPEAT.name)
_UNDER_PDB = (
    "import os, pdb, runpy, sys; del sys.argv[0]; sys.path[0] = os.path.dirname(sys.argv[0]);"
    "os.environ['HYDRA_FULL_ERROR'] = '1';"
    "sys.excepthook = lambda *error: (sys.__excepthook__(*error), pdb.post_mortem(error[2]));"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@dataclass
class Command(Model):
    """`words` run in `folder`, and leave `results` in the workdir. `step` is the log's column of steps."""

    words: list[str]
    results: str
    files: list[str]
    folder: str
    name: str
    logged: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each output's axes
    step: Parameter | None = None
    is_rereading: bool = False  # each call has had its try in this run, and only its log is wanted
    is_debugged: bool = False
    versions: dict[str, str] = field(default_factory=dict)  # of the packages that its scripts have imported
    _digests: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = dict.fromkeys(_FIELD.findall("\0".join([*self.words, self.results])))
        self._has_workdir, self._has_seed = "workdir" in names, "seed" in names
        self._named = [name for name in names if name not in _OURS]
        self.parameters = [*map(Parameter, self._named), *filter(None, [self.step])]
        self.outputs = [Output(name) for name in self.logged or [UNLEARNED]]
        self.methods = [Method("exact", vectorised=False)]
        whole = (self.step.name,) if self.step else ()
        self._experiment = Experiment(whole, self.logged, is_random=True, has_workdir=True, learns_axes=True)

    @property
    def block(self) -> dict[str, Any]:
        """The study's `model`."""
        return {"command": self.words, "results": self.results, "files": self.files}

    def _argument(self, name: str) -> Argument | None:
        """A `seed` in the grid takes the place of the one that is drawn."""
        is_taken = name in self._named or (name == "seed" and self._has_seed)
        return Argument(Parameter(name), "") if is_taken else None

    def prepare(
        self, given: Mapping[str, np.ndarray | None], locate: Callable[[str], Path]
    ) -> dict[str, str]:
        if not self.is_rereading:  # the logs are of the files as they were
            self._digests = self._files_named({key: each for key, each in given.items() if each is not None})
        return self._digests

    def _files_named(self, labels: Mapping[str, Any]) -> dict[str, str]:
        """Their digests, by names that do not tell where they lie. All within a folder counts if `files` lists it."""
        paths: list[Path] = []
        for word in (*self.words, *self.files):
            names = _FIELD.findall(word)
            for row in itertools.product(*(np.unique(labels.get(name, ())).tolist() for name in names)):
                text = _filled(word, dict(zip(names, row, strict=True)))
                paths += (Path(self.folder, each) for each in (text, *text.split("=", 1)))
                paths += Path(self.folder, text).rglob("[!.]*") if word in self.files else ()
        ways = {os.path.relpath(path, self.folder): path for path in sorted(paths) if os.path.isfile(path)}
        return {
            f"{path.name} ({short_hash(str(path))})" if way.startswith("../../") else way: file_digest(path)
            for way, path in ways.items()
            if path.suffix != ".pyc" and not _PYTHON.fullmatch(path.name)
        }

    def exact(self, cell: Any) -> Mapping[str, Any]:
        note = read_note(cell.workdir, "results")
        if "log" not in note and not (self.is_rereading and note):
            note = self._try(cell)
        if "log" not in note:
            raise CommandFailed(note.get("error", "the command reached its timeout, or was killed"))
        step = self.step.name if self.step else ""
        curves = defaultdict(dict, curves_along(step, note["log"]))
        return {
            name: [curves[name].get(at) for at in cell[step].tolist()] if axes else curves[name].get(None)
            for name, axes in self.logged.items()
        } or {UNLEARNED: 1.0}

    def _try(self, cell: Any) -> dict[str, Any]:
        """What came of it is noted beside the workdir, so that a finished command never runs again."""
        values = {"seed": int(cell.rng.integers(2**31)), **cell, "workdir": os.fspath(cell.workdir)}
        note: dict[str, Any] = {"path": (name := _filled(self.results, values))}
        write_note(cell.workdir, "results", note)
        try:
            with tempfile.NamedTemporaryFile() as trace, self._start(values, trace.name) as process:
                try:
                    self._follow(process, trace)
                except SweepError:  # it has used a file that was edited
                    process.kill()
                    raise
            if (status := process.returncode) > 0:
                raise CommandFailed(f"the command exited with status {status}")
            if status < 0:
                raise CommandFailed(f"the command was killed ({signal.strsignal(-status)})")
            if not (cell.workdir / name).exists():
                left = ", ".join(sorted(os.listdir(cell.workdir))[:10]) or "nothing"
                raise CommandFailed(f"the command left no {name} in its workdir, which holds {left}")
            log = read_log(Path(cell.workdir, name))
            if log["step"] in {*values} - {*self._experiment.whole}:
                raise CommandFailed(f"{name} runs along {log['step']}, so that parameter needs another name")
            note["log"] = log
        except (CommandFailed, InputError) as error:
            note["error"] = (
                str(error).replace(f"{cell.workdir}/", "").replace(str(cell.workdir), "its folder")
            )
        except Exception as error:  # the second round would otherwise take it for a kill
            write_note(cell.workdir, "results", note | {"error": describe_error(error)})
            raise
        if not was_terminated():  # a script may answer that by saving, and exit with 0
            write_note(cell.workdir, "results", note)
        return note

    def _start(self, values: Mapping[str, Any], trace: str) -> "subprocess.Popen[bytes]":
        for name, digest in self._files_named({**values, "workdir": ()}).items():
            if self._digests.get(name, digest) != digest:
                raise CommandFailed(f"{name} has changed since the run began, so the command was not started")
        words, place = [_filled(word, values) for word in self.words], self.folder
        imports = [os.path.dirname(sitecustomize.__file__), os.getenv("PYTHONPATH")]
        if not self._has_workdir:  # it writes where it runs
            words, place = [self._anchored(word) for word in words], values["workdir"]
            imports.insert(1, self.folder)
        variables = {"PYTHONUNBUFFERED": "1"} | os.environ  # or a kill would lose its last lines
        variables |= {"PYTHONPATH": os.pathsep.join(filter(None, imports)), sitecustomize.TRACE: trace}
        if self.is_debugged:
            print(shlex.join(words))
            if _PYTHON.fullmatch(words[0]) and words[1:] and words[1].endswith(".py"):
                words[1:1] = ["-c", _UNDER_PDB]
        if Path(words[0]).name == "env":  # the way to set a variable without a shell
            words = [word.replace("PYTHONPATH=", f"PYTHONPATH={imports[0]}:", 1) for word in words]
        was_terminated()  # from now on SIGTERM leaves this process to wait for the command
        try:
            return subprocess.Popen(
                words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=place, env=variables
            )
        except OSError as error:
            cause = "the study's folder is not on this machine" if error.filename == place else error.strerror
            raise CommandFailed(f"the program {self.words[0]!r} cannot be run: {cause}") from None

    def _follow(self, process: "subprocess.Popen[bytes]", trace: IO[bytes]) -> None:
        """Passes on what it prints and uses, as that comes. A process that it leaves behind holds up nothing."""
        assert process.stdout is not None
        has_ended, uses, text = False, b"", codecs.getincrementaldecoder("utf-8")("replace")
        while not has_ended:
            has_ended = process.poll() is not None
            is_ready = select.select([process.stdout], [], [], 0 if has_ended else 0.2)[0]
            data = os.read(process.stdout.fileno(), 2**20) if is_ready else b""
            print(text.decode(data), end="", flush=True)
            *lines, uses = (uses + trace.read()).split(b"\n")
            for use, subject in map(json.loads, lines):
                self.versions.update(subject) if use == "version" else tell_listeners(use, subject)
            if is_ready and not data:  # it has closed its output
                process.wait()

    def _anchored(self, word: str) -> str:
        """With the input file that it names, if any, as a full path."""
        option, equals, name = word.rpartition("=")
        is_input = os.path.isfile(path := Path(self.folder, name)) and name != self.results
        return f"{option}{equals}{path}" if is_input else word

    def last_step(self, workdir: Path) -> float | None:
        """How far an unfinished call's log has got, if it tells."""
        with contextlib.suppress(CommandFailed, InputError, OSError, KeyError):
            log = read_log(workdir / read_note(workdir, "results")["path"])
            return max(log["columns"][log["step"]])
        return None


def load_command(block: Mapping[str, Any], folder: Path) -> LoadedModel:
    """From a study's `model`. Nothing is run."""
    for key in block.keys() - (keys := {"command", "results", "files"}):
        raise unknown("key in model:", key, keys)
    words, results, files = block.get("command"), block.get("results"), block.get("files") or []
    for key, listed in (("command", words or None), ("files", files)):
        if not isinstance(listed, list | tuple) or not all(
            isinstance(each, str | int | float) for each in listed
        ):
            raise InputError(
                f"model.{key} must be a list of words, with quotes around each that has braces, such as "
                '[python, train.py, "--width={width}"]. No shell reads it.'
            )
    if not isinstance(results, str) or os.path.isabs(results) or ".." in Path(results).parts:
        raise InputError(
            "model.results must name the log that the command leaves in its workdir: metrics.csv."
        )
    for name in map(str, files or ()):
        if "{" not in name and not (folder / name).exists():
            raise InputError(f"model.files: there is no {name!r} in {folder}. Check its path.")
    words, results = list(map(as_word, words or ())), results.removeprefix("{workdir}").lstrip("/")
    script = next((each for each in words[1:] if _PYTHON.fullmatch(words[0]) and each[:1] != "-"), words[0])
    name = re.sub(r"\W", "_", Path(script).stem)
    model = Command(words, results, list(map(str, files)), str(folder), name)
    return LoadedModel(f"command {name}", _Code(name, model, short_hash(repr((words, results)))))


class _Code(UserCode):
    def texts(self) -> dict[str, str]:
        """The command and its script, which count as the user's source."""
        paths = (Path(self.value.folder, word) for word in self.value.words if word.endswith(".py"))
        scripts = {path.name: path.read_text(errors="replace") for path in paths if os.path.isfile(path)}
        return {MODEL_FILE: yaml.safe_dump({"model": self.value.block}, default_flow_style=None)} | scripts


def is_command(reference: str) -> bool:
    """Whether a cube's `model` stands for a command."""
    return _REFERENCE.fullmatch(reference) is not None


def own_command(cube: str | None) -> LoadedModel:
    """The command with which this user last ran the cube. What a cube itself says is never run."""
    if cube is None or not (known := recall(cube)).get("command"):
        raise InputError(
            "its model is a command, and lampost never takes one from a cube. If you trust the study, "
            "`lampost run` it with this store, which computes nothing that is done."
        )
    return as_in(load_cube(cube).layout, load_command(known["command"], Path(known["folder"])))


def as_in(layout: Layout, loaded: LoadedModel) -> LoadedModel:
    """The command with the outputs and the steps that its cube has."""
    spans = {name: layout.arrays[name].dims for name in layout.methods["exact"].written if name != UNLEARNED}
    step = {name: layout.grid.labels[name] for name in layout.whole}
    return with_outputs(loaded, {name: tuple(step.keys() & dims) for name, dims in spans.items()}, step)


def with_outputs(
    loaded: LoadedModel, logged: Mapping[str, tuple[str, ...]], steps: Mapping[str, np.ndarray], **more: Any
) -> LoadedModel:
    """The command with these outputs, each along the one axis in `steps` or along none."""
    axes = (
        Parameter(name, kind="integer" if each.dtype.kind == "i" else "real") for name, each in steps.items()
    )
    model = replace(loaded.code.value, logged=logged, step=next(axes, None), **more)
    return replace(loaded, code=replace(loaded.code, value=model))


def _filled(word: str, values: Mapping[str, Any]) -> str:
    """In one pass, so that a label is never read as a field."""
    return _FIELD.sub(lambda found: as_word(_FREE.value(values[found[1]])), word)
