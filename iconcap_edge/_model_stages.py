"""A bundle's stages one by one, for the commands that build and verify them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from iconcap_edge._bundle import Bundle
from iconcap_edge._decoder import Decoder
from iconcap_edge._detector import Detector
from iconcap_edge._encoder import Encoder
from iconcap_edge._manifest import (
    DecoderHead,
    DetectorStage,
    EncoderStage,
    GraphFiles,
    GraphStage,
    Precision,
    TextStage,
)
from iconcap_edge._stage import Stage
from iconcap_edge._text_encoder import TextEncoder
from iconcap_edge.backends._contract import GPU_PRECISIONS, Backend, GraphSpec

_KINDS: dict[type, Callable[[Bundle, GraphFiles, Backend], Stage]] = {
    EncoderStage: Encoder,
    DetectorStage: Detector,
    TextStage: TextEncoder,
}


class ModelStage(NamedTuple):
    files: GraphStage
    make: Callable[[GraphFiles, Backend], Stage]


def model_stages(bundle: Bundle) -> list[ModelStage]:
    def of(stage: GraphStage) -> ModelStage:
        if isinstance(stage, DecoderHead):
            return ModelStage(stage, lambda files, on: Decoder(bundle, files, on, stage.search))
        kind = _KINDS[type(stage)]
        return ModelStage(stage, lambda files, on: kind(bundle, files, on))

    return [of(stage) for stage in bundle.manifest.graph_stages()]


class Planner:
    """Takes a GPU backend's place, and notes the graphs and shapes that stages ask of it."""

    name, description, device = "tensorrt", "", "gpu"
    precisions: tuple[Precision, ...] = GPU_PRECISIONS
    scatters_in_place = is_software = False

    def __init__(self) -> None:
        self.specs: list[GraphSpec] = []
        self.left_to_cpu: set[str] = set()

    def load(self, spec: GraphSpec) -> Any:
        self.specs.append(spec)
        return self

    def allocate(self, elements: int, dtype: DTypeLike) -> Any:
        return self

    def close(self) -> None:
        """It holds nothing, as a backend, a graph or memory."""

    free = close
