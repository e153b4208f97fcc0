import click


@click.command("pack")
@click.argument("cube")
@click.option("--out", metavar="FILE.zip", help="The file to write [NAME.zip, in this folder].")
def command(cube: str, out: str | None) -> None:
    """Write a cube as one file, which every reading command opens.

    The file holds the study, the model's source unless keep_source was false, and what the calls printed.
    """
    from pathlib import PurePath

    from lampost.cube.packing import pack
    from lampost.execution.limits import human_bytes

    out = out or f"{PurePath(cube).name.removesuffix('.zarr') or 'cube'}.zip"
    click.echo(f"Packed {human_bytes(pack(cube, out))}: {out}")
