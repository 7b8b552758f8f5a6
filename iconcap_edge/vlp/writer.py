"""The head of a VLP bundle, which turns an image's features into a caption and its subjects."""

import math
from collections.abc import Sequence

from iconcap_edge.base import Description, InputError, Wording
from iconcap_edge.bundle import Bundle, DecoderHead
from iconcap_edge.vlp.beam_search import Beam
from iconcap_edge.vlp.decoder import Decoder, ImageInputs
from iconcap_edge.vlp.phrases import PhraseReader
from iconcap_edge.vlp.trie import load_trie
from iconcap_edge.vlp.word_pieces import WordPieces
from iconcap_edge.vocabulary import Policy, Vocabulary


class Writer:
    def __init__(self, bundle: Bundle, head: DecoderHead, policy: Policy, decoder: Decoder) -> None:
        self.decoder = decoder
        self._trie = load_trie(bundle)
        self.vocabulary = Vocabulary.load(bundle.file(head.vocabulary))
        self._reader = PhraseReader(
            WordPieces.load(bundle.file(head.word_pieces)),
            self.vocabulary,
            policy,
            policy.threshold(head.min_confidence),
            whole_texts=self._trie is not None,
        )

    def write(self, images: Sequence[ImageInputs]) -> list[Beam | InputError]:
        overflow = f"its values are too large for the {self.decoder.precision} decoder"
        return [
            InputError("bad_regions", overflow) if math.isnan(beam.score) else beam
            for beam in self.decoder.write(images, self._trie)
        ]

    def describe(self, finding: Beam, wording: Wording) -> Description:
        return self._reader.describe(finding, wording.language)
