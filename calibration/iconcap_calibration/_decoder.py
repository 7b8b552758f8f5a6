"""Makes FP16 and INT8 VLP decoders, and checks that they choose FP32's next token."""

import functools
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx

from iconcap_calibration._fp16 import to_fp16
from iconcap_calibration._int8_blocks import BLOCK_PRODUCT, BlockLayers
from iconcap_calibration._int8_per_token import PerTokenLayers
from iconcap_calibration._job import require
from iconcap_calibration._layers import linear_layers, replace_layers
from iconcap_calibration._observing import observing
from iconcap_calibration._scales import ChannelStatistics
from iconcap_edge.backends import CpuBackend
from iconcap_edge.base import Array, InputError, track
from iconcap_edge.bundle import Bundle, DecoderHead, EmbeddingInput, GraphFiles, Precision
from iconcap_edge.images import Prepared
from iconcap_edge.regions import Detector, open_detector, read_input
from iconcap_edge.stages import Encoder, choose_graphs, open_encoder
from iconcap_edge.subjects import SubjectVectors
from iconcap_edge.vlp import Decoder, ImageInputs, cache_names, load_trie
from iconcap_graphs import load_parts, save_parts

MIN_AGREEMENT = 0.98
_MOST_STEPS = 48  # decoding steps for each caption
_QUANTISED = ("blocks.", "head")  # the visual layers are small, and would cause most of the error


def is_finer(bundle: Bundle, files: GraphFiles) -> bool:
    """Whether `make_finer` made these graphs."""
    step = onnx.load(bundle.file(files.parts["step"]), load_external_data=False)
    return any(node.op_type == BLOCK_PRODUCT for node in step.graph.node)


class DecoderCalibration:
    most_inputs = 192

    def __init__(self, source: Bundle, stage: DecoderHead) -> None:
        self.stage, self._source = stage, source
        self._fp32 = choose_graphs(source, stage, CpuBackend(None), "fp32")[0]
        steps = min(_MOST_STEPS, stage.search.max_tokens)
        self._search = stage.search.model_copy(update={"max_tokens": steps})
        self._trie = load_trie(source)

    def read(self, file: str) -> ImageInputs:
        if isinstance(self.stage.takes, EmbeddingInput):
            encoder, vectors = self._embedder
            return vectors.decoder_inputs(encoder.embed([encoder.prepare(file).values])[0])
        found = read_input(file, self.stage.takes)
        if isinstance(found, Prepared):
            regions = found.values
        elif self._source.manifest.vision:
            regions = self._detector.find_in(found)
        else:
            raise InputError("no_detector", "this model takes only .npz region features", file)
        return regions.decoder_inputs()

    @functools.cached_property
    def _detector(self) -> Detector:
        return open_detector(self._source, CpuBackend(None), "fp32")

    @functools.cached_property
    def _embedder(self) -> tuple[Encoder, SubjectVectors]:
        assert isinstance(self.stage.takes, EmbeddingInput)
        vectors = SubjectVectors(self._source.file(self.stage.takes.index))
        return open_encoder(self._source, CpuBackend(None), "auto"), vectors

    def make(self, precision: Precision, inputs: Sequence[ImageInputs], folder: Path) -> GraphFiles:
        parts = load_parts(self._source, self._fp32)
        if precision == "fp16":
            names = cache_names(self.stage.sizes.layers)
            resident = {*names, *(f"new_{name}" for name in names)}
            return save_parts(to_fp16(parts, resident), folder, "decoder", "fp16")

        layers = {part: linear_layers(network, _QUANTISED) for part, network in parts.items()}
        seen = {
            layer.input: ChannelStatistics(len(parts[part].constants[layer.matrix]))
            for part in parts
            for layer in layers[part]
        }

        def watch(name: str, values: Array) -> None:
            seen[name].add_moments(values)

        with (
            observing(parts, self._fp32, seen, watch) as backend,
            closing(Decoder(self._source, self._fp32, backend, self._search)) as decoder,
        ):
            for image in track(inputs, "Measuring the decoder's channels"):
                decoder.write([image], self._trie)
        add = PerTokenLayers(seen).add
        int8 = {part: replace_layers(parts[part], layers[part], add) for part in parts}
        return save_parts(int8, folder, "decoder", "int8", "cpu")

    def make_finer(self, precision: Precision, folder: Path) -> GraphFiles | None:
        if precision != "int8":
            return None
        add = BlockLayers().add
        int8 = {
            part: replace_layers(network, linear_layers(network, _QUANTISED), add)
            for part, network in load_parts(self._source, self._fp32).items()
        }
        return save_parts(int8, folder, "decoder", "int8", "cpu")

    def make_for_gpus(self, draft: Bundle, cpu: GraphFiles) -> None:
        """Make nothing. The decoder needs a scale per token, which TensorRT's INT8 lacks."""

    def gate(
        self, bundle: Bundle, files: GraphFiles, inputs: list[ImageInputs]
    ) -> dict[str, float]:
        agreed = self.agreement(bundle, files, inputs)
        share = float(agreed.mean())
        measure = f"FP32's next token at {{:.3f}} of {len(agreed)} places in held-out captions"
        advice = "More inputs measure this more exactly."
        require(share, MIN_AGREEMENT, f"{files.precision} decoder", measure, advice)
        return {"next_token": round(share, 5), "places": len(agreed), "images": len(inputs)}

    def agreement(self, bundle: Bundle, files: GraphFiles, inputs: list[ImageInputs]) -> Array:
        """For each position in FP32's captions, whether `files` chooses FP32's token there."""
        backend, agreed = CpuBackend(None), []
        with (
            closing(Decoder(self._source, self._fp32, backend, self._search)) as exact,
            closing(Decoder(bundle, files, backend, self._search)) as lower,
        ):
            for image in track(inputs, f"Comparing the {files.precision} decoder"):
                tokens = exact.write([image], self._trie)[0].tokens[: self._search.max_tokens - 1]
                ours, its = (each.follow(image, tokens, self._trie) for each in (lower, exact))
                agreed.append((ours.tokens == its.tokens)[:, 0] & np.isfinite(ours.logits[:, 0]))
        return np.concatenate(agreed)
