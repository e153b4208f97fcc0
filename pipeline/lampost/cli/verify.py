import click


@click.command("verify")
@click.argument("cube")
@click.option(
    "--cells",
    default=8,
    type=click.IntRange(0),
    show_default=True,
    help="Cells to recompute for each method.",
)
@click.option("--seed", type=click.IntRange(0), help="Recompute the same cells each time.")
def command(cube: str, cells: int, seed: int | None) -> int:
    """Check every chunk's checksum, and recompute random cells."""
    from lampost.cube.chunks import load_cube
    from lampost.cube.integrity import find_damage
    from lampost.engine.verifying import recompute

    opened = load_cube(cube)
    count, faults = find_damage(opened)
    for key, fault in faults.items():
        click.echo(f"{key}: {fault}")
    remedy = "Import the runs again" if "imported" in opened.layout.attrs else "Run the study again"
    verdict = f"{len(faults):,} damaged. {remedy} to mend them." if faults else "all intact."
    click.echo(f"Checksums of {count:,} chunks: {verdict}")
    if not cells:
        return int(bool(faults))
    result = recompute(opened, cells, seed)
    for method, reason in result.left_out.items():
        click.echo(
            f"{f'No cells of {method} were' if result.cells else 'No cells were'} recomputed: {reason}"
        )
    if result.cells and not any(result.cells.values()):
        click.echo("No cells were recomputed: none is finished.")
    if not any(result.cells.values()):
        return int(bool(faults))
    for mismatch in result.mismatches:
        click.echo(mismatch)
    counts = ", ".join(
        f"{number} {method}" + " (with mpmath)" * (result.precise and method == "exact")
        for method, number in result.cells.items()
    )
    verdict = (
        "some differ, so the cube was altered or its model is not repeatable. Sweep into a new store."
        if result.mismatches
        else "all agree."
    )
    click.echo(f"Recomputed cells, {counts}: {verdict}")
    return int(bool(faults or result.mismatches))
