"""`iconcap-edge caption`."""

import sys
from contextlib import nullcontext
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from iconcap_edge._captioner import DEFAULT_TOP, Captioner
from iconcap_edge._errors import InputError
from iconcap_edge._inputs import find_images
from iconcap_edge._outputs import as_json, as_text, new_text_file, printable
from iconcap_edge._search import Search
from iconcap_edge._vocabulary import LANGUAGES
from iconcap_edge.cli._options import (
    DEFAULT_MODEL,
    SOME_INPUTS_FAILED,
    Backend,
    Model,
    Offline,
    Precision,
    Threads,
)

app = typer.Typer()


class _Format(str, Enum):
    text = "text"
    jsonl = "jsonl"


def _search(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Search, for a model with a decoder")


@app.command()
def caption(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Files, folders, or - for standard input."),
    ],
    model: Model = DEFAULT_MODEL,
    backend: Backend = "auto",
    precision: Precision = "auto",
    threads: Threads = None,
    offline: Offline = False,
    language: Annotated[
        str, typer.Option(metavar="CODE", help=f"One of {', '.join(LANGUAGES)}.")
    ] = "en",
    top: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"List this many subjects. Default: {DEFAULT_TOP}, in jsonl only."
        ),
    ] = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Accept subjects from here on. Default: the model's."),
    ] = None,
    beams: Annotated[int | None, _search("Captions to grow side by side; 1 is greedy.")] = None,
    length_bonus: Annotated[float | None, _search("Added to the score for each step.")] = None,
    min_tokens: Annotated[int | None, _search("The fewest word pieces.")] = None,
    max_tokens: Annotated[int | None, _search("The most steps.")] = None,
    no_repeat_ngram: Annotated[int | None, _search("No run this long comes twice.")] = None,
    output_format: Annotated[_Format, typer.Option("--format")] = _Format.text,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file to write.")
    ] = None,
) -> None:
    """Print what each image depicts."""
    failed = False
    with (
        Captioner(
            model,
            backend=backend,
            precision=precision,
            language=language,
            threads=threads,
            top=top or DEFAULT_TOP,
            min_confidence=min_confidence,
            search=Search(
                beams=beams,
                length_bonus=length_bonus,
                min_tokens=min_tokens,
                max_tokens=max_tokens,
                no_repeat_ngram=no_repeat_ngram,
            ),
            offline=offline,
        ) as captioner,
        new_text_file(output) if output else nullcontext(sys.stdout) as out,
    ):
        for result in captioner._caption_all(find_images(inputs, captioner._pipeline.accepts)):
            if isinstance(result, InputError):
                failed = True
                print(f"error: {printable(str(result))}", file=sys.stderr)
            if output_format is _Format.jsonl:
                print(as_json(result), file=out, flush=True)
            elif not isinstance(result, InputError):
                print(as_text(result, with_subjects=top is not None), file=out, flush=True)
    if failed:
        raise typer.Exit(SOME_INPUTS_FAILED)
