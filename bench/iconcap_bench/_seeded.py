"""Models of any size with seeded random weights. They run as fast as trained ones."""

import logging
from pathlib import Path
from typing import Any

import torch

from iconcap_bench._entrants import OURS, Entrant
from iconcap_calibration._decoder import DecoderCalibration, is_finer
from iconcap_edge.bundle import (
    PRECISIONS,
    Bundle,
    DecoderHead,
    Manifest,
    Precision,
    RegionSizes,
    seal,
)
from iconcap_export._command import OPENAI_CLIP
from iconcap_export._vlp import made_up_regions, write_decoder
from iconcap_export._vlp_texts import VOCABULARY, WORD_PIECES
from iconcap_train._vlp import RegionInput, Vlp, VlpConfig


def lower_precisions(field: list[Entrant]) -> list[Precision]:
    """The precisions below FP32 that any of our entrants in `field` may run."""
    wanted = {entrant.precision for entrant in field if entrant.runtime == OURS}
    return [each for each in PRECISIONS[1:] if wanted & {each, "auto"}]


def seeded_vlp(config: VlpConfig) -> Vlp:
    """A VLP model with random weights, initialised as BERT's are."""
    torch.manual_seed(0)
    model = Vlp(config, RegionInput(config)).eval()
    for parameter in model.parameters():
        if parameter.dim() == 2:
            torch.nn.init.normal_(parameter, std=0.02)
    return model


def seeded_clip() -> tuple[Any, Any, Any]:
    """open_clip's ViT-B/32 with random weights, and its image transform and tokenizer."""
    import open_clip

    torch.manual_seed(0)
    logging.getLogger("open_clip").setLevel(logging.ERROR)  # it warns of random weights
    model, _, transform = open_clip.create_model_and_transforms(OPENAI_CLIP)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:  # biases and norms too, so that each one matters
                parameter += 0.02 * torch.randn_like(parameter)
        # As in a trained model, images and texts lean the same way, so scores are above 0.
        shared = torch.randn(model.text_projection.shape[1])
        for norm, matrix in (
            (model.visual.ln_post, model.visual.proj),
            (model.ln_final, model.text_projection),
        ):
            norm.bias += 0.6 * torch.linalg.pinv(matrix).T @ shared
    return model.eval(), transform, open_clip.get_tokenizer(OPENAI_CLIP)


def seeded_decoder(
    config: VlpConfig, precisions: list[Precision], folder: Path, like: Bundle | None = None
) -> Bundle:
    """Write a decoder bundle that has graphs but empty vocabulary files.

    The quality gate is skipped, because random weights make every token nearly a tie. With `like`,
    it gets only the precisions that this bundle has, each by the same recipe.
    """
    for unread in (WORD_PIECES, VOCABULARY):
        (folder / unread).touch()
    head = write_decoder(seeded_vlp(config), folder)
    bundle = seal(folder, Manifest(name="decoder", head=head))
    calibration = DecoderCalibration(bundle, head)
    samples = [made_up_regions(RegionSizes(), seed).decoder_inputs() for seed in (1, 2)]
    passed = {g.precision: is_finer(like, g) for g in like.part(DecoderHead).graphs} if like else {}
    for precision in precisions:
        if not like or precision in passed:
            finer = calibration.make_finer(precision, folder) if passed.get(precision) else None
            head.graphs.append(finer or calibration.make(precision, samples, folder))
    return seal(folder, bundle.manifest)
