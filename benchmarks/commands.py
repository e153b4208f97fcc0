"""How long the everyday commands take, from start to exit."""

import os

from harness import Result, best_of, lampost_command, scratch, show

POINT = ("depth=100", "width=100", "n_data=200", "alpha0=0.5", "nu=2")


def measure() -> list[Result]:
    with scratch():
        os.environ["NUMBA_CACHE_DIR"] = os.path.abspath("compiled")
        try:
            first = best_of(lambda: lampost_command("eval", "deep_linear", *POINT), repeats=1)
            cold = lampost_command("run").seconds
            warm = lampost_command("run", "store=again.zarr").seconds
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
            "`lampost eval`, first time", first, "s", "One `deep_linear` point, nothing compiled", at_most=3
        ),
        Result("`lampost eval`, second time", evaluation, "s", "One `deep_linear` point", at_most=1.5),
        Result("`lampost --help`", helping, "s", "Best of 3", at_most=0.3),
    ]


if __name__ == "__main__":
    show(measure())
