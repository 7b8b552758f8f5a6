"""Finds a picture's kind and its motifs. docs/subjects.md explains the method."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel
from safetensors.numpy import load_file, save

from iconcap_edge.base import Array, sigmoid, softmax
from iconcap_edge.bundle import Bundle, FacetFiles
from iconcap_edge.subjects.finding import FacetScores

UNKNOWN_MOTIF_LOGIT = -2.0  # where a taught motif starts that has no detector
BEST_WINDOWS = 4
_LARGE = ("queries", "motif_weights")
_POINT_SHARPNESS = 100.0  # per unit of cosine


class Motif(BaseModel):
    notation: str
    type: str  # person, pose, dress, animal, plant, thing, building or setting
    caption: Literal["always", "anonymous", "never"] = "always"  # when a caption may name it
    tells_age: bool = False
    implies: list[str] = []  # the motifs that it makes needless in a caption
    rate: float  # the share of artworks that show it


class Kind(BaseModel):
    notations: list[str]  # its own, then that of a motif that its name includes
    broader: int | None = None  # the place of the kind that stands in when this one is doubtful
    suits_whole_view: bool = False  # a gallery with visitors is not taken for it
    has_stories: bool = False  # pictures of this kind often tell a known story
    texts: dict[str, str]  # by language


class FacetTable(BaseModel):
    kinds: list[Kind]
    motifs: list[Motif]

    def notations(self) -> list[str]:
        return [
            *(n for kind in self.kinds for n in kind.notations),
            *(m.notation for m in self.motifs),
        ]

    def motif_places(self) -> dict[str, int]:
        return {motif.notation: place for place, motif in enumerate(self.motifs)}

    def kind_lineage(self, place: int) -> list[int]:
        broader = self.kinds[place].broader
        return [place, *([] if broader is None else self.kind_lineage(broader))]

    def story_share(self, kinds: Array) -> float:
        """From the kinds' probabilities: that the picture is of a kind that tells stories."""
        return float(kinds[self._story_kinds].sum())

    @functools.cached_property
    def _story_kinds(self) -> Array:
        return np.flatnonzero([kind.has_stories and kind.broader is None for kind in self.kinds])

    def kind_branches(self) -> Array:
        """(kinds, kinds): 1 where the column's kind is the row's, or a narrower form of it."""
        branches = np.zeros((len(self.kinds),) * 2, np.float32)
        for place in range(len(self.kinds)):
            branches[self.kind_lineage(place), place] = 1
        return branches


def window_features(scores: Array) -> Array:
    """From (..., windows, 2 x motifs) scores to (..., motifs, 3).

    A motif's text picks its best windows. The features are the text's score in the very best one,
    its mean score in all of them, and the learned query's mean score in them and any that tie.
    """
    motifs = scores.shape[-1] // 2
    text, learned = scores[..., :motifs], scores[..., motifs:]
    rising = text.swapaxes(-1, -2).copy()
    rising.sort()  # NumPy sorts values several times as fast as it finds their places
    best = rising[..., -BEST_WINDOWS:].swapaxes(-1, -2).copy()
    is_best = (text >= best[..., :1, :]).astype(scores.dtype)
    learned = np.einsum("...wm,...wm->...m", learned, is_best) / is_best.sum(axis=-2)
    return np.stack([best[..., -1, :], best.sum(axis=-2) / best.shape[-2], learned], axis=-1)


@dataclass(frozen=True)
class FacetWeights:
    """A softmax over the kinds, and a logistic regression for each motif."""

    queries: Array  # (width, 2 x motifs): each motif's text, then each one's learned query
    motif_weights: Array  # (motifs, width)
    motif_bias: Array  # (motifs,)
    window_weights: Array  # (motifs, 3)
    window_means: Array  # (motifs, 3): the window features of a typical artwork
    kind_weights: Array  # (kinds, width)
    kind_bias: Array  # (kinds,)

    @classmethod
    def load(cls, path: Path) -> "FacetWeights":
        return cls(**{name: t.astype(np.float32) for name, t in load_file(path).items()})

    def save(self, path: Path) -> None:
        """The two large matrices are kept in FP16."""
        tensors = {
            name: np.ascontiguousarray(t, np.float16 if name in _LARGE else np.float32)
            for name, t in vars(self).items()
        }
        path.write_bytes(save(tensors))

    def kind_logits(self, embeddings: Array) -> Array:
        logits: Array = np.einsum("kj,...j->...k", self.kind_weights, embeddings) + self.kind_bias
        return logits

    def motif_logits(self, embeddings: Array, window_scores: Array | None = None) -> Array:
        """Without `window_scores`, the windows count as those of a typical artwork."""
        logits: Array = np.einsum("mj,...j->...m", self.motif_weights, embeddings) + self.motif_bias
        return logits if window_scores is None else logits + self.window_logits(window_scores)

    def window_logits(self, window_scores: Array) -> Array:
        """What the windows add to each motif's logit."""
        features = window_features(window_scores) - self.window_means
        logits: Array = np.einsum("...mf,mf->...m", features, self.window_weights)
        return logits


class FacetDetector:
    def __init__(self, table: FacetTable, weights: FacetWeights) -> None:
        self.table, self.weights = table, weights
        self.motif_places = table.motif_places()
        self._branches = table.kind_branches()

    @classmethod
    def load(cls, bundle: Bundle, files: FacetFiles) -> "FacetDetector":
        table = FacetTable.model_validate_json(bundle.file(files.table).read_bytes())
        return cls(table, FacetWeights.load(bundle.file(files.tensors)))

    def rows(self) -> list[Array]:
        """The vectors whose products with an embedding `score` takes, in that order."""
        return [self.weights.motif_weights, self.weights.kind_weights]

    def score(
        self, products: Array, window_scores: Array, votes: Mapping[str, float], presence: float
    ) -> FacetScores:
        """`votes` are what taught works add to motifs' logits.

        `presence` is the probability that the picture shows anything, and is not a blank wall.
        """
        weights, motifs, taught = self.weights, len(self.table.motifs), {}
        logits = products[:motifs] + weights.motif_bias + weights.window_logits(window_scores)
        for notation, vote in votes.items():
            if notation in self.motif_places:
                logits[self.motif_places[notation]] += vote
            else:
                taught[notation] = float(presence * sigmoid(np.array(UNKNOWN_MOTIF_LOGIT + vote)))
        kinds = (self._branches * softmax(products[motifs:] + weights.kind_bias)).sum(axis=1)
        return FacetScores(presence * kinds, presence * sigmoid(logits), window_scores, taught)


def points_of(scores: Array) -> list[tuple[float, float]]:
    """Where each of (motifs, windows) scores peak: in the best window, drawn to its neighbours."""
    centres, is_near = _grid(scores.shape[1])
    rise = _POINT_SHARPNESS * (scores - scores.max(axis=1, keepdims=True))
    weights = np.exp(rise) * is_near[scores.argmax(axis=1)]
    points = np.einsum("mw,aw->ma", weights, centres) / weights.sum(axis=1, keepdims=True)
    return [(x, y) for x, y in points.round(3).tolist()]


@functools.cache
def _grid(windows: int) -> tuple[Array, Array]:
    """The windows' x and y as (2, windows) shares, and which pairs of them touch."""
    side = math.isqrt(windows)
    cells = np.stack(np.divmod(np.arange(windows), side)[::-1])
    return (cells + 0.5) / side, np.abs(cells[:, :, None] - cells[:, None]).max(axis=0) <= 1
