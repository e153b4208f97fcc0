import click

from lampost.cli.common import echo_json, echo_tallies, format_option


@click.command("status")
@click.argument("cube")
@click.option(
    "--failures",
    default=20,
    type=click.IntRange(0),
    show_default=True,
    help="Failed cells to show for each method.",
)
@format_option
def command(cube: str, failures: int, output_format: str) -> int:
    """Count a cube's cells by state, and say why any failed. It works during a run."""
    from lampost.cube.census import census
    from lampost.cube.chunks import load_cube
    from lampost.status import Status

    opened = load_cube(cube)
    layout, tallies = opened.layout, census(opened, failures)
    shape = dict(zip(layout.grid.dims, layout.grid.shape, strict=True))
    if output_format == "json":
        methods = {
            method: {state.name.lower(): tally.counts[state] for state in Status}
            | {"damaged": tally.unreadable}
            | {"examples": [vars(each) | {"status": each.status.name.lower()} for each in tally.examples]}
            for method, tally in tallies.items()
        }
        echo_json(
            {
                "store": opened.storage.location,
                "model": layout.attrs["model"],
                "shape": shape,
                "methods": methods,
            }
        )
    else:
        axes = " × ".join(f"{size:,} {name}" for name, size in shape.items()) or "one point"
        click.echo(f"{opened.storage.location}: {layout.attrs['model']}, {axes}")
        echo_tallies(tallies, failures)
        if incoming := [name for stored in layout.methods.values() for name in stored.incoming]:
            click.echo(f"Being added, and hidden until every done cell has them: {', '.join(incoming)}")
    return int(any(tally.counts[Status.FAILED] or tally.unreadable for tally in tallies.values()))
