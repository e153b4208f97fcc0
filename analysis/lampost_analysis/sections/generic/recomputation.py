"""Stored numbers against fresh ones, so that a cube that was altered, or made by faulty code, fails."""

import math
import re
import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

import lampost
from lampost.data import PACKAGED
from lampost.errors import InputError
from lampost.models.base import Model
from lampost.models.registry import BUNDLED, load_model
from lampost.models.user_code import locator
from lampost.status import Status, status_variable
from lampost_analysis.blocks import Block, block_shape, blocks, methods, read, results, study_of
from lampost_analysis.reporting import Check, Needs, Part, Table, axes, describe, plain, section
from lampost_analysis.sections.generic.differences import gap
from lampost_analysis.sections.generic.states import count_states

_SECONDS = 3.0  # of CPU for each method
_FIRST_BATCH, _LARGEST_BATCH = 32, 2**15
_BLOCK_NUMBERS = 25_000_000
_MOST_LISTED = 10
_STENCIL = 5  # cells in a fourth difference
_SUSPECTS = 8  # of each variable in a block
_BLOCKS_SEARCHED = 6


def _bundled_model(cube: xr.Dataset) -> Model:
    """The cube's model, provided that running it opens no file and runs no code that the cube names."""
    if cube.attrs.get("model") not in BUNDLED:
        raise Needs("a bundled model: a report never runs your code, but `lampost verify` does")
    model = load_model(cube.attrs["model"], locator()).model
    for parameter in model.parameters:
        if parameter.kind == "text" and parameter.name in cube.coords:
            labels = np.ravel(cube[parameter.name].values).tolist()
            if any(re.search(r"[:./\\]", str(label)) for label in labels if label not in PACKAGED):
                raise Needs(f"the file in `{parameter.name}`, which only `lampost verify` opens")
    return model


def _suspects(values: np.ndarray, done: np.ndarray) -> np.ndarray:
    """Cells to recompute first: blank ones, and those that stand out along the longest axis."""
    suspects = np.zeros(done.shape, dtype=bool)
    suspects.flat[np.flatnonzero(done & np.isnan(values))[:_SUSPECTS]] = True
    if max(done.shape, default=0) < 3 * _STENCIL:
        return suspects
    lines, marks = (np.moveaxis(array, np.argmax(done.shape), 0) for array in (values, suspects))
    with np.errstate(all="ignore"):
        bumps = np.abs(np.diff(lines, _STENCIL - 1, axis=0))
        calm = 1e-9 * np.abs(lines[2:-2]) + 1e-300
        calm[_STENCIL:] += bumps[:-_STENCIL]
        calm[:-_STENCIL] += bumps[_STENCIL:]
        score = np.fmax(bumps / calm, 0.0)
    worst = score.max(axis=0).ravel()
    for line in np.argsort(worst)[-_SUSPECTS:]:
        rest = np.unravel_index(line, score.shape[1:])
        start = score[(slice(None), *rest)].argmax()
        marks[(slice(start, start + _STENCIL), *rest)] = True
    return suspects & done


def _batches(cube: xr.Dataset, method: str) -> Iterator[pd.DataFrame]:
    """Finished cells, from some blocks if there are many: all suspects, then others while time lasts."""
    variables = [name for name in results(cube) if cube[name].attrs.get("method") == method]
    names, status = [*variables, *map(str, cube.coords)], status_variable(method)
    rng = np.random.default_rng(0)

    def finished(block: Block) -> np.ndarray:
        return np.broadcast_to(
            read(cube, block, [status])[status] == np.uint8(Status.DONE), block_shape(block)
        )

    filled = [
        block for block in blocks(cube, variables, _BLOCK_NUMBERS / len(names)) if finished(block).any()
    ]
    searched = [filled[index] for index in rng.permutation(len(filled))[:_BLOCKS_SEARCHED]]
    for block in searched:
        done = finished(block)
        arrays = {
            name: np.broadcast_to(array, done.shape) for name, array in read(cube, block, names).items()
        }
        suspects = np.any([_suspects(arrays[name], done) for name in variables], axis=0)
        order = np.concatenate([np.flatnonzero(suspects), rng.permutation(np.flatnonzero(done & ~suspects))])
        start, size, deadline = 0, _FIRST_BATCH, math.inf
        while start < len(order) and (start < suspects.sum() or time.process_time() < deadline):
            chosen = np.unravel_index(np.sort(order[start : start + size]), done.shape or (1,))
            yield pd.DataFrame({name: np.atleast_1d(array)[chosen] for name, array in arrays.items()})
            # The clock starts late, because the first batch also loads the model.
            deadline = min(deadline, time.process_time() + _SECONDS / len(searched))
            start, size = start + size, min(2 * size, _LARGEST_BATCH)


def _mismatches(
    cube: xr.Dataset, model: Model, method: str, rows: pd.DataFrame
) -> Iterator[tuple[str, int, float]]:
    """The name, row and fresh value of each stored number that the model does not give."""
    derived = study_of(cube).get("derive") or {}
    given = [
        parameter.name
        for parameter in model.parameters
        if parameter.name in cube.coords
        and (cube[parameter.name].attrs.get("role") != "derived" or parameter.name in derived)
    ]
    outputs = [
        output.name
        for output in model.outputs
        if any(cube[name].attrs.get("output") == output.name for name in rows)
    ]
    parameters = {name: rows[name].to_numpy() for name in given}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a cell that now fails is listed as a mismatch
        fresh = lampost.evaluate(
            cube.attrs["model"], methods=method, outputs=outputs or None, invalid="flag", **parameters
        )
    for name in rows:
        if name in given or name not in fresh.variables or fresh[name].dtype.kind not in "iuf":
            continue
        stored, found = rows[name].to_numpy(dtype=float), np.broadcast_to(fresh[name].values, len(rows))
        distance = np.abs(gap(stored, found))
        for row in np.flatnonzero((distance != 0) & ~(np.isnan(stored) & np.isnan(found))):
            if not distance[row] <= model.tolerance(name, float(found[row])) < math.inf:
                yield name, int(row), float(found[row])


@section("Stored against recomputed")
def recomputation(cube: xr.Dataset) -> Iterator[Part]:
    model = _bundled_model(cube)
    checked, total, wrong = 0, 0, 0
    examples: list[tuple[str, float, float, str]] = []
    for method in model.methods:
        if method.is_sampled or method.name not in methods(cube):
            continue
        total += count_states(cube).loc[method.name, "done"]
        for rows in _batches(cube, method.name):
            try:
                found = list(_mismatches(cube, model, method.name, rows))
            except InputError as error:
                reason = plain(error).rstrip(".")
                raise Needs(f"the model to accept the cube's parameters, but it says: {reason}") from None
            for name, row, fresh in found[: _MOST_LISTED - len(examples)]:
                point = {axis: rows[axis].iloc[row] for axis in axes(cube)}
                examples.append((name, rows[name].iloc[row], fresh, describe(cube, point)))
            checked, wrong = checked + len(rows), wrong + len(found)
    if not checked:
        raise Needs("finished cells of a deterministic method")
    yield (
        f"The deterministic methods were run again on {checked:,} of their {total:,} finished cells: "
        "first on those that stand out from their neighbours, then on others at random. "
        f"Stored numbers that differ: {wrong:,}."
    )
    yield Check(
        "Stored numbers equal recomputed ones", 0, wrong, 0, not wrong, "numbers beyond the model's tolerance"
    )
    if examples:
        table = pd.DataFrame(examples, columns=["variable", "stored", "recomputed", "at"])
        yield Table("mismatches", "Stored numbers that the model does not give.", table, ["at"], 15)
