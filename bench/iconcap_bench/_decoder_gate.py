"""Judges a trained decoder by `calibrate`'s gate: how often it chooses FP32's next token."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from iconcap_bench._contender import baselines, started, take_turns
from iconcap_bench._entrants import OURS, Entrant
from iconcap_calibration._decoder import MIN_AGREEMENT, DecoderCalibration
from iconcap_edge.backends import CpuBackend, open_backend
from iconcap_edge.base import Array, SetupError
from iconcap_edge.bundle import Bundle, DecoderHead, RegionSizes
from iconcap_edge.cli import BERT
from iconcap_edge.images import Source
from iconcap_edge.regions import Regions, read_regions
from iconcap_edge.vlp import Candidates, load_trie, open_decoder

_Captioned = tuple[Regions, Sequence[int]]


def next_token_agreement(bundle: Bundle, files: list[str]) -> dict[str, dict[str, float]]:
    """How often each lower precision of a bundle chooses FP32's next token."""
    head = _head(bundle)
    calibration = DecoderCalibration(bundle, head)
    inputs = [calibration.read(file) for file in files]
    found = {g.precision: calibration.agreement(bundle, g, inputs) for g in head.graphs[1:]}
    return {k: {"next_token": float(v.mean()), "places": len(v)} for k, v in found.items()}


def judge(
    field: list[Entrant], threads: int, bundle: Bundle, checkpoint: Path, files: list[str]
) -> list[dict[str, Any]]:
    """A row for each entrant. Ours run `bundle`, and the others the checkpoint behind it."""
    head = _head(bundle)
    if not isinstance(head.takes, RegionSizes):
        raise SetupError("bad_setting", "--checkpoint is for a decoder that takes regions")
    turns: list[_Captioned] = []
    trie = load_trie(bundle)
    with closing(open_decoder(bundle, CpuBackend(threads), "fp32", head.search)) as exact:
        for name in files:
            with Source.of(name).open() as file:
                regions = read_regions(file, head.takes)
            tokens = exact.write([regions.decoder_inputs()], trie)[0].tokens
            turns.append((regions, tokens[: head.search.max_tokens - 1]))
    with started(field, _Worker, bundle.folder, checkpoint, threads) as contenders:
        chosen = take_turns(contenders, "choose", turns, "Following FP32's captions")
        agreed = [
            np.concatenate(chosen[each]) == np.concatenate(chosen[baseline])
            for each, baseline in baselines(contenders).items()
        ]
    return [
        {
            "trained": {"next_token": float(each.mean()), "places": len(each)},
            "passes_gate": bool(each.mean() >= MIN_AGREEMENT),
        }
        for each in agreed
    ]


def _head(bundle: Bundle) -> DecoderHead:
    if not (head := bundle.manifest.find(DecoderHead)):
        message = "to measure quality on regions, give a VLP bundle as --model"
        raise SetupError("bad_setting", message)
    return head


class _Worker:
    def __init__(self, entrant: Entrant, folder: Path, checkpoint: Path, threads: int) -> None:
        bundle = Bundle.open(folder)
        head, trie = _head(bundle), load_trie(bundle)
        self._follow: Callable[[Regions, Sequence[int]], Candidates]
        if entrant.runtime == OURS:
            backend = open_backend(entrant.backend, threads)
            ours = open_decoder(bundle, backend, entrant.precision, head.search)
            self._follow = lambda image, tokens: ours.follow(image.decoder_inputs(), tokens, trie)
            return

        from iconcap_bench._pytorch import PyTorchDecoder
        from iconcap_train._trained import load_any

        model = load_any(checkpoint, None, BERT).model
        if (model.config.layers, model.config.vocabulary) != (head.sizes.layers, head.sizes.tokens):
            raise SetupError("wrong_weights", f"{folder} was not exported from {checkpoint}")
        reference = PyTorchDecoder(entrant, model, threads)
        self._follow = lambda image, tokens: reference.follow(image, tokens, trie)

    def choose(self, turn: _Captioned) -> Array:
        """The best token at each position of the caption."""
        return self._follow(*turn).tokens[:, 0]
