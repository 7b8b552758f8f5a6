"""The front door: images in, captions out."""

import itertools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType

from PIL import Image

from iconcap_edge._bundle import PRECISIONS, Bundle
from iconcap_edge._encoder import Encoder, Prepared
from iconcap_edge._errors import InputError, SetupError
from iconcap_edge._images import ImageInput, Stream
from iconcap_edge._models import DEFAULT_MODEL, open_model
from iconcap_edge._policy import Policy
from iconcap_edge._results import Caption
from iconcap_edge._subjects import SubjectIndex
from iconcap_edge._weights import Array
from iconcap_edge.backends import open_backend

DEFAULT_TOP = 5
BATCH_SIZE = 4


class Captioner:
    """Tells what artworks depict. One instance may be called from several threads.

    Args:
        model: A model's name, or a bundle's folder. A built-in model is fetched at its first use.
        backend: "auto" or "cpu".
        precision: "fp32", "fp16", "int8", or "auto" for the backend's fastest.
        language: "en", "de", "fr", "it", "pt" or "ja".
        threads: CPU threads; by default one per core.
        top: How many specific subjects to list at least, accepted or not.
        min_confidence: The confidence from which a subject is accepted; by default the model's.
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
        offline: bool = False,
    ) -> None:
        if not isinstance(top, int) or top < 1:
            raise SetupError("bad_setting", f"top must be 1 or more, not {top!r}")
        if precision not in ("auto", *PRECISIONS):
            known = ", ".join(PRECISIONS)
            raise SetupError("bad_setting", f"no precision {precision!r}; use auto, {known}")
        self._top = top
        self._policy = Policy(language, min_confidence)
        self._backend = open_backend(backend, threads)
        bundle = open_model(model, offline=offline)
        self._manifest = bundle.manifest
        with ThreadPoolExecutor(1) as helper:  # loading a graph does not hold the GIL
            head = helper.submit(SubjectIndex, bundle, self._policy)
            self._encoder = self._open_encoder(bundle, precision)
        self._head = head.result()

    def caption(self, image: ImageInput) -> Caption:
        """Caption a path, a file's bytes, a PIL image, or a uint8 RGB array (height, width, 3).

        Raises:
            InputError: The image cannot be read.
        """
        prepared = self._encoder.prepare(image)
        return self._describe(prepared, self._encoder.embed([prepared.pixels])[0])

    def caption_many(self, images: Iterable[ImageInput]) -> Iterator[Caption | InputError]:
        """Caption images lazily, in batches and in order. A bad one's error is yielded."""
        is_one_array = getattr(images, "ndim", None) == 3
        if is_one_array or isinstance(images, str | bytes | os.PathLike | Image.Image):
            raise TypeError("caption_many takes an iterable of images; for one, call caption")
        return self._caption_all(images)

    def close(self) -> None:
        """Free the model. A call that is running finishes first."""
        self._encoder.close()

    def __enter__(self) -> "Captioner":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _open_encoder(self, bundle: Bundle, precision: str) -> Encoder:
        return Encoder(bundle, self._backend, precision)

    def _caption_all(
        self, items: Iterable[ImageInput | Stream | InputError]
    ) -> Iterator[Caption | InputError]:
        # Each input is read as it arrives, so a caller may reuse one frame buffer for them all.
        prepared = map(self._prepare, items)
        while batch := list(itertools.islice(prepared, BATCH_SIZE)):
            pixels = [item.pixels for item in batch if isinstance(item, Prepared)]
            embeddings = iter(self._encoder.embed(pixels) if pixels else ())
            for item in batch:
                yield self._describe(item, next(embeddings)) if isinstance(item, Prepared) else item

    def _prepare(self, item: ImageInput | Stream | InputError) -> Prepared | InputError:
        try:
            return item if isinstance(item, InputError) else self._encoder.prepare(item)
        except InputError as error:
            # A fresh one, as the traceback's frames would keep a half-decoded image alive.
            return InputError(error.code, error.message, error.source)

    def _describe(self, prepared: Prepared, embedding: Array) -> Caption:
        subjects = self._head.subjects(embedding, self._top)
        accepted = [subject.text for subject in subjects if subject.accepted]
        return Caption(
            source=prepared.source,
            sha256=prepared.sha256,
            status="ok" if accepted else "unsure",
            caption=", ".join(accepted) or subjects[0].text,
            origin="generated",
            subjects=tuple(subjects),
            model=self._manifest.name,
            revision=self._manifest.revision,
            backend=self._backend.name,
            precision=self._encoder.precision,
            language=self._policy.language,
        )
