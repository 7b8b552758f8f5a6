"""`iconcap-edge models`."""

from pathlib import Path
from typing import Annotated

import typer

from iconcap_edge import _models
from iconcap_edge._bundle import Bundle
from iconcap_edge._errors import SetupError

app = typer.Typer()
models = typer.Typer()
app.add_typer(models, name="models")


@models.callback(invoke_without_command=True)
def list_models(context: typer.Context) -> None:
    """List the models on this machine, or fetch one."""
    if context.invoked_subcommand is None:
        for name in _models.model_names():
            print(f"{name}: {_state(name)}")


@models.command()
def pull(
    name: Annotated[str, typer.Argument(help="A built-in model.")] = _models.DEFAULT_MODEL,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Also write a copy for another machine."
        ),
    ] = None,
) -> None:
    """Fetch a model ahead of its first use, repair it, or bring it up to date."""
    if output:
        _models.pull(name, output)
    print(f"{name} is in {output or _models.install(name).folder}")


def _state(name: str) -> str:
    folder = _models.models_folder() / name
    if not folder.exists():
        return f"not fetched yet; its first use puts it in {folder}"
    try:
        bundle = Bundle.open(folder)
        bundle.check()
    except SetupError as error:
        return error.message
    manifest = bundle.manifest
    graphs = [graph for stage in manifest.graph_stages() for graph in stage.graphs]
    precisions = ", ".join(dict.fromkeys(graph.precision for graph in graphs))
    megabytes = sum(record.size for record in manifest.files.values()) / 1e6
    state = f"revision {manifest.revision}; {precisions}; {megabytes:.0f} MB in {folder}"
    is_built_in = name in _models.built_in_names()
    if is_built_in and _models.shipped(name).manifest.revision != manifest.revision:
        state += f"; `models pull {name}` replaces it with this release's"
    return state
