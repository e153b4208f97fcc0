"""Queries and reports on a large cube, as whole commands. `python analysis.py 1e7` takes a smaller one."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import Result, best_of, show


def _lampost(*arguments: object) -> tuple[float, float]:
    """Run a command, and return its seconds and the peak memory of all its processes in GB."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "lampost", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, stdout=output, stderr=output)
        peak = 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.02)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{output.read()[-2000:]}")
    return time.perf_counter() - start, peak / 1e9


def _sweep(cube: Path, points: float) -> None:
    study = cube.with_suffix(".yaml")
    study.write_text(
        f"""
model: deep_linear
grid:
  lambda_post: {{log: [0.01, 100, {round(points / 1e5)}]}}
  depth: {{range: [100, 2000, 100]}}
  n_data: {{range: [100, 2000, 100]}}
  nu: {{log: [0.25, 4, 250]}}
  alpha0: 0.5
methods: [exact]
outputs: [variance_ratio]
report: false
"""
    )
    _lampost("run", study, f"store={cube}")


def measure(points: float = 1e8) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        cube = Path(folder, "large.zarr")
        _sweep(cube, points)
        query = ("query", cube, "--vars", "variance_ratio", "--format", "csv")
        sliced = best_of(
            lambda: _lampost(*query, "--sel", "depth=1000", "--sel", "n_data=500", "--sel", "nu=4")
        )
        reduction = _lampost(*query, "--reduce", "argmax:nu")
        report = _lampost("report", cube)
    size = f"a `deep_linear` cube of {points:,.0f} points"
    return [
        Result("Slice of a cube", sliced, "s", f"`lampost query --sel` on {size}, with start-up", at_most=2),
        Result(
            "Memory of a whole-cube reduction",
            reduction[1],
            "GB",
            f"peak of `lampost query --reduce argmax:nu` on {size}, which took {reduction[0]:.1f} s",
            at_most=1,
        ),
        Result(
            "Memory of a report",
            report[1],
            "GB",
            f"peak of `lampost report` on {size}, which took {report[0]:.1f} s",
            at_most=1,
        ),
    ]


if __name__ == "__main__":
    show(measure(*map(float, sys.argv[1:])))
