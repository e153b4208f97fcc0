"""Deciding the layout that a study needs, given what is stored already. Nothing is written here."""

import uuid
from dataclasses import dataclass, replace

import numpy as np

from lampost.contract.variables import variables_of
from lampost.cube import workdirs
from lampost.cube.arrays import Array, data_type
from lampost.cube.assembly import CHUNK_CELLS, method_arrays
from lampost.cube.blocks import block_shape
from lampost.cube.chunks import Cube
from lampost.cube.grid import Grid
from lampost.cube.layout import Layout, StoredMethod
from lampost.cube.storage import Storage, open_storage
from lampost.engine.compute import Computation
from lampost.engine.identity import differences, identity_of, stored_sampling
from lampost.engine.inputs import changed_inputs, hash_named_files
from lampost.engine.problem import Problem
from lampost.errors import InputError
from lampost.plugins.places import way_to
from lampost.plugins.user_code import locator
from lampost.status import Status, has_result, status_variable
from lampost.study.moving import Mover
from lampost.study.provenance import describe
from lampost.study.request import Request
from lampost.study.staleness import compatible_grid, refusal, with_shown_defaults
from lampost.study.study import Study, check_size

_LAID_OUT_AT_ONCE = 16  # status chunks of a method; more than these are first stored with their results


@dataclass(frozen=True)
class Design:
    """The plan of a run: the layout that it needs, and what becomes of the stored one."""

    layout: Layout
    previous: Layout | None
    request: Request
    computations: dict[str, Computation]  # for every stored method, so that any can be mended
    rewritten: set[str]  # arrays that are laid anew, beside the previous ones
    carried: set[str]  # methods whose finished cells stay
    stale: set[str]  # methods whose finished cells must be computed again
    previous_grid: Grid | None  # the previous grid, if it lies in the new one
    lengthened: list[str]  # the whole axes that gain values, so that all calls run again

    @property
    def copied(self) -> list[str]:
        """The methods whose finished cells move to new chunks."""
        return [
            name
            for name in self.layout.methods
            if name in self.carried and status_variable(name) in self.rewritten
        ]


def design(study: Study, previous: Layout | None) -> Design:
    """Raises `InputError` if the study would make stored cells stale and `overwrite` is not set."""
    study = with_shown_defaults(study, previous) if previous else study
    old_grid, grid, storage = None, study.grid, open_storage(study.store)
    if previous is not None:
        try:
            old_grid = compatible_grid(study, previous)
            grid = old_grid.union(study.grid).ending_with(list(study.problem.whole))
        except InputError as error:
            if not study.overwrite:
                raise refusal(study.store, [str(error)], "replaces the whole cube") from None
            old_grid = None
        check_size(grid)
    problem = Problem(study.problem.loaded, grid.labels, study.problem.derive, locator(study.folder))
    hash_named_files(problem, study.grid.labels)
    stored = previous.methods if previous is not None and old_grid is not None else {}
    computations, identities, changes = {}, {}, {}
    for method in problem.model.methods:
        name, old = method.name, stored.get(method.name)
        if old is None and name not in study.variables:
            continue
        is_asked = name in study.variables
        wanted = {variable.name for variable in study.variables.get(name, ())}
        if old is not None:  # a variable that was never shown is dropped once it is no longer asked for
            wanted |= set(old.variables if is_asked else old.written)
        sampling = (
            study.monte_carlo.sampling(method) if is_asked or old is None else stored_sampling(old.identity)
        )
        variables = [variable for variable in variables_of(problem.model, method) if variable.name in wanted]
        computations[name] = Computation(problem, method, variables, sampling, study.seed)
        identities[name] = identity_of(computations[name])
        if old is not None:
            changes[name] = differences(old.identity, identities[name])
            changes[name] += changed_inputs(storage, computations[name])
            changes[name] += [
                f"the model no longer has {each}" for each in wanted - {one.name for one in variables}
            ]
    changes |= {
        name: [f"the model no longer has the method {name}"] for name in stored if name not in computations
    }
    stale = {name for name, found in changes.items() if found}
    if stale and not study.overwrite:
        found = list(dict.fromkeys(line for lines in changes.values() for line in lines))
        fates = {"recomputes": stale & computations.keys(), "deletes": stale - computations.keys()}
        effects = [
            f"{fate} the variables of {', '.join(sorted(names))}" for fate, names in fates.items() if names
        ]
        raise refusal(study.store, found, " and ".join(effects))
    # A call may depend on all of a whole axis, as a schedule does on the run's length.
    old_labels = old_grid.labels if old_grid and stored.keys() - stale else {}
    lengthened = [
        name
        for name in problem.whole
        if not problem.experiment.learns_axes
        and name in old_labels
        and old_labels[name].size < grid.labels[name].size
    ]
    stale |= stored.keys() if lengthened else set()
    # Results that go stale take their calls' folders with them.
    kept = previous.attrs.get(workdirs.VERSION) if previous and stored.keys() - stale else None
    version = study.workdir_version or kept or uuid.uuid4().hex[:8]
    if study.workdirs is not None:
        computations = {
            name: replace(each, workdirs=study.workdirs / version) for name, each in computations.items()
        }
    asked = {name: computations[name] for name in study.variables}
    request = Request(problem, grid, study.grid, study.where, asked, study.monte_carlo, study.tried)
    builder = _Builder(study, request, previous, old_grid)
    builder.add_coordinates(anew=bool(stale) and stale >= stored.keys())
    carried = (stored.keys() & computations.keys()) - stale
    methods = {
        name: builder.add_method(computation, identities[name], stored[name] if name in carried else None)
        for name, computation in computations.items()
    }
    plan = Design(
        builder.layout(methods, carried, {workdirs.VERSION: version} if study.workdirs else {}),
        previous,
        request,
        computations,
        builder.rewritten,
        carried,
        stale,
        old_grid,
        lengthened,
    )
    if lengthened and not study.overwrite and (left := _call_left_behind(plan, storage)):
        found = [
            f"{lengthened[0]} is a whole axis and gains values, so every call must run again",
            f"this study leaves out the finished call at {left}. Widen it to include all of those",
        ]
        raise refusal(study.store, found, "clears the calls that it leaves out")
    return plan


def _call_left_behind(plan: Design, storage: Storage) -> str | None:
    """A finished call that the run does not ask for, by its labels."""
    assert plan.previous is not None and plan.previous_grid is not None
    layout, problem = plan.layout, plan.request.problem
    mover = Mover(Cube(storage, replace(plan.previous, grid=plan.previous_grid)), Cube(storage, layout))
    for method in plan.previous.methods:
        array = layout.status_array(method)
        for index in array.indices():
            is_finished = has_result(mover.gather(method, index, None).status)
            if (left := is_finished & ~plan.request.asked(method, array.block(index))).any():
                points = problem.points(*layout.grid.block(array.block(index)))
                return problem.describe(points, int(np.argmax(left))) or "the only point"
    return None


class _Builder:
    def __init__(
        self, study: Study, request: Request, previous: Layout | None, old_grid: Grid | None
    ) -> None:
        self.study, self.request, self.previous = study, request, previous
        self.problem, self.grid = request.problem, request.grid
        self.old_arrays = previous.arrays if previous else {}
        self.is_same_grid = (
            previous is not None and old_grid is not None and previous.grid.to_json() == self.grid.to_json()
        )
        self.arrays: dict[str, Array] = {}
        self.coordinates: list[str] = []
        self.rewritten: set[str] = set()
        self.unwritten: dict[str, int] = {}

    def _add(self, array: Array, anew: bool) -> None:
        old = self.old_arrays.get(array.name)
        if anew:
            self.rewritten.add(array.name)
        self.arrays[array.name] = replace(array, flipped=old is not None and old.flipped != anew)

    def add_coordinates(self, anew: bool) -> None:
        grid, problem = self.grid, self.problem
        corner = problem.points(*grid.block([slice(0, 1)] * len(grid.shape)))
        for name in (name for name in corner if name not in problem.private):
            axes = grid.axes_of(problem.sources(name))
            shape = tuple(grid.shape[axis] for axis in axes)
            chunks = block_shape(shape, CHUNK_CELLS) if name in problem.rules else shape
            example = problem.coordinate(corner, name)
            array = Array(
                name,
                tuple(grid.dims[axis] for axis in axes),
                shape,
                chunks,
                data_type(example),
                problem.attrs(name, example),
            )
            old = self.old_arrays.get(name)
            is_same = old is not None and replace(old, attrs=array.attrs, flipped=False) == array
            self._add(array, anew or not self.is_same_grid or not is_same)
            self.coordinates.append(name)

    def add_method(
        self, computation: Computation, identity: dict[str, str], old: StoredMethod | None
    ) -> StoredMethod:
        name = computation.method.name
        old_chunks = self.old_arrays[status_variable(name)].chunks if old else None
        chunks = self._chunks(computation)
        anew = (
            old_chunks is None
            or not self.is_same_grid
            or bool(self.study.chunk_size and chunks != old_chunks)
        )
        chunks = chunks if anew or old_chunks is None else old_chunks
        variables, span, status = computation.variables, self.problem.experiment.span, status_variable(name)
        described = {each.name: (span(each.output), each.attrs(computation.samples)) for each in variables}
        for array in method_arrays(self.grid, list(self.problem.whole), name, described, chunks):
            self._add(array, anew or (old is not None and array.name not in (status, *old.written)))
        if anew and self.arrays[status].chunk_count > _LAID_OUT_AT_ONCE:
            is_sparse = name in self.request.sampled or name not in self.request.computations
            self.unwritten[status] = int(Status.SKIPPED if is_sparse else Status.PENDING)
        elif not anew and self.previous is not None and status in self.previous.unwritten:
            self.unwritten[status] = self.previous.unwritten[status]
        names = [variable.name for variable in variables]
        shown = [each for each in names if old is None or each in old.variables]
        return StoredMethod(identity, shown, [each for each in names if each not in shown])

    def _chunks(self, computation: Computation) -> tuple[int, ...]:
        """Chunks are sized for reading, whatever a cell costs. They never cut a whole axis."""
        calls, is_lone = self.request.calls, len(computation.variables) == 1
        # One variable of a formula that is swept this widely needs more cells to outweigh two syncs.
        cells = CHUNK_CELLS * (
            2 if is_lone and computation.is_vectorised and calls.size >= 8 * CHUNK_CELLS else 1
        )
        fitting = (self.study.chunk_size or cells) / self.problem.cells_a_call
        block = block_shape(calls.shape, fitting, self.request.shared_axes)
        return (*block, *map(len, self.problem.whole.values()))

    def layout(self, methods: dict[str, StoredMethod], carried: set[str], attrs: dict[str, str]) -> Layout:
        previous, study = self.previous, self.study
        return Layout(
            cube_id=previous.cube_id if previous else uuid.uuid4().hex,
            generation=previous.generation + bool(self.rewritten) if previous else 0,
            grid=self.grid,
            derive={name: expression.canonical for name, expression in self.problem.derive.items()},
            folder=way_to(study.folder, open_storage(study.store).location) or "",
            coordinates=self.coordinates,
            methods=methods,
            arrays=self.arrays,
            attrs=describe(study, self.grid, methods, previous, carried) | attrs,
            retired=[name for name in self.old_arrays if name not in self.arrays],
        ).with_unwritten(self.unwritten)
