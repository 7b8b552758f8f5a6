"""Chooses a picture's story: the most specific one that is likely right."""

import itertools
import math
from collections.abc import Iterable, Iterator

from iconcap_edge.base import Array
from iconcap_edge.subjects.ranking import SubjectIndex

STORY_CANDIDATES = 3
_KIND_WEIGHT = 0.25  # how much a picture's kind, such as a portrait, speaks against any story


def candidates(index: SubjectIndex, probabilities: Array) -> Iterator[tuple[str, float]]:
    """Notations for the main subject with their evidence, best first and each only once.

    A variant gives way to the broadest ancestor of the same name. The model can tell a Madonna and
    Child, but hardly which of the dozens of poses that Iconclass lists for her.
    """
    seen = set()
    for row, evidence in index.ranked(probabilities):
        notation = index.broadest_namesake(index.row_notations[row])
        if notation not in seen:
            seen.add(notation)
            yield notation, evidence


def story_evidence(
    index: SubjectIndex, notation: str, probabilities: Array, story_share: float
) -> float:
    return index.branch_probability(notation, probabilities) * math.pow(story_share, _KIND_WEIGHT)


def story_options(index: SubjectIndex, ranked: Iterable[str]) -> list[str]:
    """The best story among the first candidates, and then ever broader ways to tell it."""
    vocabulary = index.vocabulary
    first = itertools.islice(ranked, STORY_CANDIDATES)
    best = next((notation for notation in first if vocabulary.facet(notation) == "story"), None)
    if best is None:
        return []
    options = []
    for step in [best, *vocabulary.lineage(best)[1:-2]]:
        # Headings of the thesaurus, such as "saints" or "Greek hero", tell no story.
        group = vocabulary.entries[step].get("group", "story" if step == best else None)
        if (group == "story" or step in index.taught) and index.policy.allows(step):
            options.append(step)
    return options
