"""`iconcap-edge calibrate`."""

from enum import Enum
from typing import Annotated

import typer

from iconcap_edge._bundle import PRECISIONS
from iconcap_edge._inputs import image_files
from iconcap_edge._models import open_model
from iconcap_edge.cli._options import DEFAULT_MODEL, Model, OutputFolder, needs_extra

app = typer.Typer()


class _Lower(str, Enum):
    fp16 = "fp16"
    int8 = "int8"


@app.command()
def calibrate(
    images: Annotated[list[str], typer.Argument(help="Files or folders of typical artworks.")],
    output: OutputFolder,
    model: Model = DEFAULT_MODEL,
    precision: Annotated[
        list[_Lower] | None, typer.Option(help="May be repeated. Default: both.")
    ] = None,
    merge: Annotated[
        float, typer.Option(min=0, max=0.9, help="Share of tokens that INT8 merges halfway.")
    ] = 0.2,
) -> None:
    """Write a copy of a model with FP16 and INT8 graphs made from your images."""
    with needs_extra("calibration"):
        from iconcap_calibration import _calibrate

    precisions = [each for each in PRECISIONS if each in (precision or list(_Lower))]
    files = image_files(images)
    bundle = _calibrate.calibrate(open_model(model), files, precisions, merge, output)
    for graph in bundle.manifest.vision.graphs:
        if graph.precision in precisions:
            gate = "{mean_cosine:.4f} (worst {min_cosine:.4f}) on {images:.0f} held-out images"
            print(f"{graph.precision}: cosine with FP32 {gate.format(**graph.gate)}")
    print(f"Wrote {output}")
