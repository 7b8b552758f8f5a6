"""The ways from an input to its description: a vision stage, then an index or a decoder."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from iconcap_edge._bundle import Bundle
from iconcap_edge._decoder import open_decoder
from iconcap_edge._detector import open_detector
from iconcap_edge._encoder import Encoder, open_encoder
from iconcap_edge._errors import InputError, SetupError
from iconcap_edge._images import Readable, looks_like_image
from iconcap_edge._manifest import (
    DecoderHead,
    DetectorStage,
    EmbeddingInput,
    RegionSizes,
    SubjectHead,
    TextStage,
)
from iconcap_edge._policy import Policy
from iconcap_edge._regions import Regions, is_region_file, read_input
from iconcap_edge._results import Description, Wording
from iconcap_edge._search import Beam, Search, settle
from iconcap_edge._sources import Prepared
from iconcap_edge._stage import Stage
from iconcap_edge._subject_vectors import SubjectVectors
from iconcap_edge._subjects import Finding, SubjectIndex
from iconcap_edge._vocabulary import Vocabulary
from iconcap_edge._writer import Writer
from iconcap_edge.backends._contract import Backend


@dataclass(frozen=True)
class Settings:
    precision: str
    policy: Policy
    search: Search
    open_encoder: Callable[[Bundle, Backend, str], Encoder] = open_encoder  # benchmarks swap it


class Head(Protocol):
    vocabulary: Vocabulary

    def describe(self, finding: Any, wording: Wording) -> Description:
        """Puts a finding into words, which needs no model."""


class Pipeline(Protocol):
    stages: list[Stage]

    @property
    def head(self) -> Head: ...

    def accepts(self, path: Path) -> bool:
        """Whether a file found in a folder is meant as an input."""

    def prepare(self, item: Readable) -> Prepared:
        """The work that needs no model, which threads do side by side."""

    def find(self, batch: Sequence[Any]) -> Sequence[Any]:
        """For the values of each prepared input, a finding for the head or an InputError."""


def open_pipeline(bundle: Bundle, backend: Backend, settings: Settings) -> Pipeline:
    head = bundle.manifest.head
    if isinstance(head, DecoderHead):
        kind = EmbeddingPipeline if isinstance(head.takes, EmbeddingInput) else RegionPipeline
        return kind(bundle, head, backend, settings)
    if isinstance(bundle.manifest.vision, DetectorStage):
        repair = "`iconcap-edge export vlp --detector-weights` makes a bundle that captions"
        raise SetupError("incomplete_bundle", f"{bundle.folder} is only a detector; {repair}")
    if isinstance(head, TextStage):
        message = (
            f"{bundle.manifest.name} scores captions, with `iconcap-edge score`, but writes none"
        )
        raise SetupError("incomplete_bundle", message)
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
        with ExitStack() as on_failure, ThreadPoolExecutor(1) as helper:
            index = helper.submit(SubjectIndex, bundle, head, settings.policy)
            self.encoder = settings.open_encoder(
                bundle, backend, settings.precision
            )  # frees the GIL
            on_failure.callback(self.encoder.close)
            self.head = index.result()
            on_failure.pop_all()
        self.stages: list[Stage] = [self.encoder]

    def accepts(self, path: Path) -> bool:
        return looks_like_image(path)

    def prepare(self, item: Readable) -> Prepared:
        return self.encoder.prepare(item)

    def find(self, batch: Sequence[Any]) -> list[Finding]:
        return [*map(self.head.find, self.encoder.embed(batch), batch)]


def _open_writer(
    bundle: Bundle, head: DecoderHead, backend: Backend, settings: Settings, on_failure: ExitStack
) -> Writer:
    search = settle(settings.search, head.search, head.sizes.positions - head.sizes.prefix)
    decoder = open_decoder(bundle, backend, settings.precision, search)
    on_failure.callback(decoder.close)
    return Writer(bundle, head, settings.policy, decoder)


class EmbeddingPipeline:
    def __init__(
        self, bundle: Bundle, head: DecoderHead, backend: Backend, settings: Settings
    ) -> None:
        assert isinstance(head.takes, EmbeddingInput)
        self._vectors = SubjectVectors(bundle.file(head.takes.index))
        with ExitStack() as on_failure:
            self.encoder = settings.open_encoder(bundle, backend, settings.precision)
            on_failure.callback(self.encoder.close)
            if len(head.graphs) == 1:  # so small a decoder gains nothing from a lower precision
                settings = replace(settings, precision="auto")
            self.head = _open_writer(bundle, head, backend, settings, on_failure)
            on_failure.pop_all()
        self.stages: list[Stage] = [self.encoder, self.head.decoder]

    def accepts(self, path: Path) -> bool:
        return looks_like_image(path)

    def prepare(self, item: Readable) -> Prepared:
        return self.encoder.prepare(item)

    def find(self, batch: Sequence[Any]) -> list[Beam | InputError]:
        return self.head.write([*map(self._vectors.decoder_inputs, self.encoder.embed(batch))])


class RegionPipeline:
    def __init__(
        self, bundle: Bundle, head: DecoderHead, backend: Backend, settings: Settings
    ) -> None:
        assert isinstance(head.takes, RegionSizes)
        self._name, self._sizes = bundle.manifest.name, head.takes
        with ExitStack() as on_failure:
            self.head = _open_writer(bundle, head, backend, settings, on_failure)
            decoder = self.head.decoder
            has_detector = bundle.manifest.vision is not None
            self.detector = (
                open_detector(bundle, backend, settings.precision) if has_detector else None
            )
            on_failure.pop_all()
        self.stages: list[Stage] = [self.detector, decoder] if self.detector else [decoder]

    def accepts(self, path: Path) -> bool:
        return is_region_file(path) or looks_like_image(path)

    def prepare(self, item: Readable) -> Prepared:
        found = read_input(item, self._sizes)
        if isinstance(found, Prepared):
            return found
        if self.detector:
            return self.detector.prepare(found)
        raise InputError(
            "no_detector",
            f"{self._name} has no detector, so it takes only .npz region features. To caption "
            "images, run `iconcap-edge export vlp` again with --detector-weights",
            found.source,
        )

    def find(self, batch: Sequence[Any]) -> list[Beam | InputError]:
        found = [self._regions(values) for values in batch]
        inputs = [each.decoder_inputs() for each in found if isinstance(each, Regions)]
        written = iter(self.head.write(inputs))
        return [next(written) if isinstance(x, Regions) else x for x in found]

    def _regions(self, values: Any) -> Regions | InputError:
        if isinstance(values, Regions):
            return values
        assert self.detector
        try:
            return self.detector.find(values)
        except InputError as error:
            return error
