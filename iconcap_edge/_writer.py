"""The head of a VLP bundle: from an image's features to a caption and its subjects."""

import logging
import math
from collections.abc import Sequence

from iconcap_edge._bundle import Bundle
from iconcap_edge._decoder import Decoder, ImageInputs
from iconcap_edge._errors import InputError
from iconcap_edge._manifest import DecoderHead
from iconcap_edge._phrases import PhraseReader
from iconcap_edge._policy import Policy
from iconcap_edge._results import Description
from iconcap_edge._trie import Trie
from iconcap_edge._vocabulary import Vocabulary
from iconcap_edge._word_pieces import WordPieces

_log = logging.getLogger("iconcap_edge")


class Writer:
    def __init__(self, bundle: Bundle, head: DecoderHead, policy: Policy, decoder: Decoder) -> None:
        self.decoder = decoder
        self._trie = Trie.load(bundle.file(head.whole_texts)) if head.whole_texts else None
        self._reader = PhraseReader(
            WordPieces.load(bundle.file(head.word_pieces)),
            Vocabulary.load(bundle.file(head.vocabulary)),
            policy,
            policy.threshold(head.min_confidence),
            whole_texts=self._trie is not None,
        )
        if policy.language != "en" and not self._trie:
            message = "%s writes its captions in English; only its subjects are given in %r"
            _log.warning(message, bundle.manifest.name, policy.language)

    def describe(self, images: Sequence[ImageInputs]) -> list[Description | InputError]:
        beams = self.decoder.write(images, self._trie)
        overflow = f"its values are too large for the {self.decoder.precision} decoder"
        return [
            InputError("bad_regions", overflow)
            if math.isnan(beam.score)
            else self._reader.describe(beam)
            for beam in beams
        ]
