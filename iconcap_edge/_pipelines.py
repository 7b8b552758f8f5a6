"""The two ways from an input to its description: rank subjects, or write with a decoder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from iconcap_edge._bundle import Bundle
from iconcap_edge._checksum import sha256_of
from iconcap_edge._decoder import Decoder
from iconcap_edge._encoder import Encoder, open_encoder
from iconcap_edge._errors import InputError, SetupError
from iconcap_edge._images import ImageInput, decode, looks_like_image
from iconcap_edge._manifest import DecoderHead, SubjectHead
from iconcap_edge._policy import Policy
from iconcap_edge._regions import holds_regions, is_region_file, read_regions
from iconcap_edge._results import Description
from iconcap_edge._search import Search, settle
from iconcap_edge._sources import Prepared, Stream, reading, seekable
from iconcap_edge._stage import Stage, choose_graphs
from iconcap_edge._subjects import SubjectIndex
from iconcap_edge._writer import Writer
from iconcap_edge.backends._contract import Backend


@dataclass(frozen=True)
class Settings:
    precision: str
    policy: Policy
    search: Search
    top: int


class Pipeline(Protocol):
    stages: list[Stage]

    def accepts(self, path: Path) -> bool:
        """Whether a file found in a folder is meant as an input."""

    def prepare(self, item: ImageInput | Stream) -> Prepared:
        """The work that needs no model, which threads do side by side."""

    def describe(self, batch: Sequence[Any]) -> Sequence[Description | InputError]:
        """`batch` holds the values of prepared inputs."""


def open_pipeline(bundle: Bundle, backend: Backend, settings: Settings) -> Pipeline:
    head = bundle.manifest.head
    if isinstance(head, DecoderHead):
        return VlpPipeline(bundle, head, backend, settings)
    if head is None:
        message = f"{bundle.folder} has no subject index; `iconcap-edge index` adds one"
        raise SetupError("incomplete_bundle", message)
    if settings.search != Search():
        message = f"search settings are for a decoder, and {bundle.manifest.name} has none"
        raise SetupError("bad_setting", message)
    return IndexPipeline(bundle, head, backend, settings)


class IndexPipeline:
    def __init__(
        self, bundle: Bundle, head: SubjectHead, backend: Backend, settings: Settings
    ) -> None:
        self._top = settings.top
        with ExitStack() as on_failure, ThreadPoolExecutor(1) as helper:
            index = helper.submit(SubjectIndex, bundle, head, settings.policy)
            self.encoder = self._open_encoder(bundle, backend, settings.precision)  # frees the GIL
            on_failure.callback(self.encoder.close)
            self.index = index.result()
            on_failure.pop_all()
        self.stages: list[Stage] = [self.encoder]

    def accepts(self, path: Path) -> bool:
        return looks_like_image(path)

    def prepare(self, item: ImageInput | Stream) -> Prepared:
        return self.encoder.prepare(item)

    def describe(self, batch: Sequence[Any]) -> list[Description]:
        return [self.index.describe(row, self._top) for row in self.encoder.embed(batch)]

    def _open_encoder(self, bundle: Bundle, backend: Backend, precision: str) -> Encoder:
        return open_encoder(bundle, backend, precision)


class VlpPipeline:
    def __init__(
        self, bundle: Bundle, head: DecoderHead, backend: Backend, settings: Settings
    ) -> None:
        self._name, self._sizes = bundle.manifest.name, head.takes
        search = settle(settings.search, head.search, head.sizes.positions - head.sizes.prefix)
        files = choose_graphs(bundle, head, backend, settings.precision)[0]
        decoder = Decoder(bundle, files, backend, search)
        self.writer = Writer(bundle, head, settings.policy, decoder)
        self.stages: list[Stage] = [decoder]

    def accepts(self, path: Path) -> bool:
        return is_region_file(path) or looks_like_image(path)

    def prepare(self, item: ImageInput | Stream) -> Prepared:
        with reading(item) as source:
            if not isinstance(item, np.ndarray | Image.Image):
                with seekable(item) as file:
                    if holds_regions(file):
                        return Prepared(read_regions(file, self._sizes), source, sha256_of(file))
                    decode(file, 1, source)
            raise InputError(
                "no_detector",
                f"{self._name} has no detector, so it takes only .npz region features. To caption "
                "images, run `iconcap-edge export vlp` again with --detector-weights",
            )

    def describe(self, batch: Sequence[Any]) -> list[Description | InputError]:
        return self.writer.describe(batch)
