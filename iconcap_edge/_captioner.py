"""The front door: images in, captions out."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from types import TracebackType

from PIL import Image

from iconcap_edge._bundle import Bundle
from iconcap_edge._encoder import BATCH_SIZE
from iconcap_edge._errors import InputError, SetupError
from iconcap_edge._images import ImageInput
from iconcap_edge._models import DEFAULT_MODEL, open_model
from iconcap_edge._pipelines import Pipeline, Settings, open_pipeline
from iconcap_edge._policy import Policy
from iconcap_edge._results import Caption, Description
from iconcap_edge._search import Search
from iconcap_edge._sources import Prepared, Stream, prepared_or_error
from iconcap_edge._stage import check_precision
from iconcap_edge.backends import open_on
from iconcap_edge.backends._contract import Backend

DEFAULT_TOP = 5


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
        search: Search | None = None,
        offline: bool = False,
    ) -> None:
        if not isinstance(top, int) or top < 1:
            raise SetupError("bad_setting", f"top must be 1 or more, not {top!r}")
        check_precision(precision)
        self._settings = Settings(
            precision, Policy(language, min_confidence), search or Search(), top
        )
        # Opened once a backend is there, so that a wrong one is refused before any download.
        bundle = functools.cache(lambda: open_model(model, offline=offline))
        self._backend, self._pipeline = open_on(
            backend, threads, lambda opened: self._open_pipeline(bundle(), opened)
        )
        self._manifest = bundle().manifest

    def caption(self, image: ImageInput) -> Caption:
        """Caption a path, a file's bytes, a PIL image, or a uint8 RGB array (height, width, 3).

        A VLP model also takes an `.npz` file of region features.

        Raises:
            InputError: The image cannot be read.
            DeviceError: The GPU was lost.
        """
        prepared = self._pipeline.prepare(image)
        result = self._result(prepared, self._pipeline.describe([prepared.values])[0])
        if isinstance(result, InputError):
            raise result
        return result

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
        # Each input is read as it arrives, so a caller may reuse one frame buffer for them all.
        prepared = (prepared_or_error(self._pipeline.prepare, item) for item in items)
        while batch := list(itertools.islice(prepared, BATCH_SIZE)):
            values = [item.values for item in batch if isinstance(item, Prepared)]
            found = iter(self._pipeline.describe(values) if values else ())
            for item in batch:
                yield self._result(item, next(found)) if isinstance(item, Prepared) else item

    def _result(self, item: Prepared, found: Description | InputError) -> Caption | InputError:
        if isinstance(found, InputError):
            return InputError(found.code, found.message, item.source)
        return Caption(
            source=item.source,
            sha256=item.sha256,
            status="ok" if found.is_sure else "unsure",
            caption=found.caption,
            origin="generated",
            subjects=tuple(found.subjects),
            model=self._manifest.name,
            revision=self._manifest.revision,
            backend=self._backend.name,
            precision="+".join(dict.fromkeys(stage.precision for stage in self._pipeline.stages)),
            language=self._settings.policy.language,
            token_ids=found.token_ids,
        )
