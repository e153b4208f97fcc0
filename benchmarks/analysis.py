"""Queries and reports on a large cube, as whole commands. `python analysis.py 1e7` takes a smaller one."""

import sys
import tempfile
from pathlib import Path

from harness import Result, best_of, lampost_command, show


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
    lampost_command("run", study, f"store={cube}")


def measure(points: float = 1e8) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        cube = Path(folder, "large.zarr")
        _sweep(cube, points)
        query = ("query", cube, "--vars", "variance_ratio", "--format", "csv")
        sliced = best_of(
            lambda: lampost_command(*query, "--sel", "depth=1000", "--sel", "n_data=500", "--sel", "nu=4")
        )
        reduction = lampost_command(*query, "--reduce", "argmax:nu", watch_memory=True)
        report = lampost_command("report", cube, watch_memory=True)
    size = f"a `deep_linear` cube of {points:,.0f} points"
    return [
        Result("Slice of a cube", sliced, "s", f"`lampost query --sel` on {size}, with start-up", at_most=2),
        Result(
            "Memory of a whole-cube reduction",
            reduction.peak_gb,
            "GB",
            f"peak of `lampost query --reduce argmax:nu` on {size}, which took {reduction.seconds:.1f} s",
            at_most=1,
        ),
        Result(
            "Memory of a report",
            report.peak_gb,
            "GB",
            f"peak of `lampost report` on {size}, which took {report.seconds:.1f} s",
            at_most=1,
        ),
    ]


if __name__ == "__main__":
    show(measure(*map(float, sys.argv[1:])))
