"""How long the everyday commands take, from start to exit."""

import os
import shutil

from harness import Result, best_of, lampost_command, middle_round, scratch, show

POINT = ("depth=100", "width=100", "n_data=200", "alpha0=0.5", "nu=2")
NETWORK = ("kernel=ntk", "activation=tanh", "phi=0.5", "psi=0.3", "readout_std=0.5")
OTHER_POINTS = {
    "kernel_ridge": (*NETWORK, "teacher=relu"),
    "kernel_descent": (*NETWORK, "teacher=relu", "learning_rate=0.1", "steps=1e6"),
    "kernel_spectrum": NETWORK,
    "power_law": ("n_data=1e6", "width=1e4", "capacity=1.5", "source=0.4"),
}


def _main_job_twice() -> tuple[float, float]:
    for folder in ("compiled", "results"):
        shutil.rmtree(folder, ignore_errors=True)
    return lampost_command("run").seconds, lampost_command("run", "store=results/again.zarr").seconds


def measure() -> list[Result]:
    with scratch():
        os.environ["NUMBA_CACHE_DIR"] = os.path.abspath("compiled")
        try:
            first = best_of(lambda: lampost_command("eval", "deep_linear", *POINT), repeats=1)
            others = {
                name: lampost_command("eval", name, *point).seconds for name, point in OTHER_POINTS.items()
            }
            cold, warm = middle_round(_main_job_twice() for _ in range(3))
            evaluation = best_of(lambda: lampost_command("eval", "deep_linear", *POINT))
        finally:
            del os.environ["NUMBA_CACHE_DIR"]
        helping = best_of(lambda: lampost_command("--help"))
    main = (
        f"`lampost run`: a million points by three methods, and the report, "
        f"compiling the kernels first. With them cached: {warm:.1f} s"
    )
    return [
        Result("The main job, first time", cold, "s", main, at_most=60),
        Result(
            "The main job, first time over later times",
            cold / warm,
            "×",
            "Those runs, the middle of three pairs",
            at_most=1.4,
        ),
        Result(
            "`lampost eval`, first time", first, "s", "One `deep_linear` point, nothing compiled", at_most=3
        ),
        Result(
            "`lampost eval`, first time, other models",
            max(others.values()),
            "s",
            "The slowest of " + ", ".join(f"`{name}` {seconds:.1f} s" for name, seconds in others.items()),
            at_most=3,
        ),
        Result("`lampost eval`, second time", evaluation, "s", "One `deep_linear` point", at_most=1.5),
        Result("`lampost --help`", helping, "s", "Best of 3", at_most=0.3),
    ]


if __name__ == "__main__":
    show(measure())
