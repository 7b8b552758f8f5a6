"""The head of the default model: from an image's encoding to its caption and subjects."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from iconcap_edge.base import Array, Description, Subject, Wording, WorkInView
from iconcap_edge.bundle import Bundle, SubjectHead
from iconcap_edge.gallery import SQUARE, WHOLE_VIEW, Match, View, as_pairs
from iconcap_edge.subjects.examples import Examples, Work
from iconcap_edge.subjects.faceted import FacetedCaptions
from iconcap_edge.subjects.facets import FacetDetector
from iconcap_edge.subjects.finding import Finding
from iconcap_edge.subjects.ranking import SubjectIndex
from iconcap_edge.subjects.rejections import Rejections
from iconcap_edge.subjects.single_label import SingleLabelCaptions
from iconcap_edge.vocabulary import Policy


class IndexHead:
    """Threads may share it."""

    def __init__(self, bundle: Bundle, policy: Policy) -> None:
        head = bundle.part(SubjectHead)
        self.examples = Examples.load(bundle, head.taught) if head.taught else None
        works = self.examples.works if self.examples else []
        self.index = SubjectIndex(bundle, head, policy, [work.notations for work in works])
        self._captions: SingleLabelCaptions | FacetedCaptions
        self._detector = None
        if head.facets:
            self._detector = FacetDetector.load(bundle, head.facets)
            self._captions = FacetedCaptions(self.index, head.facets, self._detector.table)
        else:
            self._captions = SingleLabelCaptions(self.index)
        self.queries = self._detector.weights.queries if self._detector else None
        self._rejections = None
        if self.examples and any(work.rejected for work in works):
            table = self._detector.table if self._detector else None
            self._rejections = Rejections(self.examples, self.index, table)

    def matrix(self) -> Array:
        """(rows, width): all that is multiplied by an embedding, so that a backend can do that."""
        facets = self._detector.rows() if self._detector else []
        return np.concatenate([self.index.vectors.levels, *facets], dtype=np.float32)

    def cleared(self, embeddings: Array) -> Array:
        """(batch, width): the embeddings as `matrix` takes them."""
        return np.stack([*map(self.index.vectors.without_haze, embeddings)])

    def find(
        self, embedding: Array, products: Array, window_scores: Array, pixels: Array
    ) -> Finding:
        """`products` are those of `matrix`. `window_scores` are the encoder's, for `queries`."""
        index, examples = self.index, self.examples
        rows = len(index.vectors.levels)
        probabilities = index.probabilities(index.vectors.logits_from(products[:rows]))
        motif_votes: dict[str, float] = {}
        if examples:
            probabilities = examples.votes.cast(probabilities, index.lineages, embedding)
            motif_votes = examples.motif_votes(embedding, index.notations)
        facets = None
        if self._detector:
            presence = probabilities.sum()
            facets = self._detector.score(products[rows:], window_scores, motif_votes, presence)
        work = examples.recognise(embedding, pixels) if examples else None
        finding = Finding(probabilities, facets, work)
        return self._rejections.lowered(finding, embedding) if self._rejections else finding

    def describe(self, finding: Finding, wording: Wording, view: View = WHOLE_VIEW) -> Description:
        """`finding` is of the view's cut-out. Local features overrule its embedding."""
        number = finding.work if view.work is None else view.work
        matches, work = list(view.matches), None
        if self.examples and number is not None:
            matches.insert(0, Match(number, SQUARE if view.corners is None else view.corners))
            work = self.examples.works[number]
        described = self._describe(finding, wording, work)
        works = self.name_works(matches, wording.language)
        return replace(described, works=works) if works else described

    def name_works(self, matches: Sequence[Match], language: str) -> tuple[WorkInView, ...]:
        """Of several photographs of one work, the first stands for all."""
        named: dict[str, WorkInView] = {}
        for number, corners in matches:
            assert self.examples
            work = self.examples.works[number]
            in_view = WorkInView(
                id=work.public_id(),
                caption=self._approved(work, language),
                notations=tuple(filter(self.index.policy.allows, work.notations)),
                corners=as_pairs(corners),
            )
            named.setdefault(in_view.id, in_view)
        return tuple(named.values())

    def _describe(self, finding: Finding, wording: Wording, work: Work | None) -> Description:
        titled = None
        if wording.title and isinstance(self._captions, FacetedCaptions):
            titled = self._captions.with_title(finding, wording.title)
        captions, finding = titled or (self._captions, finding)
        subjects, language = captions.subjects(finding, wording), wording.language
        described = functools.partial(Description, used_title=bool(titled))
        if work:
            subjects = self._catalogued(work, subjects, wording)
            if approved := self._approved(work, language):
                return described(
                    caption=approved, is_sure=True, is_approved=True, subjects=subjects
                )
        caption, headline = captions.caption(subjects, language)
        if not caption and work:  # a curator's subjects are never too minor
            caption = ", ".join(s.text for s in subjects if s.accepted and s.confidence == 1)
        guess = caption or (subjects[0].text if subjects else "")
        return described(caption=guess, headline=headline, is_sure=bool(caption), subjects=subjects)

    def _approved(self, work: Work, language: str) -> str:
        """A language without a caption gets the first one, unless that only names the subjects."""
        if language in work.captions or not work.captions:
            return work.captions.get(language, "")
        spoken, caption = next(iter(work.captions.items()))
        only_names = work.only_names or self._captions.only_names(caption, work.notations, spoken)
        return "" if only_names else caption

    def _catalogued(self, work: Work, guesses: list[Subject], wording: Wording) -> list[Subject]:
        """A recognised work's own subjects, and then the guesses, none of which is accepted.

        Guesses that a curator has rejected are left out, with their narrower forms.
        """
        lineage, rejected = self.index.vocabulary.lineage, set(work.rejected)
        if rejected:
            guesses = [guess for guess in guesses if rejected.isdisjoint(lineage(guess.notation))]
        allowed = list(filter(self.index.policy.allows, work.notations))
        if not allowed:
            return guesses
        points = {guess.notation: guess.point for guess in guesses}
        own = self._captions.catalogued(allowed, wording.language)
        own = [replace(subject, point=points.get(subject.notation)) for subject in own]
        others = [replace(s, accepted=False) for s in guesses if s.notation not in work.notations]
        return own + others[: max(0, wording.top - len(own))]
