"""`lampost query`: cells of a cube as a table."""

import click

from lampost.cli.common import exit_quickly
from lampost.errors import InputError


@click.command("query")
@click.argument("cube")
@click.option(
    "--sel",
    "selections",
    multiple=True,
    metavar="NAME=VALUES",
    help="A value (width=100), a list (width=10,100) or a range with both ends included (width=10:100) "
    "of an axis, a zip member or a derived coordinate. Repeatable.",
)
@click.option(
    "--nearest", is_flag=True, help="Take the nearest value when a selected one is not in the cube."
)
@click.option(
    "--where", multiple=True, metavar="EXPR", help="Keep cells where this holds, such as 'n_data < width'."
)
@click.option(
    "--vars", "variables", multiple=True, metavar="A,B", help="Variables and coordinates to show [all]."
)
@click.option(
    "--reduce",
    "reductions",
    multiple=True,
    metavar="OP[:AXES]",
    help="min, max, mean, argmin or argmax over axes (argmax:sigma2, mean:width,depth), or over all (max).",
)
@click.option(
    "--format",
    type=click.Choice(["table", "csv", "json", "parquet", "latex"]),
    help="Default: by the suffix of --out, else table.",
)
@click.option(
    "--digits", type=click.IntRange(1, 17), default=6, show_default=True, help="For table and latex."
)
@click.option("--out", metavar="FILE", help="Write to this file and not to stdout.")
def command(
    cube: str,
    selections: tuple[str, ...],
    nearest: bool,
    where: tuple[str, ...],
    variables: tuple[str, ...],
    reductions: tuple[str, ...],
    format: str | None,
    digits: int,
    out: str | None,
) -> None:
    """Select, filter and reduce the cells of a cube, as a table.

    \b
    lampost query CUBE --sel depth=100 --sel nu=1:4 --vars log_evidence
    lampost query CUBE --vars log_evidence --reduce argmax:sigma2 --out best.tex
    """
    exit_quickly()
    sel = {}
    for selection in selections:
        name, equals, values = (part.strip() for part in selection.partition("="))
        if not (name and equals):
            raise InputError(f"--sel takes NAME=VALUES, such as width=100, but got {selection!r}.")
        if name in sel:
            raise InputError(f"--sel names {name} twice. Give one list: --sel {name}=A,B.")
        sel[name] = values
    if len(reductions) > 1:
        raise InputError("--reduce can be given once. For several axes, write --reduce max:width,depth.")

    from lampost_analysis.querying.query import Query
    from lampost_analysis.tables import write_pieces

    condition = " and ".join(f"({text})" if len(where) > 1 else text for text in where) if where else None
    query = Query(cube, sel, condition, ",".join(variables), reductions[0] if reductions else None, nearest)
    write_pieces(query.pieces(), out, format, digits)
    for note in query.notes():
        click.echo(f"note: {note}", err=True)
