"""The head of a VLP bundle: from an image's features to a caption and its subjects."""

import math
from collections.abc import Sequence

from iconcap_edge._bundle import Bundle
from iconcap_edge._decoder import Decoder, ImageInputs
from iconcap_edge._errors import InputError
from iconcap_edge._manifest import DecoderHead
from iconcap_edge._phrases import PhraseReader
from iconcap_edge._policy import Policy
from iconcap_edge._results import Description, Wording
from iconcap_edge._search import Beam
from iconcap_edge._trie import Trie
from iconcap_edge._vocabulary import Vocabulary
from iconcap_edge._word_pieces import WordPieces


class Writer:
    def __init__(self, bundle: Bundle, head: DecoderHead, policy: Policy, decoder: Decoder) -> None:
        self.decoder = decoder
        self._trie = Trie.load(bundle.file(head.whole_texts)) if head.whole_texts else None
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
