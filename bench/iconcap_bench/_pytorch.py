"""The baselines: the same work in PyTorch. Each call ends on the host, so a GPU has finished."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils._pytree import tree_map_only

from iconcap_bench._entrants import COMPILED, Entrant
from iconcap_edge import Captioner
from iconcap_edge._bundle import Bundle, file_sha256
from iconcap_edge._encoder import encoder_stage
from iconcap_edge._manifest import EncoderStage, SearchDefaults
from iconcap_edge._pipelines import Pipeline, open_pipeline
from iconcap_edge._regions import Regions
from iconcap_edge._search import Beam, search
from iconcap_edge._sources import Prepared
from iconcap_edge.backends._contract import Backend
from iconcap_train._siglip import VisionTower
from iconcap_train._vlp import Vlp
from iconcap_train._vlp_steps import TorchSteps


def accelerate(module: torch.nn.Module, entrant: Entrant) -> None:
    """Put it on the entrant's device and precision. Its callers still pass and get FP32."""
    module.to(entrant.backend)
    if entrant.precision == "fp16":
        module.half()
        module.register_forward_pre_hook(lambda _, inputs: _cast(inputs, torch.half))
        module.register_forward_hook(lambda _, inputs, outputs: _cast(outputs, torch.float))
    if entrant.runtime == COMPILED:
        module.compile()


def _cast(values: Any, dtype: torch.dtype) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype), values)


class _Encoder(VisionTower):
    def __init__(self, stage: EncoderStage, entrant: Entrant) -> None:
        super().__init__(stage.checkpoint, stage.checkpoint_revision)
        accelerate(self.model, entrant)
        self.precision = entrant.precision

    def prepare(self, path: Any) -> Any:
        with Image.open(path) as image:
            return Prepared(self.pixel_values(image.convert("RGB")), path, file_sha256(Path(path)))

    def close(self) -> None:
        del self.model


class PyTorchCaptioner(Captioner):
    """Our captioner, with transformers' model and image processor as its encoder."""

    def __init__(self, entrant: Entrant, model: str, threads: int) -> None:
        torch.set_num_threads(threads)
        self._entrant = entrant
        super().__init__(model, backend="cpu")

    def _open_pipeline(self, bundle: Bundle, backend: Backend) -> Pipeline:
        def open_encoder(*_: Any) -> Any:
            return _Encoder(encoder_stage(bundle), self._entrant)

        return open_pipeline(bundle, backend, replace(self._settings, open_encoder=open_encoder))


class PyTorchDecoder:
    """The reference model with its KV cache, under our search."""

    def __init__(self, entrant: Entrant, model: Vlp, threads: int) -> None:
        torch.set_num_threads(threads)
        self._dtype = torch.half if entrant.precision == "fp16" else torch.float
        self._model, self._device = model.to(entrant.backend, self._dtype), entrant.backend
        if entrant.runtime == COMPILED:
            model.step = torch.compile(model.step, dynamic=True)  # type: ignore[method-assign]

    def write(self, regions: Regions, settings: SearchDefaults) -> Beam:
        image = tuple(
            torch.from_numpy(part)[None].to(self._device, self._dtype) for part in regions
        )
        steps = TorchSteps(self._model, image, settings.beams)
        return search(steps, 1, self._model.config.vocabulary, settings)[0]
