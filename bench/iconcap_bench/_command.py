"""`iconcap-edge bench`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from iconcap_bench._labels import Example, read_labels
from iconcap_bench._table import as_markdown
from iconcap_edge._errors import SetupError
from iconcap_edge._inputs import image_files
from iconcap_edge._outputs import new_text_file
from iconcap_edge.cli._options import DEFAULT_MODEL, Model, Threads, needs_extra

app = typer.Typer()


@app.command()
def bench(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Images and folders, or one .jsonl file of labelled images."
        ),
    ],
    model: Model = DEFAULT_MODEL,
    precision: Annotated[
        list[str] | None,
        typer.Option(metavar="auto|fp32|fp16|int8", help="May be repeated. Default: auto."),
    ] = None,
    threads: Threads = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first N images.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also write JSON, to a new file."),
    ] = None,
) -> None:
    """Measure speed and quality beside eager PyTorch, in one run."""
    with needs_extra("bench", "torch", "transformers"):
        from iconcap_bench import _captioning, _machine

    examples = _examples(inputs)[:limit]
    with new_text_file(output) if output else nullcontext() as file:
        report = _captioning.run(
            examples, model, precision or [], threads or _machine.usable_cores()
        )
        print(as_markdown(report))
        if file:
            print(json.dumps(report, indent=2), file=file)


def _examples(inputs: list[str]) -> list[Example]:
    if not any(name.lower().endswith(".jsonl") for name in inputs):
        return [Example(file) for file in image_files(inputs)]
    if len(inputs) > 1:
        raise SetupError("bad_setting", "give one file of labels, or images, but not both")
    return read_labels(Path(inputs[0]))
