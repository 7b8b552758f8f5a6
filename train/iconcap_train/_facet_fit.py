"""Fits the kinds and the motifs to labelled images. docs/subjects.md explains the method.

Both start from their texts, and a Gaussian prior holds them there. So one with few or no examples
follows its texts, with the weights that all share.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from iconcap_edge.base import Array, normalize, sigmoid, softmax, track
from iconcap_edge.bundle import Confidence
from iconcap_edge.subjects import BEST_WINDOWS, FacetWeights, fit_confidence, window_features
from iconcap_train._facet_labels import FacetLabels
from iconcap_train._index_images import EncodedImages

FOLDS = 5
# How far the prior lets each kind's or motif's own weights move, as standard deviations.
_KIND_FREEDOM, _MOTIF_FREEDOM, _QUERY_FREEDOM = 3.0, 2.0, 1.4
_BIAS_FREEDOM, _FEATURE_FREEDOM = 1.0, 0.3
_QUERY_DIRECTIONS = 192  # a learned query lies among the windows' principal components
_SHARED_UNIT = 0.05  # the shared weights are fitted in these units, which evens out the curvature
_KIND_SCALE = 60.0  # logits per unit of cosine, where the fit starts
_ITERATIONS = 80
_VIEW_WEIGHT = 0.5  # an image and its mirror image are one example
_IDENTITY = Confidence(slope=1, offset=0)


class FacetFit(NamedTuple):
    weights: FacetWeights
    held_out_kinds: Array  # (images, kinds) logits, each from a fit that did not see its image


class _Windows(NamedTuple):
    features: Array  # (images, motifs, 2): those of the window features that need only the texts
    best: Array  # (images, motifs, directions): the mean of each motif's best windows
    directions: Array  # (width, directions)


def fit_facets(
    images: EncodedImages,
    labels: FacetLabels,
    kind_vectors: Array,
    motif_vectors: Array,
    motif_shares: Array,
) -> FacetFit:
    """`motif_shares` are the motifs' shares of use in catalogues.

    Each facet's confidence curve is fitted to held-out images, and folded into its weights.
    """
    queries = normalize(motif_vectors - motif_vectors.mean(axis=0)).T
    count, views = images.embeddings.shape[:2]
    embeddings, vectors = np.concatenate(images.embeddings), np.concatenate(images.windows)
    labels = FacetLabels(
        labels.kinds.repeat(views, axis=0), labels.motifs.repeat(views, axis=0), []
    )
    windows = _windows(vectors, queries)

    def fit(rows: Array) -> FacetWeights:
        kinds = _fit_kinds(embeddings[rows], labels.kinds[rows], kind_vectors)
        own = windows._replace(features=windows.features[rows], best=windows.best[rows])
        motifs = _fit_motifs(embeddings[rows], own, labels.motifs[rows], queries, motif_shares)
        return FacetWeights(*motifs, *kinds)

    kind_logits, motif_logits = np.zeros(labels.kinds.shape), np.zeros(labels.motifs.shape)
    folds = np.arange(count).repeat(views) % FOLDS
    for fold in track(range(FOLDS), "Fitting kinds and motifs"):
        weights, held_out = fit(folds != fold), folds == fold
        kind_logits[held_out] = weights.kind_logits(embeddings[held_out])
        scores = vectors[held_out] @ weights.queries
        motif_logits[held_out] = weights.motif_logits(embeddings[held_out], scores)
    known = ~np.isnan(labels.motifs)
    curve = fit_confidence(sigmoid(motif_logits[known]), labels.motifs[known], _IDENTITY)
    sharpness = _best_sharpness(kind_logits, labels.kinds)
    weights = fit(folds >= 0)
    calibrated = replace(
        weights,
        motif_weights=curve.slope * weights.motif_weights,
        motif_bias=curve.slope * weights.motif_bias + curve.offset,
        window_weights=curve.slope * weights.window_weights,
        kind_weights=sharpness * weights.kind_weights,
        kind_bias=sharpness * weights.kind_bias,
    )
    return FacetFit(calibrated, sharpness * kind_logits[::views])


def _windows(windows: Array, queries: Array) -> _Windows:
    scores = windows @ queries
    components = np.linalg.eigh(np.cov(windows.reshape(-1, windows.shape[-1]).T))[1]
    directions = components[:, -_QUERY_DIRECTIONS:].astype(np.float32)
    pairs = zip(windows @ directions, scores.argsort(axis=-2)[..., -BEST_WINDOWS:, :], strict=True)
    best = np.stack([own[places].mean(axis=0) for own, places in pairs])
    return _Windows(window_features(np.tile(scores, 2))[..., :2], best, directions)


def _best_sharpness(logits: Array, targets: Array) -> float:
    """Temperature scaling."""
    if np.isnan(targets).all():
        return 1.0
    factors = np.linspace(0.5, 2, 31)
    likelihoods = [np.nansum(targets * np.log(softmax(f * logits) + 1e-12)) for f in factors]
    return float(factors[np.argmax(likelihoods)])


def _centred(embeddings: Array) -> tuple[Array, Array, float]:
    """The embeddings less their mean and at a mean length of 1; that mean; and that factor."""
    centre = embeddings.mean(axis=0)
    factor = 1 / float(np.linalg.norm(embeddings - centre, axis=-1).mean() + 1e-9)
    return factor * (embeddings - centre), centre, factor


def _fit_kinds(embeddings: Array, targets: Array, vectors: Array) -> tuple[Array, Array]:
    centred, centre, factor = _centred(embeddings)
    x, y = _tensor(centred), _tensor(np.nan_to_num(targets))
    cosines = _tensor(embeddings @ vectors.T)
    own, bias, scale = _zeros(x.shape[1], len(vectors)), _zeros(len(vectors)), _zeros()

    def loss() -> torch.Tensor:
        logits = (_KIND_SCALE + scale) * cosines + _KIND_FREEDOM * x @ own + _BIAS_FREEDOM * bias
        return -(y * logits.log_softmax(dim=1)).sum()

    _minimize(loss, [own, bias], [scale])
    learned = _KIND_FREEDOM * factor * _array(own).T
    weights = (_KIND_SCALE + _array(scale)) * vectors + learned
    return weights, _BIAS_FREEDOM * _array(bias) - learned @ centre


def _fit_motifs(
    embeddings: Array, windows: _Windows, targets: Array, queries: Array, shares: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """The first five fields of FacetWeights."""
    best, best_centre, best_factor = _centred(windows.best)
    by_motif = _tensor(best).transpose(0, 1).contiguous()
    own_query = _zeros(len(shares), best.shape[-1], 1)
    centred, centre, factor = _centred(embeddings)
    # (images, motifs, 3): the two window features, and the whole image's cosine with the query.
    raw = np.concatenate([windows.features, (embeddings @ queries)[..., None]], axis=-1)
    means, spreads = raw.mean(axis=0), raw.std(axis=0) + 1e-6
    spreads = np.sqrt(spreads * spreads.mean(axis=0))  # halfway to that of all motifs
    features, x = _tensor((raw - means) / spreads), _tensor(centred)
    y, is_known = _tensor(np.nan_to_num(targets)), _tensor(~np.isnan(targets))
    use = np.log(shares + 1e-5)
    priors = _tensor(np.column_stack([np.ones(len(use)), use - use.mean()]))
    own, bias, own_mix = _zeros(x.shape[1], len(use)), _zeros(len(use)), _zeros(len(use), 3)
    shared_mix, shared_bias = _zeros(3), _zeros(2)

    def mix() -> torch.Tensor:
        return _SHARED_UNIT * shared_mix + _FEATURE_FREEDOM * own_mix

    def offsets() -> torch.Tensor:
        return _SHARED_UNIT * priors @ shared_bias + _BIAS_FREEDOM * bias - 4

    def loss() -> torch.Tensor:
        logits = (features * mix()).sum(dim=-1) + _MOTIF_FREEDOM * x @ own + offsets()
        logits = logits + _QUERY_FREEDOM * (by_motif @ own_query)[..., 0].T
        return functional.binary_cross_entropy_with_logits(logits, y, is_known, reduction="sum")

    _minimize(loss, [own, own_query, bias, own_mix], [shared_mix, shared_bias])
    per_unit = _array(mix()) / spreads
    weights = _MOTIF_FREEDOM * factor * _array(own).T + per_unit[:, 2:] * queries.T
    learned = _array(own_query)[..., 0]
    lengths = np.linalg.norm(learned, axis=1, keepdims=True) + 1e-9
    learned = learned / lengths  # so that every window score is a cosine
    return (
        np.concatenate([queries, windows.directions @ learned.T], axis=1),
        weights,
        _array(offsets()) - weights @ centre,
        np.column_stack([per_unit[:, :2], _QUERY_FREEDOM * best_factor * lengths]),
        np.column_stack([means[:, :2], (learned * best_centre).sum(axis=1)]),
    )


def _minimize(
    loss: Callable[[], torch.Tensor], held: list[torch.Tensor], free: list[torch.Tensor]
) -> None:
    """The `held` parameters have a standard normal prior."""
    optimizer = torch.optim.LBFGS(
        held + free, max_iter=_ITERATIONS, history_size=8, line_search_fn="strong_wolfe"
    )

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        total = _VIEW_WEIGHT * loss() + sum(parameter.square().sum() for parameter in held) / 2
        total.backward()
        return total

    optimizer.step(step)


def _zeros(*shape: int) -> torch.Tensor:
    return torch.zeros(shape, requires_grad=True)


def _tensor(values: Array) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _array(values: torch.Tensor) -> Array:
    return values.detach().numpy()
