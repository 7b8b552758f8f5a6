"""The front door: images in, captions out."""

import functools
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from types import TracebackType
from typing import Any

from PIL import Image

from iconcap_edge._bundle import Bundle
from iconcap_edge._crop import read_cropped
from iconcap_edge._encoder import BATCH_SIZE
from iconcap_edge._errors import InputError, SetupError
from iconcap_edge._images import ImageInput, Readable
from iconcap_edge._manifest import DecoderHead
from iconcap_edge._models import DEFAULT_MODEL, open_model
from iconcap_edge._pipelines import Pipeline, Settings, open_pipeline
from iconcap_edge._policy import read_policy
from iconcap_edge._regions import is_region_file
from iconcap_edge._results import Caption, Wording
from iconcap_edge._search import Search
from iconcap_edge._sources import Prepared, Stream, read_ahead, run_batch, source_name
from iconcap_edge._stage import check_precision
from iconcap_edge._vocabulary import check_language
from iconcap_edge.backends import open_on
from iconcap_edge.backends._contract import Backend

_log = logging.getLogger("iconcap_edge")
DEFAULT_TOP = Wording().top


class Captioner:
    """Tells what artworks depict. One instance may be called from several threads.

    Args:
        model: A model's name, or a bundle's folder. A built-in model is fetched at its first use.
        backend: "tensorrt", "cuda", "webgpu", "cpu", or "auto" for the first that works.
        precision: "fp32", "fp16", "int8", or "auto" for the backend's fastest.
        language: "en", "de", "fr", "it", "pt" or "ja".
        threads: CPU threads; by default one per core.
        top: How many specific subjects to list at least, accepted or not.
        min_confidence: The confidence from which a subject is accepted; by default the model's.
        policy: A curator's TOML file, which blocks, allows and rewords subjects.
        crop: Find the artwork in each photograph, and straighten it.
        search: For a model with a decoder: beams and limits; by default the model's.
        offline: Fail instead of fetching a model.

    Raises:
        SetupError: A setting is wrong, or the model is missing or damaged.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        backend: str = "auto",
        precision: str = "auto",
        language: str = "en",
        threads: int | None = None,
        top: int = DEFAULT_TOP,
        min_confidence: float | None = None,
        policy: str | os.PathLike[str] | None = None,
        crop: bool = False,
        search: Search | None = None,
        offline: bool = False,
    ) -> None:
        if not isinstance(top, int) or top < 1:
            raise SetupError("bad_setting", f"top must be 1 or more, not {top!r}")
        check_language(language)
        check_precision(precision)
        self._wording, self._crop = Wording(language, top), crop
        self._policy = read_policy(None if policy is None else Path(policy), min_confidence)
        self._settings = Settings(precision, self._policy, search or Search())
        # Opened once a backend is there, so that a wrong one is refused before any download.
        bundle = functools.cache(lambda: open_model(model, offline=offline))
        self._backend, self._pipeline = open_on(
            backend, threads, lambda opened: self._open_pipeline(bundle(), opened)
        )
        self._manifest = manifest = bundle().manifest
        try:
            self._policy.check(self._pipeline.head.vocabulary)
        except SetupError:
            self.close()
            raise
        head = manifest.head
        if language != "en" and isinstance(head, DecoderHead) and not head.whole_texts:
            message = "%s writes its captions in English; only its subjects are given in %r"
            _log.warning(message, manifest.name, language)

    def caption(self, image: ImageInput) -> Caption:
        """Caption a path, a file's bytes, a PIL image, or a uint8 RGB array (height, width, 3).

        A VLP model also takes an `.npz` file of region features.

        Raises:
            InputError: The image cannot be read.
            DeviceError: The GPU was lost.
        """
        (found,) = self._find([self._prepare(image)])
        if isinstance(found, InputError):
            raise found
        return self._word(found, self._wording, self._crop)

    def caption_many(self, images: Iterable[ImageInput]) -> Iterator[Caption | InputError]:
        """Caption images lazily, in batches and in order. A bad one's error is yielded."""
        is_one_array = getattr(images, "ndim", None) == 3
        if is_one_array or isinstance(images, str | bytes | os.PathLike | Image.Image):
            raise TypeError("caption_many takes an iterable of images; for one, call caption")
        return self._caption_all(images)

    def close(self) -> None:
        """Free the model and its device memory. A call that is running finishes first."""
        for stage in self._pipeline.stages:
            stage.close()
        self._backend.close()

    def __enter__(self) -> "Captioner":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _open_pipeline(self, bundle: Bundle, backend: Backend) -> Pipeline:
        return open_pipeline(bundle, backend, self._settings)

    def _caption_all(
        self, items: Iterable[ImageInput | Stream | InputError]
    ) -> Iterator[Caption | InputError]:
        prepared = read_ahead(self._prepare, items, 2 * BATCH_SIZE)
        while batch := list(itertools.islice(prepared, BATCH_SIZE)):
            for found in self._find(batch):
                if isinstance(found, InputError):
                    yield found
                else:
                    yield self._word(found, self._wording, self._crop)

    # A caption takes three steps. The service runs each where it suits, with a request's settings.

    def _prepare(self, item: Readable, crop: bool | None = None) -> Prepared:
        if (self._crop if crop is None else crop) and not is_region_file(Path(source_name(item))):
            item = read_cropped(item)
        return self._pipeline.prepare(item)

    def _find(self, batch: Sequence[Prepared | InputError]) -> list[Prepared | InputError]:
        """The same inputs, with the model's findings as their values."""
        return run_batch(self._pipeline.find, batch)

    def _word(self, found: Prepared, wording: Wording, crop: bool) -> Caption:
        description = self._pipeline.head.describe(found.values, wording)
        return Caption(
            source=found.source,
            sha256=found.sha256,
            status="ok" if description.is_sure else "unsure",
            caption=description.caption,
            origin="approved" if description.is_approved else "generated",
            subjects=tuple(description.subjects),
            token_ids=description.token_ids,
            **self._provenance(wording, crop),
        )

    def _provenance(self, wording: Wording, crop: bool) -> dict[str, Any]:
        """The fields of a result that do not depend on the image."""
        settings = {
            "top": wording.top,
            "min_confidence": self._policy.min_confidence,
            "policy": self._policy.digest,
            **asdict(self._settings.search),
        }
        given = [f"{name}={value}" for name, value in settings.items() if value is not None]
        return {
            "model": self._manifest.name,
            "revision": self._manifest.revision,
            "backend": self._backend.name,
            "precision": "+".join(dict.fromkeys(s.precision for s in self._pipeline.stages)),
            "language": wording.language,
            "settings": " ".join(given + ["crop"] * crop),
        }
