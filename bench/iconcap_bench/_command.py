"""`iconcap-edge bench`."""

import json
from contextlib import nullcontext
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from iconcap_bench._labels import Example, read_labels
from iconcap_bench._table import as_markdown
from iconcap_edge._errors import SetupError
from iconcap_edge._inputs import image_files
from iconcap_edge._models import open_model
from iconcap_edge._outputs import new_text_file
from iconcap_edge._regions import is_region_file
from iconcap_edge.cli._options import DEFAULT_MODEL, Model, Threads, needs_extra

app = typer.Typer()
_FORMAT = 1
_DECODER_ROUNDS = 12


class _Suite(str, Enum):
    captioner = "captioner"
    decoder = "decoder"


@app.command()
def bench(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="Images and folders, or one .jsonl file of labelled images. For the decoder, "
            "regions on which to compare the precisions of --model.",
        ),
    ] = None,
    suite: Annotated[_Suite, typer.Option(help="What to measure.")] = _Suite.captioner,
    model: Model = DEFAULT_MODEL,
    precision: Annotated[
        list[str] | None,
        typer.Option(metavar="auto|fp32|fp16|int8", help="May be repeated."),
    ] = None,
    threads: Threads = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first N images.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also write JSON, to a new file."),
    ] = None,
) -> None:
    """Measure speed and quality beside eager PyTorch, in one run."""
    with needs_extra("bench", "torch", "transformers", "onnx"):
        from iconcap_bench import _captioning, _contender, _decoding, _machine

    threads = threads or _machine.usable_cores()
    report: dict[str, Any] = {"format": _FORMAT, "suite": suite.value, "threads": threads}
    with new_text_file(output) if output else nullcontext() as file:
        if suite is _Suite.decoder:
            if inputs:
                files = image_files(inputs, is_region_file)
                report["agreement"] = _decoding.next_token_agreement(open_model(model), files)
            field = _contender.entrants(precision or ["fp32", "auto"])
            report |= _decoding.run(field, threads, limit or _DECODER_ROUNDS)
        else:
            examples = _examples(inputs)[:limit]
            report |= _captioning.run(
                examples, model, _contender.entrants(precision or ["auto"]), threads
            )
        report |= {"hardware": _machine.hardware(), "versions": _machine.versions()}
        print(as_markdown(report))
        if file:
            print(json.dumps(report, indent=2), file=file)


def _examples(inputs: list[str] | None) -> list[Example]:
    if not inputs:
        raise SetupError("bad_setting", "give images, folders or a .jsonl file of labels")
    if not any(name.lower().endswith(".jsonl") for name in inputs):
        return [Example(file) for file in image_files(inputs)]
    if len(inputs) > 1:
        raise SetupError("bad_setting", "give one file of labels, or images, but not both")
    return read_labels(Path(inputs[0]))
