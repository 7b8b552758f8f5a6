"""The three steps from an input to its caption: prepare, infer and describe."""

import functools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from PIL import Image

from iconcap_edge.backends import Backend, open_on
from iconcap_edge.base import Caption, InputError, Record, Wording, WorkInView
from iconcap_edge.bundle import Bundle
from iconcap_edge.captioning.kinds import open_captioning_model
from iconcap_edge.captioning.model import Describe, Model, OpenEncoder, Setup
from iconcap_edge.gallery import PHOTOGRAPH_SIDE, WHOLE_VIEW, View
from iconcap_edge.images import (
    ImageInput,
    Picture,
    Prepared,
    Source,
    read_batches,
    read_picture,
    run_batch,
)
from iconcap_edge.regions import is_region_file
from iconcap_edge.stages import BATCH_SIZE, open_encoder
from iconcap_edge.vlp import Search
from iconcap_edge.vocabulary import Policy

_log = logging.getLogger("iconcap_edge")
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class PipelineOptions:
    """A `Captioner`'s arguments, once they are checked."""

    backend: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    batch_size: int = BATCH_SIZE
    policy: Policy = field(default_factory=Policy)
    search: Search = field(default_factory=Search)
    wording: Wording = field(default_factory=Wording)
    crop: bool = False


@dataclass(frozen=True)
class _CutOut(Prepared[T]):
    """The values of a work that was cut out of a photograph."""

    view: View = WHOLE_VIEW


class Pipeline(Generic[T]):
    """An open model. Any thread may run any step, so a service can run each where it suits."""

    def __init__(self, model: Model[T], setup: Setup, options: PipelineOptions) -> None:
        self.model, self.options, self._setup = model, options, setup
        self._open_recogniser, self._opening = (
            functools.cache(model.open_recogniser),
            threading.Lock(),
        )

    def look(self, image: Image.Image, may_be_scan: bool = False) -> View:
        """Find the works in a photograph. The first call loads their features."""
        with self._opening:
            recogniser = self._open_recogniser()
        return View.of(image, recogniser, may_be_scan)

    def works_in(self, view: View) -> tuple[WorkInView, ...]:
        """The taught works that `look` found, in the pipeline's own language."""
        return self.model.name_works(view.matches, self.options.wording.language)

    def prepare(self, item: ImageInput | Source, crop: bool) -> Prepared[T]:
        """Read and resize one input. This runs no graph, so threads do it side by side."""
        source = Source.of(item)
        if not crop or is_region_file(Path(source.name)):
            prepared = self.model.prepare(source)
            return replace(prepared, record=source.record) if source.record else prepared
        picture = read_picture(source, PHOTOGRAPH_SIDE)
        prepared = self.prepare_view(picture.image, self.look(picture.image, may_be_scan=True))
        return replace(prepared, source=picture.source, sha256=picture.sha256, record=source.record)

    def prepare_view(self, image: Image.Image, view: View) -> Prepared[T]:
        """Like `prepare`, for an upright RGB image in which the works have been found."""
        prepared = self.model.prepare(Picture(view.cut_out(image), "<image>", None))
        return _CutOut(**vars(prepared), view=view)

    @staticmethod
    def view_of(prepared: Prepared[Any]) -> View:
        """Which part of its image an input or a finding is of."""
        return prepared.view if isinstance(prepared, _CutOut) else WHOLE_VIEW

    def infer(
        self, batch: Sequence[Prepared[T] | InputError]
    ) -> list[Prepared[Describe] | InputError]:
        """Run the model on a batch. An error keeps its place."""
        return [
            _CutOut(**vars(found), view=item.view)
            if isinstance(found, Prepared) and isinstance(item, _CutOut)
            else found
            for item, found in zip(batch, run_batch(self.model.infer, batch), strict=True)
        ]

    def describe(
        self, found: Prepared[Describe], wording: Wording, crop: bool, in_cut_out: bool = False
    ) -> Caption:
        """Put a finding into words. That is cheap, and may be repeated in another language.

        Motifs' points are shares of the image that was given or, if asked, of its cut-out.
        """
        record, view = found.record or Record(), self.view_of(found)
        description = found.values(wording._replace(title=record.title), view)
        subjects = description.subjects
        if view.corners is not None and not in_cut_out:
            subjects = [replace(s, point=s.point and view.in_image(s.point)) for s in subjects]
        return Caption(
            source=found.source,
            sha256=found.sha256,
            status="ok" if description.is_sure else "unsure",
            caption=description.caption,
            headline=description.headline,
            origin="approved" if description.is_approved else "generated",
            subjects=tuple(subjects),
            token_ids=description.token_ids,
            id=record.id,
            title=record.title,
            used_title=description.used_title,
            works=description.works,
            **self.provenance(wording, crop),
        )

    def caption(self, item: ImageInput | Source, wording: Wording) -> Caption:
        """All three steps for one input. Raises its InputError."""
        crop = self.options.crop
        (found,) = self.infer([self.prepare(item, crop)])
        if isinstance(found, InputError):
            raise found
        return self.describe(found, wording, crop)

    def caption_all(
        self, items: Iterable[ImageInput | Source | InputError]
    ) -> Iterator[Caption | InputError]:
        """All three steps, lazily and in order, with the options that it was opened with."""
        wording, crop = self.options.wording, self.options.crop
        prepare, size = functools.partial(self.prepare, crop=crop), self.options.batch_size
        for batch in read_batches(prepare, items, size, 2 * max(size, BATCH_SIZE)):
            for found in self.infer(batch):
                yield (
                    found if isinstance(found, InputError) else self.describe(found, wording, crop)
                )

    def provenance(self, wording: Wording, crop: bool) -> dict[str, Any]:
        """The fields of a result that do not depend on the image."""
        manifest, policy = self._setup.bundle.manifest, self.options.policy
        settings = {
            "top": wording.top,
            "min_confidence": policy.min_confidence,
            "policy": policy.digest,
            **vars(self.options.search),
        }
        given = [f"{name}={value}" for name, value in settings.items() if value is not None]
        return {
            "model": manifest.name,
            "revision": manifest.revision,
            "backend": self._setup.backend.name,
            "precision": "+".join(dict.fromkeys(stage.precision for stage in self.model.stages)),
            "language": wording.language,
            "settings": " ".join(given + ["crop"] * crop),
        }

    def close(self) -> None:
        self._setup.resources.close()
        self._setup.backend.close()


def open_pipeline(
    find_bundle: Callable[[], Bundle],
    options: PipelineOptions,
    open_encoder: OpenEncoder = open_encoder,
    wrap: Callable[[Backend], Backend] = lambda backend: backend,
) -> Pipeline[Any]:
    """Benchmarks pass `open_encoder` to use another runtime, and `wrap` to record the backend."""
    # The bundle is opened once a backend is there, so a wrong one is refused before any download.
    bundle, policy = functools.cache(find_bundle), options.policy

    def load(backend: Backend) -> Pipeline[Any]:
        with ExitStack() as stages:
            setup = Setup(
                bundle=bundle(),
                backend=wrap(backend),
                precision=options.precision,
                batch_size=options.batch_size,
                policy=policy,
                search=options.search,
                open_encoder=open_encoder,
                resources=stages,
            )
            model = open_captioning_model(setup)
            policy.check(model.vocabulary)
            return Pipeline(model, replace(setup, resources=stages.pop_all()), options)

    _, pipeline = open_on(options.backend, options.threads, load)
    if options.wording.language != "en" and pipeline.model.writes_english_only:
        message = "%s writes its captions in English; only its subjects are given in %r"
        _log.warning(message, bundle().manifest.name, options.wording.language)
    return pipeline
