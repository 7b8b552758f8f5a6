"""Beam search as the original VLP does it. One beam is greedy search. See docs/vlp.md."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from iconcap_edge.base import Array, SetupError
from iconcap_edge.bundle import SearchDefaults
from iconcap_edge.vlp.trie import Places, Trie
from iconcap_edge.vlp.word_pieces import END

MAX_BEAMS = 32  # the number of candidates that a step returns for each beam


@dataclass(frozen=True, kw_only=True)
class Search:
    """The settings of a decoder's beam search. None means the model's default.

    Attributes:
        beams: The beam width, from 1 (greedy) to 32.
        length_bonus: Added to a caption's log-probability for each of its steps.
        min_tokens: The caption cannot end before it has this many word pieces.
        max_tokens: The most tokens that a caption may have, counting its end token.
        no_repeat_ngram: No run of this many word pieces may be repeated. 0 allows any repeat.
    """

    beams: int | None = None
    length_bonus: float | None = None
    min_tokens: int | None = None
    max_tokens: int | None = None
    no_repeat_ngram: int | None = None


def settle(search: Search, defaults: SearchDefaults, room: int) -> SearchDefaults:
    """Fill in the defaults and check the settings. `room` is the model's limit on `max_tokens`."""
    given = {name: value for name, value in asdict(search).items() if value is not None}
    settings = defaults.model_copy(update=given)

    def require(name: str, least: int, most: int, why: str = "") -> None:
        value = getattr(settings, name)
        if not isinstance(value, int) or not least <= value <= most:
            message = f"{name} must be from {least} to {most}{why}, not {value!r}"
            raise SetupError("bad_setting", message)

    require("beams", 1, MAX_BEAMS)
    require("max_tokens", 1, room, " for this model")
    require("min_tokens", 0, settings.max_tokens, " (max_tokens)")
    require("no_repeat_ngram", 0, room)
    bonus = settings.length_bonus
    if not isinstance(bonus, int | float) or not math.isfinite(bonus):
        raise SetupError("bad_setting", f"length_bonus must be a finite number, not {bonus!r}")
    return settings


class Candidates(NamedTuple):
    """Each beam's best next tokens, best first. All are (images, beams, candidates)."""

    tokens: Array
    logits: Array
    log_probabilities: Array


class Steps(Protocol):
    """A decoder that has seen a batch of images."""

    def first(self, allowed: Array) -> Candidates:
        """Return the candidates for the first token. `allowed` is (images, 1, vocabulary)."""

    def next(self, parents: Array, words: Array, allowed: Array) -> Candidates:
        """Extend the last step's beams `parents` with `words`. Both are (images, beams)."""

    def keep(self, images: Sequence[int]) -> None:
        """Drop all images from the batch except those at these indices."""


@dataclass(frozen=True)
class Beam:
    tokens: tuple[int, ...] = ()  # without the end token
    logits: tuple[float, ...] = ()  # one for each token, including the end token
    log_probabilities: tuple[float, ...] = ()
    score: float = 0.0  # the sum of the log-probabilities, in FP64; NaN if the decoder overflowed
    has_ended: bool = False
    parent: int = 0  # its row in the step before
    places: Places = frozenset()  # where the caption stands in the trie


def search(
    steps: Steps, images: int, vocabulary: int, settings: SearchDefaults, trie: Trie | None = None
) -> list[Beam]:
    """Run the beam search, and return the best caption of each image."""
    everyone = [_ImageSearch(settings, trie) for _ in range(images)]
    running = everyone
    found = steps.first(_allowed(running, 1, vocabulary))
    while True:
        for row, image in enumerate(running):
            image.advance(Candidates(*(part[row] for part in found)))
        rows = [row for row, image in enumerate(running) if image.live]
        if not rows:
            return [image.best for image in everyone]
        if len(rows) < len(running):
            steps.keep(rows)
            running = [running[row] for row in rows]
        parents, words = np.zeros((2, len(running), settings.beams), np.int32)  # spare rows idle
        for row, image in enumerate(running):
            for number, beam in enumerate(image.live):
                parents[row, number], words[row, number] = beam.parent, beam.tokens[-1]
        found = steps.next(parents, words, _allowed(running, settings.beams, vocabulary))


def follow(steps: Steps, tokens: Sequence[int], vocabulary: int, trie: Trie | None) -> Candidates:
    """Force one image through a caption. Each array is (len(tokens) + 1, candidates)."""
    allowed = np.full((len(tokens) + 1, 1, 1, vocabulary), trie is None)
    for row, choices in zip(allowed, trie.choices(tokens) if trie else (), strict=False):
        row[..., choices] = True
    found = [steps.first(allowed[0])]
    for token, then_allowed in zip(tokens, allowed[1:], strict=True):
        word = np.full((1, 1), token, np.int32)
        found.append(steps.next(np.zeros_like(word), word, then_allowed))
    return Candidates(*(np.concatenate(parts)[:, 0] for parts in zip(*found, strict=True)))


def _allowed(images: list["_ImageSearch"], beams: int, vocabulary: int) -> Array:
    allowed = np.ones((len(images), beams, vocabulary), bool)
    for image, rows in zip(images, allowed, strict=True):
        image.restrict(rows)
    return allowed


class _ImageSearch:
    def __init__(self, settings: SearchDefaults, trie: Trie | None) -> None:
        self._settings, self._trie = settings, trie
        self.live = [Beam(places=trie.start if trie else frozenset())]
        self.best = Beam(score=-math.inf)

    def restrict(self, allowed: Array) -> None:
        """Clear, in (beams, vocabulary), the tokens that each live beam may not write next."""
        for beam, row in zip(self.live, allowed, strict=False):
            if self._trie:
                row[:] = False
                row[self._trie.next_tokens(beam.places)] = True
            if len(beam.tokens) < self._settings.min_tokens:
                row[END] = False
            if self._settings.no_repeat_ngram:
                row[_repeats(beam.tokens, self._settings.no_repeat_ngram)] = False
        self._allowed = allowed

    def advance(self, found: Candidates) -> None:
        if not np.isfinite(found.log_probabilities[: len(self.live)]).all():
            self.live, self.best = [], Beam(score=math.nan)
            return
        kept = self._best_continuations(found)
        if not kept and not self.best.has_ended:  # no token is allowed, so the caption stops here
            self.best = self.live[0]
        is_last = len(self.live[0].tokens) + 1 == self._settings.max_tokens
        finished = [beam for beam in kept if beam.has_ended or is_last]
        self.best = max([self.best, *finished], key=self._worth)
        self.live = [] if is_last else [beam for beam in kept if not beam.has_ended]
        if self.live and self._worth(self.best) >= self._most_worth(self.live[0]):
            self.live = []

    def _best_continuations(self, found: Candidates) -> list[Beam]:
        width = self._settings.beams
        tokens, _, gains = (part[: len(self.live), :width] for part in found)
        scores = np.array([[beam.score] for beam in self.live]) + gains
        # If a beam has too few allowed tokens, its candidates are padded with forbidden ones.
        scores[~np.take_along_axis(self._allowed[: len(tokens)], tokens, axis=1)] = -math.inf
        best = np.argsort(-scores, axis=None, kind="stable")[:width]
        places = (divmod(int(place), scores.shape[1]) for place in best)
        return [self._extend(found, *place) for place in places if scores[place] > -math.inf]

    def _extend(self, found: Candidates, row: int, rank: int) -> Beam:
        beam = self.live[row]
        token, logit, gain = (part[row, rank].item() for part in found)
        beam = replace(
            beam,
            logits=(*beam.logits, logit),
            log_probabilities=(*beam.log_probabilities, gain),
            score=beam.score + gain,
            parent=row,
        )
        if token == END:
            return replace(beam, has_ended=True)
        places = self._trie.follow(beam.places, token) if self._trie else beam.places
        return replace(beam, tokens=(*beam.tokens, token), places=places)

    def _worth(self, beam: Beam) -> float:
        return beam.score + self._settings.length_bonus * len(beam.logits)

    def _most_worth(self, beam: Beam) -> float:
        """Return the best score that a live beam could reach if all further tokens were certain."""
        bonus = self._settings.length_bonus
        return beam.score + max(bonus * (len(beam.logits) + 1), bonus * self._settings.max_tokens)


def _repeats(tokens: tuple[int, ...], length: int) -> list[int]:
    """The tokens that would complete a run of `length` that `tokens` already holds."""
    starts = range(len(tokens) - length + 1)
    tail = tokens[len(starts) :]
    return [tokens[at + length - 1] for at in starts if tokens[at : at + length - 1] == tail]
