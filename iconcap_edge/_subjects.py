"""The head of the default model: from an embedding to ranked Iconclass subjects.

docs/subjects.md explains the method.
"""

import re
from collections.abc import Iterator

import numpy as np

from iconcap_edge._bundle import Bundle
from iconcap_edge._manifest import SubjectHead
from iconcap_edge._policy import Policy
from iconcap_edge._results import Description, Subject
from iconcap_edge._subject_vectors import SubjectVectors, largest, softmax
from iconcap_edge._vocabulary import Vocabulary, uri
from iconcap_edge._weights import Array

_CANDIDATES = 64  # the likeliest notations, which are ranked with their relatives' support
_LONGEST_CAPTION = 10  # subjects, however low the threshold
_SURE = 0.75  # the least confidence at which an ancestor stands in for a doubtful subject
_SCENE = re.compile(r"[789]|11[CDFHIU]")  # stories and holy persons: a work shows one of them
_DIVISION = re.compile(r"[1-9]\d?")  # too broad to rank: "Nature", "New Testament"
_FIT_FOR_A_WALL = re.compile(
    r"[79]\d|...+"
)  # "New Testament" is; "material aspects of life" is not


class SubjectIndex:
    """Holds nothing that changes, so threads may share it."""

    def __init__(self, bundle: Bundle, head: SubjectHead, policy: Policy) -> None:
        self._head, self._policy = head, policy
        self._threshold = policy.threshold(head.min_confidence)
        self.vocabulary = Vocabulary.load(bundle.file(head.vocabulary))
        self._notations = list(self.vocabulary.entries)

        self.vectors = SubjectVectors(bundle.file(head.index))
        # (notation rows, depth): places in the vocabulary, from the row's own up; padded with -1.
        self._lineages: Array = self.vectors.tensors["lineages"]
        # Per place in the vocabulary: how alike two notations are that meet there, from 0 to 1.
        self._likeness: Array = self.vectors.tensors["likeness"]
        self.row_notations = [self._notations[place] for place in self._lineages[:, 0]]
        self._listable = np.flatnonzero(
            [policy.allows(n) and not _DIVISION.fullmatch(n) for n in self.row_notations]
        )

    def describe(self, embedding: Array, top: int) -> Description:
        subjects = self.subjects(self.vectors.logits(embedding), top)
        accepted = [subject.text for subject in subjects if subject.accepted]
        caption = ", ".join(accepted) or subjects[0].text
        return Description(caption=caption, is_sure=bool(accepted), subjects=subjects)

    def subjects(self, logits: Array, top: int) -> list[Subject]:
        """The `top` best and all accepted subjects; after them, an ancestor that stands in."""
        probabilities = softmax(logits)[: len(self._lineages)]
        subjects: list[Subject] = []
        stand_in: list[Subject] = []
        for row, evidence in self._ranked(probabilities):
            confidence = self._head.subject_confidence(evidence)
            if len(subjects) >= top and not self._is_eligible(confidence, len(subjects)):
                break
            subject = self._subject(self._lineages[row, 0], confidence, subjects)
            if not subjects and not subject.accepted:
                stand_in = self._stand_in(row, probabilities)
            if not stand_in or subject.notation != stand_in[0].notation:
                subjects.append(subject)
        return subjects + stand_in

    def _ranked(self, probabilities: Array) -> Iterator[tuple[int, float]]:
        """Rows with their evidence, which never rises.

        A scene's probability is spread over its many variants, so each notation also counts that
        of its relatives, by their likeness. Once counted, it is spent: the next is another subject.
        """
        listed = probabilities[self._listable]
        rows = self._listable[largest(listed, _CANDIDATES)]
        likeness = self._pairwise_likeness(rows)
        own, unspent = probabilities[rows], probabilities[rows]
        waiting = np.ones(len(rows), bool)
        least = 1.0
        for _ in rows:
            evidence = np.where(waiting, np.cbrt((likeness * unspent).sum(axis=1) ** 2 * own), -1)
            best = int(evidence.argmax())
            least = float(evidence[best])
            yield rows[best], least
            waiting[best], unspent = False, unspent * (1 - likeness[best])
        rest = self._listable[np.argsort(-listed)]
        for row in rest[~np.isin(rest, rows)]:
            yield row, min(least, float(probabilities[row]))

    def _pairwise_likeness(self, rows: Array) -> Array:
        """(rows, rows): the likeness at each pair's nearest common ancestor."""
        lineages = self._lineages[rows]
        depths = (lineages >= 0).sum(axis=1, keepdims=True)
        # From the division down, so that common ancestors share a column. The padding stays last.
        paths = np.take_along_axis(lineages, depths - 1 - np.arange(lineages.shape[1]), axis=1).T
        at_level = np.where(paths < 0, 0, self._likeness[paths])
        likeness: Array = ((paths[:, :, None] == paths[:, None]) * at_level[:, None]).max(axis=0)
        np.fill_diagonal(likeness, 1)
        return likeness

    def _stand_in(self, doubtful: int, probabilities: Array) -> list[Subject]:
        """The nearest ancestor of a row that is sure, if there is one."""
        depth = self._lineages.shape[1]
        for place in self._lineages[doubtful, 1:]:
            if place < 0 or not _FIT_FOR_A_WALL.fullmatch(self._notations[place]):
                break
            mass = float(probabilities[np.flatnonzero(self._lineages == place) // depth].sum())
            confidence = self._head.ancestor_confidence(mass)
            if confidence >= max(_SURE, self._threshold):
                return [self._subject(place, confidence, [])]
        return []

    def _subject(self, place: int, confidence: float, better: list[Subject]) -> Subject:
        notation = self._notations[place]
        is_accepted = self._is_eligible(confidence, len(better)) and not any(
            other.accepted and self._clash(notation, other.notation) for other in better
        )
        return Subject(
            notation=notation,
            text=self._policy.reword(self.vocabulary.wall_text(notation, self._policy.language)),
            confidence=confidence,
            accepted=is_accepted,
            uri=uri(notation),
        )

    def _is_eligible(self, confidence: float, rank: int) -> bool:
        return confidence >= self._threshold and rank < _LONGEST_CAPTION

    def _clash(self, one: str, other: str) -> bool:
        """Whether a caption that named both would repeat or contradict itself."""
        vocabulary = self.vocabulary
        return (
            one in vocabulary.lineage(other)
            or other in vocabulary.lineage(one)
            or bool(_SCENE.match(one) and _SCENE.match(other))
            or vocabulary.wall_text(one, "en") == vocabulary.wall_text(other, "en")
        )
