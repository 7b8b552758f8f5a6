"""A VLP model to an FP32 bundle, checked against the PyTorch reference."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save

from iconcap_calibration._network import save_parts
from iconcap_edge._bundle import Bundle, new_folder, seal
from iconcap_edge._decoder import KNOWN_STEPS, Decoder
from iconcap_edge._errors import SetupError
from iconcap_edge._manifest import (
    Credit,
    DecoderHead,
    DecoderSizes,
    Manifest,
    RegionSizes,
    SearchDefaults,
)
from iconcap_edge._regions import Regions
from iconcap_edge._weights import Array
from iconcap_edge._word_pieces import END
from iconcap_edge.backends._onnxruntime import CpuBackend
from iconcap_export._detector import Reference, check_detector, write_detector
from iconcap_export._vlp_graphs import build_decoder
from iconcap_export._vlp_texts import TEXTS, VOCABULARY, WORD_PIECES, write_texts
from iconcap_train._faster_rcnn import FasterRcnn
from iconcap_train._vlp import RegionInput, Vlp

_MAX_DIFFERENCE = 1e-3  # in a logit
_KNOWN = "decoder.known.safetensors"


@dataclass(frozen=True)
class VlpSource:
    model: Vlp
    name: str  # for the credits
    tokenizer: str
    whole_texts: bool = False


def export_vlp(
    source: VlpSource, output: Path, detector: tuple[FasterRcnn, Reference] | None = None
) -> float:
    """Returns the largest difference from the reference's logits that the check saw."""
    if detector:
        _require_fit(detector[0], source)
    with new_folder(output) as draft:
        tokens = source.model.config.vocabulary
        write_texts(draft, source.tokenizer, tokens, source.whole_texts)
        manifest = write_decoder(source.model, draft).manifest
        head = manifest.head
        assert isinstance(head, DecoderHead)
        head.whole_texts = TEXTS if source.whole_texts else None
        manifest.name = output.resolve().name
        manifest.credits = [
            Credit(what="decoder", source=source.name, licence="the checkpoint's"),
            Credit(what="vocabulary", source="https://iconclass.org", licence="CC0-1.0"),
        ]
        if detector:
            vision = write_detector(detector[0], draft)
            check_detector(vision, detector[1])
            manifest.vision = vision.manifest.vision
            manifest.credits += vision.manifest.credits
        difference = _check(seal(draft, manifest), head, source.model)
    return difference


def write_decoder(model: Vlp, folder: Path) -> Bundle:
    """Add the graphs to a folder that holds the word pieces and the vocabulary."""
    sizes, takes = _sizes(model)
    weights = {name: values.numpy() for name, values in model.state_dict().items()}
    search = SearchDefaults()
    search.max_tokens = min(search.max_tokens, sizes.positions - sizes.prefix)
    head = DecoderHead(
        graphs=[save_parts(build_decoder(weights, sizes), folder, "decoder", "fp32")],
        known=_KNOWN,
        sizes=sizes,
        takes=takes,
        word_pieces=WORD_PIECES,
        vocabulary=VOCABULARY,
        search=search,
    )
    _write_known(model, head, folder)
    return seal(folder, Manifest(name="decoder", head=head))


def made_up_regions(sizes: RegionSizes, seed: int) -> Regions:
    """Like a detector's in range and sparseness."""
    chance, count = np.random.default_rng(seed), sizes.regions
    features = (2 * chance.normal(-0.7, 1, (count, sizes.features))).clip(min=0).astype(np.float16)
    scores = chance.dirichlet(np.full(sizes.classes, 2 / sizes.classes), count)
    corners = np.sort(chance.uniform(0, 800, (count, 2, 2)), axis=1).reshape(count, 4)
    boxes = np.column_stack([corners, scores.argmax(axis=1), scores.max(axis=1)])
    return Regions(*(part.astype(np.float32) for part in (features, scores, boxes)))


def _require_fit(detector: FasterRcnn, source: VlpSource) -> None:
    gives, takes = detector.gives, _sizes(source.model)[1]
    if gives != takes:
        raise SetupError(
            "wrong_weights",
            f"{detector.name} gives {gives.features} features and {gives.classes} class scores "
            f"per region, but {source.name} takes {takes.features} and {takes.classes}",
        )


def _sizes(model: Vlp) -> tuple[DecoderSizes, RegionSizes]:
    config, visual = model.config, model.visual
    assert isinstance(visual, RegionInput)
    takes = RegionSizes(features=visual.features, classes=visual.classes)
    if config.positions <= takes.regions + 2 + KNOWN_STEPS:
        message = f"its {config.positions} positions leave no room for a caption after the regions"
        raise SetupError("unsupported_model", message)
    sizes = DecoderSizes(
        layers=config.layers,
        heads=config.heads,
        head_width=config.width // config.heads,
        tokens=config.vocabulary,
        prefix=takes.regions + 2,
        positions=config.positions,
    )
    return sizes, takes


@torch.inference_mode()
def _reference_logits(model: Vlp, regions: Regions, tokens: list[int]) -> Array:
    """(len(tokens) + 1, vocabulary)."""
    cache, rows = model.prefill(tuple(torch.from_numpy(part)[None] for part in regions)), []
    for word in [None, *torch.tensor(tokens, dtype=torch.long)[:, None]]:
        logits, cache = model.step(cache, word)
        rows.append(logits[0].numpy())
    return np.stack(rows)


def _write_known(model: Vlp, head: DecoderHead, folder: Path) -> None:
    regions = made_up_regions(head.takes, seed=0)
    tokens = np.random.default_rng(0).integers(END + 2, head.sizes.tokens, KNOWN_STEPS - 1)
    logits = _reference_logits(model, regions, tokens.tolist()).max(axis=1)
    known = regions.decoder_inputs() | {"tokens": tokens, "logits": logits}
    known["features"] = known["features"].astype(np.float16)  # they were made to fit
    (folder / _KNOWN).write_bytes(save(known))


def _check(bundle: Bundle, head: DecoderHead, model: Vlp) -> float:
    """Beam search on a batch, and then the reference's logits along the captions that it found."""
    images = [made_up_regions(head.takes, seed) for seed in (1, 2)]
    steps = {"beams": 3, "min_tokens": KNOWN_STEPS - 1, "max_tokens": KNOWN_STEPS}
    search = head.search.model_copy(update=steps)
    with closing(Decoder(bundle, head.graphs[0], CpuBackend(None), search)) as decoder:
        differences = [decoder.disagreement()]
        beams = decoder.write([image.decoder_inputs() for image in images])
    for image, beam in zip(images, beams, strict=True):
        tokens = [*beam.tokens, END][: max(1, len(beam.logits))]
        expected = _reference_logits(model, image, tokens[:-1])[range(len(tokens)), tokens]
        differences.append(np.abs(expected - (beam.logits or np.nan)).max())
    difference = float(np.max(differences))
    if not difference <= _MAX_DIFFERENCE:
        message = f"the graphs' logits differ from PyTorch's by {difference:.2g}"
        raise SetupError("export_differs", f"{message}. Nothing was written")
    return difference
