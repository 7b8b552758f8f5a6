"""The vision stage of the default model: pictures to embeddings."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from iconcap_edge._bundle import Bundle, Preprocessing
from iconcap_edge._errors import SetupError
from iconcap_edge._images import ImageInput, Stream, read_picture
from iconcap_edge._weights import Array
from iconcap_edge.backends._contract import Backend, Graph, choose_graph, load_graph

INPUT = "pixel_values"  # (batch, 3, size, size) float32
OUTPUT = "embedding"  # (batch, width) float32


@dataclass(frozen=True)
class Prepared:
    """An input at the encoder's size. Nothing of the full picture is kept."""

    pixels: Array  # (size, size, 3) uint8
    source: str
    sha256: str | None


def prepare(item: ImageInput | Stream, settings: Preprocessing) -> Prepared:
    # Decoders shrink with a box filter. Leaving the last halving to the model's own filter keeps
    # the result close to a resize of the full picture.
    picture = read_picture(item, min_side=2 * settings.size)
    resample = Image.Resampling[settings.resample.upper()]
    pixels = np.asarray(picture.image.resize((settings.size, settings.size), resample))
    return Prepared(pixels, picture.source, picture.sha256)


def pixel_values(batch: Sequence[Array], settings: Preprocessing) -> Array:
    mean, std = (np.array(v, np.float32)[:, None, None] for v in (settings.mean, settings.std))
    values = np.stack(batch).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    values -= 255 * mean
    values /= 255 * std
    return values


def unit(vectors: Array) -> Array:
    scaled: Array = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return scaled


class Encoder:
    """Safe to share between threads: their runs take turns, each on all the backend's cores."""

    def __init__(self, bundle: Bundle, backend: Backend, precision: str) -> None:
        stage = bundle.manifest.vision
        files = choose_graph(bundle, stage.graphs, backend, precision)
        self.precision = files.precision
        self._settings = stage.preprocessing
        self._graph: Graph | None = load_graph(bundle, files, backend)
        self._lock = threading.Lock()

    def prepare(self, item: ImageInput | Stream) -> Prepared:
        return prepare(item, self._settings)

    def embed(self, batch: Sequence[Array]) -> Array:
        """From images of the encoder's size to (batch, width) vectors of length 1."""
        values = pixel_values(batch, self._settings)
        with self._lock:
            if self._graph is None:
                raise SetupError("closed", "this Captioner has been closed")
            return unit(self._graph.run({INPUT: values})[OUTPUT])

    def close(self) -> None:
        with self._lock:
            if self._graph is not None:
                self._graph.close()
                self._graph = None
