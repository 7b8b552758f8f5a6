"""A subject index's vectors: how likely each row is for an embedding."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from iconcap_edge._encoder import unit
from iconcap_edge._weights import Array

_BLENDED = 32
_CLEAR = 0.4  # of an average webcam view's haze: sharp pictures have less, and are left alone


class SubjectVectors:
    """A row per notation that can be recognised, then a few rows that stand for "no subject"."""

    def __init__(self, path: Path) -> None:
        self.tensors = load_file(path)
        self.rows: Array = self.tensors.pop("vectors").astype(np.float32)
        self.rows *= self.tensors["steps"][:, None]
        self.bias: Array = self.tensors["bias"]

    def logits(self, embedding: Array) -> Array:
        embedding = self._without_haze(embedding)
        # Not `@`: BLAS would wake threads of its own, which then spin on the encoder's cores.
        logits: Array = np.einsum("ij,j->i", self.rows, embedding) + self.bias
        return logits

    def _without_haze(self, embedding: Array) -> Array:
        """Blur, noise and dim light move all embeddings one way, whatever their subject."""
        haze = self.tensors["haze"]
        amount = ((embedding - self.tensors["typical"]) * haze).sum() / (
            np.square(haze).sum() + 1e-9
        )
        if amount <= _CLEAR:
            return embedding
        cleared = embedding - (amount - _CLEAR) / (1 - _CLEAR) * haze
        return unit(cleared)

    def blend(self, logits: Array) -> Array:
        """The likeliest rows, weighted: an image's embedding moved among the texts, as in DeCap."""
        best = largest(logits, _BLENDED)
        return unit(
            np.einsum("ij,i->j", unit(self.rows[best]), np.exp(logits[best] - logits.max()))
        )

    def decoder_inputs(self, embedding: Array) -> dict[str, Array]:
        return {"embedding": self.blend(self.logits(embedding))}


def largest(values: Array, count: int) -> Array:
    """The places of the `count` largest, largest first."""
    places = np.argpartition(-values, min(count, len(values)) - 1)[:count]
    return places[np.argsort(-values[places], kind="stable")]


def softmax(logits: Array) -> Array:
    odds = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    shares: Array = odds / odds.sum(axis=-1, keepdims=True)
    return shares
