"""`lampost report`: a cube's claims, figures and tables."""

import click


@click.command("report")
@click.argument("cube")
@click.option("--out", metavar="DIR", help="The report's folder [NAME-report, beside NAME.zarr].")
@click.option("--style", metavar="STYLE", help="A matplotlib style, by name or file, laid over lampost's.")
@click.option("--laws", metavar="FILE", help="A YAML file of laws to fit and test, beside the study's own.")
def command(cube: str, out: str | None, style: str | None, laws: str | None) -> int:
    """Write a cube's report: claims, figures and tables.

    The folder gets index.html, results.json, figures/ and tables/. The exit status is 1 if a check fails.
    """
    return write_report(cube, out, style, laws)


def write_report(cube: str, out: str | None = None, style: str | None = None, laws: str | None = None) -> int:
    """Write the report, print its verdicts and its path, and return the exit status."""
    from lampost_analysis import report

    written = report(cube, out, style=style, laws=laws)
    click.echo(written.summary())
    click.echo(f"Report: {written.path}")
    return 0 if written.passed else 1
