from typing import TYPE_CHECKING

import click

from lampost.cli.common import echo_rows

if TYPE_CHECKING:
    from lampost.contract.model import Model


@click.command("list")
@click.argument("model", required=False)
def command(model: str | None) -> None:
    """List the studies, models and clusters, or describe one MODEL in full."""
    import textwrap
    from pathlib import Path

    from lampost.config.compose import group_options
    from lampost.config.hydra_source import read_file
    from lampost.plugins.loading import load_model
    from lampost.plugins.registry import registered_models
    from lampost.plugins.user_code import locator

    if model is not None:
        return _describe(load_model(model, locator()).model)
    click.echo("Studies (lampost run NAME)")
    echo_rows(
        [[name, read_file(path)[0].get("description", "")] for name, path in group_options("study").items()],
        "  ",
    )
    click.echo("\nModels (lampost list NAME explains each parameter and output)")
    for name in registered_models():
        found = load_model(name, locator()).model
        click.echo(f"  {name}: {_headline(found)}")
        for field in ("parameters", "outputs", "methods"):
            names = ", ".join(each.name for each in getattr(found, field))
            click.echo(
                textwrap.fill(names, 100, initial_indent=f"    {field:<12}", subsequent_indent=" " * 16)
            )
    click.echo("\nClusters (cluster=NAME)")
    clusters = {name: read_file(path)[1] for name, path in group_options("cluster", Path.cwd()).items()}
    echo_rows(
        [
            [name, text.splitlines()[0][1:].strip() if text[0] == "#" else ""]
            for name, text in clusters.items()
        ],
        "  ",
    )


def _headline(model: "Model") -> str:
    return (model.__doc__ or "").strip().partition("\n")[0]


def _describe(model: "Model") -> None:
    from lampost.contract.variables import variables_of

    click.echo(f"{model.name}: {_headline(model)}\n\nParameters")
    rows = []
    for parameter in model.parameters:
        default = "" if parameter.default is None else f"; default {parameter.default}"
        rows.append([parameter.name, f"{parameter.description} ({parameter.domain}{default})".strip()])
    echo_rows(rows, "  ")
    for method in model.methods:
        click.echo(f"\nVariables of the method {method.name}")
        echo_rows([[variable.name, variable.long_name] for variable in variables_of(model, method)], "  ")
