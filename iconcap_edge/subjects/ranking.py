"""Ranks the candidates for a picture's main subject.

docs/subjects.md explains the method.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from iconcap_edge.base import Array, Facet, SetupError, Subject, largest, softmax
from iconcap_edge.bundle import Bundle, SubjectHead
from iconcap_edge.subjects.index import SubjectVectors, with_lineages
from iconcap_edge.vocabulary import Entry, Policy, Vocabulary

_CANDIDATES = 64  # the likeliest notations, which are ranked with their relatives' support
_DIVISION = re.compile(r"[1-9]\d?")  # too broad to rank: "Nature", "New Testament"


class Names(NamedTuple):
    text: str
    uri: str | None
    facet: Facet


def _reversed(lineages: Array) -> Array:
    """Each lineage from its division down, and then -1."""
    steps = (lineages >= 0).sum(axis=1, keepdims=True) - 1 - np.arange(lineages.shape[1])
    return np.where(steps >= 0, np.take_along_axis(lineages, steps, axis=1), -1)


class SubjectIndex:
    """Ranks a bundle's notations under a policy. Threads may share it."""

    def __init__(
        self,
        bundle: Bundle,
        head: SubjectHead,
        policy: Policy,
        taught: Iterable[Sequence[str]] = (),
    ) -> None:
        """`taught` holds the notations of each taught work."""
        self.head, self.policy = head, policy
        self.vocabulary = Vocabulary.load(bundle.file(head.vocabulary))
        self.notations = notations = list(self.vocabulary.entries)
        self.places = {notation: place for place, notation in enumerate(notations)}
        self.vectors = SubjectVectors(bundle.file(head.index))
        self.lineages, self._likeness = self.vectors.lineages, self.vectors.likeness
        self.row_notations = [notations[place] for place in self.lineages[:, 0]]
        self.taught = {notation for own in taught for notation in self.main_subjects(own)}
        self.rows = {notation: row for row, notation in enumerate(self.row_notations)}
        self._names: dict[tuple[str, str], Names] = {}
        self._branches: dict[str, Array] = {}
        self._broadest: dict[str, str] = {}
        self._paths = _reversed(self.lineages)
        self._listable = np.flatnonzero([*map(self._is_listable, self.row_notations)])
        if not len(self._listable):
            message = f"the policy allows none of the subjects that {bundle.manifest.name} knows"
            raise SetupError("bad_setting", message)

    def with_rows(self, notations: list[str], entries: dict[str, Entry]) -> "SubjectIndex":
        """A copy that also ranks these notations. `entries` are those that its vocabulary lacks.

        The new rows have no vectors, so the caller must give their probabilities.
        """
        wider = copy.copy(self)
        wider._branches = {}
        wider.vocabulary = Vocabulary(self.vocabulary.entries | entries)
        wider.notations = [*self.notations, *entries]
        wider.places = self.places | {n: p for p, n in enumerate(entries, len(self.places))}
        wider.row_notations = [*self.row_notations, *notations]
        rows = {n: row for row, n in enumerate(notations, len(self.row_notations))}
        wider.rows = self.rows | rows
        lines = [[wider.places[step] for step in wider.vocabulary.lineage(n)] for n in notations]
        wider.lineages = with_lineages(self.lineages, lines)
        wider._paths = with_lineages(self._paths, [line[::-1] for line in lines])
        wider._likeness = np.pad(self._likeness, (0, len(entries)), constant_values=1)
        listable = [row for notation, row in rows.items() if self._is_listable(notation)]
        wider._listable = np.append(self._listable, np.array(listable, int))
        return wider

    def _is_listable(self, notation: str) -> bool:
        is_specific = notation in self.taught or not _DIVISION.fullmatch(notation)
        return is_specific and self.policy.allows(notation)

    def main_subjects(self, notations: Sequence[str]) -> list[str]:
        """Of a work's notations: its stories, or else its kinds, or else the first."""
        if not self.head.facets:
            return list(notations)
        facets = [self.vocabulary.facet(notation) for notation in notations]
        first = "story" if "story" in facets else "kind"
        main = [n for n, facet in zip(notations, facets, strict=True) if facet == first]
        return main or list(notations[:1])

    def probabilities(self, logits: Array) -> Array:
        """Of the notations' rows. What they lack of 1 is that of an empty picture."""
        return softmax(logits)[: len(self.lineages)]

    def branch_probability(self, notation: str, probabilities: Array) -> float:
        """The probability of a notation and of all that lie under it."""
        if (rows := self._branches.get(notation)) is None:
            cells = np.flatnonzero(self.lineages == self.places[notation])
            rows = self._branches[notation] = cells // self.lineages.shape[1]
        return float(probabilities[rows].sum())

    def branch_probabilities(self, probabilities: Array) -> Array:
        """That of every place in the vocabulary at once, and then a 0."""
        rows, levels = np.nonzero(self.lineages >= 0)
        return np.bincount(self.lineages[rows, levels], probabilities[rows], len(self.places) + 1)

    def names(self, notation: str, language: str) -> Names:
        """They are kept, since the filter's rules take long to apply."""
        if not (names := self._names.get((notation, language))):
            vocabulary = self.vocabulary
            text = self.policy.text(vocabulary, notation, language)
            names = Names(text, vocabulary.uri(notation), vocabulary.facet(notation))
            self._names[notation, language] = names
        return names

    def broadest_namesake(self, notation: str) -> str:
        """Its broadest allowed ancestor of the same name. A taught notation stands for itself."""
        if not (found := self._broadest.get(notation)):
            vocabulary, found = self.vocabulary, notation
            name = vocabulary.wall_text(notation, "en")
            ancestors = vocabulary.lineage(notation)[1:-2]  # the top two levels are too broad
            for step in () if notation in self.taught else ancestors:
                if vocabulary.wall_text(step, "en") == name and self.policy.allows(step):
                    found = step
            self._broadest[notation] = found
        return found

    def subject(self, notation: str, confidence: float, accepted: bool, language: str) -> Subject:
        text, uri, facet = self.names(notation, language)
        return Subject(
            notation=notation,
            text=text,
            confidence=confidence,
            accepted=accepted,
            uri=uri,
            facet=facet,
        )

    def ranked(self, probabilities: Array) -> Iterator[tuple[int, float]]:
        """Rows with their evidence, which never rises.

        A scene's probability is spread over its many variants, so each notation also counts that
        of its relatives, by their likeness. Once counted, it is spent: the next is another subject.
        """
        listed = probabilities[self._listable]
        rows = self._listable[largest(listed, _CANDIDATES)]
        likeness = self._pairwise_likeness(rows)
        own, unspent = probabilities[rows], probabilities[rows]
        taken = np.zeros(len(rows))
        least = 1.0
        for _ in rows:
            cubes = np.einsum("ij,j->i", likeness, unspent) ** 2 * own - taken
            best = cubes.argmax()
            least = cubes.item(best) ** (1 / 3)
            yield rows.item(best), least
            taken[best] = np.inf
            unspent *= 1 - likeness[best]
        rest = self._listable[np.argsort(-listed)]
        for row in rest[~np.isin(rest, rows)]:
            yield row, min(least, float(probabilities[row]))

    def _pairwise_likeness(self, rows: Array) -> Array:
        """(rows, rows): the likeness at each pair's nearest common ancestor."""
        paths, count = self._paths[rows].T.copy(), len(rows)
        paths = np.where(paths >= 0, paths, -1 - np.arange(count, dtype=np.int32))  # pads differ
        shared = (paths[:, :, None] == paths[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
        by_depth = np.zeros((len(paths) + 1, count))  # no shared ancestor means no likeness
        by_depth[1:] = self._likeness.take(paths, mode="clip")
        likeness: Array = by_depth.take(shared * np.intp(count) + np.arange(count))
        likeness.flat[:: count + 1] = 1
        return likeness
