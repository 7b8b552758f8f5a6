"""The baselines: the same work in PyTorch."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from iconcap_bench._contender import Entrant
from iconcap_edge import Captioner
from iconcap_edge._bundle import Bundle, file_sha256
from iconcap_edge._encoder import encoder_stage
from iconcap_edge._manifest import SearchDefaults, SubjectHead
from iconcap_edge._pipelines import IndexPipeline
from iconcap_edge._regions import Regions
from iconcap_edge._search import Beam, search
from iconcap_edge._sources import Prepared
from iconcap_train._siglip import VisionTower
from iconcap_train._vlp import Vlp
from iconcap_train._vlp_steps import TorchSteps


class _Encoder(VisionTower):
    precision = "fp32"

    def prepare(self, path: Any) -> Any:
        with Image.open(path) as image:
            return Prepared(self.pixel_values(image.convert("RGB")), path, file_sha256(Path(path)))

    def close(self) -> None:
        del self.model


class PyTorchCaptioner(Captioner):
    """Our captioner, with transformers' model and image processor as its encoder."""

    def __init__(self, entrant: Entrant, model: str, threads: int) -> None:
        torch.set_num_threads(threads)
        super().__init__(model, backend="cpu")

    def _open_pipeline(self, bundle: Bundle) -> IndexPipeline:
        stage, head = encoder_stage(bundle), bundle.manifest.head
        assert isinstance(head, SubjectHead)

        class Pipeline(IndexPipeline):
            def _open_encoder(self, *_: Any) -> Any:
                return _Encoder(stage.checkpoint, stage.checkpoint_revision)

        return Pipeline(bundle, head, self._backend, self._settings)


class PyTorchDecoder:
    """The reference model with its KV cache, under our search."""

    def __init__(self, entrant: Entrant, model: Vlp, threads: int) -> None:
        torch.set_num_threads(threads)
        self._model = model

    def write(self, regions: Regions, settings: SearchDefaults) -> Beam:
        image = tuple(torch.from_numpy(part)[None] for part in regions)
        steps = TorchSteps(self._model, image, settings.beams)
        return search(steps, 1, self._model.config.vocabulary, settings)[0]
