"""The files that turn a decoder's tokens into text and notations."""

import functools
from pathlib import Path

from iconcap_edge._iconclass import Iconclass
from iconcap_edge._known_texts import KnownTexts
from iconcap_edge._models import DEFAULT_MODEL, shipped
from iconcap_edge._policy import Policy
from iconcap_edge._progress import track
from iconcap_edge._trie import Trie
from iconcap_edge._vocabulary import Vocabulary
from iconcap_edge._word_pieces import WordPieces
from iconcap_train._tokenizer import UNKNOWN, split
from iconcap_train._trained import Trained

WORD_PIECES, VOCABULARY, TEXTS = "word-pieces.txt", "vocabulary.json", "texts.safetensors"


def write_texts(folder: Path, trained: Trained, whole_texts: bool) -> None:
    """With `whole_texts`, also the trie: of the texts that it was trained on, or else of all."""
    WordPieces(trained.pieces).save(folder / WORD_PIECES)
    vocabulary = _all_of_iconclass()
    if trained.texts is not None:
        vocabulary = _only(vocabulary, trained.texts)
    vocabulary.save(folder / VOCABULARY)
    if whole_texts:
        texts = trained.texts or [entry["catalogue"] for entry in vocabulary.entries.values()]
        tokens = split(trained.pieces, texts).values()
        Trie.of(text for text in tokens if UNKNOWN not in text).save(folder / TEXTS)


def _only(vocabulary: Vocabulary, texts: list[str]) -> Vocabulary:
    """The notations of these texts and their ancestors, in the same order."""
    known = KnownTexts((entry["catalogue"], n) for n, entry in vocabulary.entries.items())
    named = {phrase.notation for text in texts for phrase in known.join(text.split(","))}
    kept = {step for notation in named if notation for step in vocabulary.lineage(notation)}
    return Vocabulary({n: entry for n, entry in vocabulary.entries.items() if n in kept})


@functools.cache
def _all_of_iconclass() -> Vocabulary:
    """Many notations share a text, and the first gets it: allowed, in use, and short."""
    iconclass, policy = Iconclass(), Policy()
    in_use = Vocabulary.load(shipped(DEFAULT_MODEL).file(VOCABULARY)).entries
    notations = sorted(
        iconclass.notations(), key=lambda n: (not policy.allows(n), n not in in_use, len(n), n)
    )
    return Vocabulary(
        {n: in_use.get(n) or iconclass.entry(n) for n in track(notations, "Reading Iconclass")}
    )
