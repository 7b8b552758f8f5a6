"""`iconcap-edge teach`."""

from pathlib import Path
from typing import Annotated

import typer

from iconcap_edge._models import open_model
from iconcap_edge._stage import check_precision
from iconcap_edge._vocabulary import check_language
from iconcap_edge.cli._options import (
    DEFAULT_MODEL,
    Backend,
    Crop,
    Language,
    Model,
    Offline,
    OutputFolder,
    Precision,
    Threads,
)

app = typer.Typer()


@app.command()
def teach(
    labels: Annotated[
        Path, typer.Argument(help="CSV or XLSX with the column file, and notations or caption.")
    ],
    output: OutputFolder,
    model: Model = DEFAULT_MODEL,
    language: Language = "en",
    crop: Crop = False,
    backend: Backend = "auto",
    precision: Precision = "auto",
    threads: Threads = None,
    offline: Offline = False,
) -> None:
    """Make a model that has learned a museum's subjects and captions."""
    from iconcap_edge.teach import _teaching

    check_language(language)
    check_precision(precision)
    course = _teaching.Course(labels, language, crop, backend, precision, threads)
    print(_teaching.teach(open_model(model, offline=offline), course, output))
