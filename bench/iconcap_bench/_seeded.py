"""Models of any size with seeded weights. They take the time that trained ones would."""

from pathlib import Path

import torch

from iconcap_bench._entrants import OURS, Entrant
from iconcap_calibration._decoder import DecoderCalibration
from iconcap_edge._bundle import Bundle, seal
from iconcap_edge._manifest import PRECISIONS, DecoderHead, Precision
from iconcap_export._vlp import made_up_regions, write_decoder
from iconcap_export._vlp_texts import VOCABULARY, WORD_PIECES
from iconcap_train._vlp import RegionInput, Vlp, VlpConfig


def lower_precisions(field: list[Entrant]) -> list[Precision]:
    """Those that someone in `field` may run."""
    wanted = {entrant.precision for entrant in field if entrant.runtime == OURS}
    return [each for each in PRECISIONS[1:] if wanted & {each, "auto"}]


def seeded_vlp(config: VlpConfig) -> Vlp:
    """Initialised as BERT is."""
    torch.manual_seed(0)
    model = Vlp(config, RegionInput(config)).eval()
    for parameter in model.parameters():
        if parameter.dim() == 2:
            torch.nn.init.normal_(parameter, std=0.02)
    return model


def seeded_decoder(config: VlpConfig, precisions: list[Precision], folder: Path) -> Bundle:
    """Graphs alone, and no gate: random weights make every token nearly a tie."""
    for unread in (WORD_PIECES, VOCABULARY):
        (folder / unread).touch()
    bundle = write_decoder(seeded_vlp(config), folder)
    head = bundle.manifest.head
    assert isinstance(head, DecoderHead)
    calibration = DecoderCalibration(bundle, head)
    samples = [made_up_regions(head.takes, seed).decoder_inputs() for seed in (1, 2)]
    for precision in precisions:
        head.graphs += calibration.make(precision, samples, folder)
    return seal(folder, bundle.manifest)
