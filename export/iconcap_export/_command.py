"""`iconcap-edge export`."""

from typing import Annotated

import typer

from iconcap_edge.cli._options import OutputFolder, needs_extra

_SIGLIP = "google/siglip2-base-patch16-224"
_SIGLIP_REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"

app = typer.Typer()
export = typer.Typer(help="Turn PyTorch models into bundles.", no_args_is_help=True)
app.add_typer(export, name="export")


@export.command()
def siglip(
    output: OutputFolder,
    checkpoint: Annotated[str, typer.Option(help="A name on the hub, or a folder.")] = _SIGLIP,
    revision: Annotated[str | None, typer.Option(help="A commit of the checkpoint.")] = None,
) -> None:
    """Export a SigLIP vision tower in FP32, and check it against transformers."""
    with needs_extra("export"):
        from iconcap_export._siglip import export_siglip

    revision = revision or (_SIGLIP_REVISION if checkpoint == _SIGLIP else None)
    difference = export_siglip(checkpoint, revision, output)
    print(f"Wrote {output}; the largest difference from transformers is {difference:.1e}")
