"""The baselines and peers: the same work from PyTorch models. Each call ends on the host."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import register_dataclass, tree_map_only

from iconcap_bench._entrants import COMPILED, OPENVINO, Entrant
from iconcap_edge.base import Array, file_sha256
from iconcap_edge.bundle import Bundle, EncoderStage, SearchDefaults
from iconcap_edge.captioning import Pipeline, PipelineOptions, open_pipeline
from iconcap_edge.images import Prepared, Source
from iconcap_edge.regions import Regions
from iconcap_edge.store import open_model
from iconcap_edge.vlp import Beam, Candidates, Trie, follow, search
from iconcap_train._siglip import VisionTower
from iconcap_train._vlp import Cache, Vlp
from iconcap_train._vlp_steps import TorchSteps

_DTYPES = {"fp16": torch.half, "bf16": torch.bfloat16}
_MOST_SHAPES = 64

register_dataclass(Cache)  # so that its tensors can be found


def accelerate(
    modules: Sequence[torch.nn.Module], entrant: Entrant, rehearse: Callable[[], object]
) -> None:
    """Run them as the entrant would. Their callers still pass and get FP32.

    `rehearse` does the job on sample inputs, if they are needed for calibration.
    """
    if entrant.runtime == OPENVINO:
        from iconcap_bench._openvino import Converted

        stand_ins = [Converted(m, m.forward, entrant.precision, False) for m in modules]
        for module, stand_in in zip(modules, stand_ins, strict=True):
            module.forward, stand_in.is_rehearsing = stand_in, True
        if entrant.precision == "int8":
            rehearse()
        for stand_in in stand_ins:
            stand_in.is_rehearsing = False
        return
    dtype = _DTYPES.get(entrant.precision)
    for module in modules:
        module.to(entrant.backend)
        if dtype:
            module.to(dtype)
            module.register_forward_pre_hook(
                lambda _, *inputs: _cast(inputs, dtype), with_kwargs=True
            )
            module.register_forward_hook(lambda _, inputs, outputs: _cast(outputs, torch.float))
        if entrant.runtime == COMPILED:
            module.forward = _compiled(module.forward, dynamic=False)


def _compiled(function: Callable[..., Any], dynamic: bool) -> Callable[..., Any]:
    """As PyTorch advises for inference. A contender has its process, and so these, to itself."""
    from torch._inductor import config

    config.freezing = True
    torch._dynamo.config.recompile_limit = _MOST_SHAPES
    return torch.compile(function, dynamic=dynamic)


def _cast(values: Any, dtype: torch.dtype) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype), values)


class _Encoder(VisionTower):
    def __init__(self, stage: EncoderStage, entrant: Entrant, samples: list[str]) -> None:
        super().__init__(stage.checkpoint, stage.checkpoint_revision, stage.windows)
        query = np.ones((self.model.config.hidden_size, 1), np.float32)
        accelerate(
            [self.model, self.window_head],
            entrant,
            lambda: [self.encode([self.prepare(file).values], query) for file in samples],
        )
        self.precision = entrant.precision

    def prepare(self, item: str | Source) -> Prepared[Array]:
        path = Source.of(item).name
        with Image.open(path) as image:
            return Prepared(self.pixel_values(image.convert("RGB")), path, file_sha256(Path(path)))

    def close(self) -> None:
        del self.model


def pytorch_pipeline(
    entrant: Entrant, model: str, threads: int, samples: list[str]
) -> Pipeline[Any]:
    """Our pipeline, with transformers' model and image processor as its encoder."""

    def open_encoder(bundle: Bundle, *_: object) -> Any:
        return _Encoder(bundle.part(EncoderStage), entrant, samples)

    torch.set_num_threads(threads)
    return open_pipeline(lambda: open_model(model), PipelineOptions(backend="cpu"), open_encoder)


class PyTorchDecoder:
    """The reference model with its KV cache, under our search."""

    def __init__(self, entrant: Entrant, model: Vlp, threads: int) -> None:
        torch.set_num_threads(threads)
        self._dtype = _DTYPES.get(entrant.precision, torch.float)
        self._model, self._device = model.to(entrant.backend, self._dtype), entrant.backend
        for name in ("prefill", "step"):
            function = getattr(model, name)
            if entrant.runtime == COMPILED:
                function = _compiled(function, dynamic=name == "step")
            elif entrant.runtime == OPENVINO:
                from iconcap_bench._openvino import Converted

                function = Converted(model, function, entrant.precision, is_decoder=True)
            setattr(model, name, function)

    def write(self, regions: Regions, settings: SearchDefaults) -> Beam:
        steps = self._steps(regions, settings.beams)
        return search(steps, 1, self._model.config.vocabulary, settings)[0]

    def follow(self, regions: Regions, tokens: Sequence[int], trie: Trie | None) -> Candidates:
        return follow(self._steps(regions, 1), tokens, self._model.config.vocabulary, trie)

    def _steps(self, regions: Regions, beams: int) -> TorchSteps:
        image = tuple(
            torch.from_numpy(part)[None].to(self._device, self._dtype) for part in regions
        )
        return TorchSteps(self._model, image, beams)
