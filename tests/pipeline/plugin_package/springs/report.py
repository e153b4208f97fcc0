from lampost_analysis.sections import Check, section


@section("Twice the stretch")
def quadratic(cube):
    ratio = cube.energy.sel(stretch=2) / cube.energy.sel(stretch=1)
    yield Check.within("four times the energy", 4, float(ratio), 0, 1e-12)
