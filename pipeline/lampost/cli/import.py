"""`lampost import`: runs made elsewhere as a cube."""

import click

from lampost.cli.common import echo_cube, exit_quickly


@click.command("import")
@click.argument("source")
@click.option(
    "--axes",
    multiple=True,
    metavar="A,B",
    help="The columns that tell runs apart. Default for Hydra: the swept keys; for a dataset: its dimensions.",
)
@click.option("--values", multiple=True, metavar="A,B", help="The measured columns [all other numbers].")
@click.option(
    "--whole", metavar="A,B", help="The axes along one run [one called step or epoch]. '' for none."
)
@click.option("--out", required=True, metavar="CUBE", help="Where to store the cube.")
@click.option("--overwrite", is_flag=True, help="Replace a cube that is there already.")
@click.option("--sheet", metavar="NAME", help="The worksheet to read, if several could be meant.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, if it is in doubt.")
def command(
    source: str,
    axes: tuple[str, ...],
    values: tuple[str, ...],
    whole: str | None,
    out: str,
    overwrite: bool,
    sheet: str | None,
    decimal: str | None,
) -> None:
    """Make a cube from runs made elsewhere.

    SOURCE is a table (CSV, Excel, Parquet, JSON lines), a Hydra multirun folder, or a netCDF or Zarr dataset.

    \b
    lampost import runs.csv --axes N,D --values loss --out runs.zarr
    lampost import multirun/ --out runs.zarr
    """
    exit_quickly()
    from lampost.data.options import ReadOptions
    from lampost.importing.importer import store_runs

    options = ReadOptions(sheet=sheet, decimal=decimal)
    cube, notes = store_runs(source, ",".join(axes), ",".join(values), whole, options, out, overwrite)
    for note in notes:
        click.echo(f"note: {note}.", err=True)
    echo_cube(cube)
