"""The baseline: the same captioner, with eager PyTorch and its own image processor as encoder."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from iconcap_edge import Captioner
from iconcap_edge._bundle import Bundle, file_sha256
from iconcap_edge._encoder import Prepared
from iconcap_train._siglip import VisionTower


class _Encoder(VisionTower):
    precision = "fp32"

    def prepare(self, path: Any) -> Any:
        with Image.open(path) as image:
            return Prepared(self.pixel_values(image.convert("RGB")), path, file_sha256(Path(path)))


class PyTorchCaptioner(Captioner):
    def __init__(self, model: str, threads: int) -> None:
        torch.set_num_threads(threads)
        super().__init__(model)

    def _open_encoder(self, bundle: Bundle, precision: str) -> Any:
        stage = bundle.manifest.vision
        return _Encoder(stage.checkpoint, stage.checkpoint_revision)
