"""The files that turn a decoder's tokens into text and notations."""

import functools
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import BertWordPieceTokenizer

from iconcap_edge._errors import SetupError
from iconcap_edge._models import DEFAULT_MODEL, shipped
from iconcap_edge._policy import Policy
from iconcap_edge._progress import track
from iconcap_edge._trie import Trie
from iconcap_edge._vocabulary import Vocabulary
from iconcap_edge._word_pieces import COMMA, END, MASK, START, WordPieces
from iconcap_train._iconclass import Iconclass

WORD_PIECES, VOCABULARY, TEXTS = "word-pieces.txt", "vocabulary.json", "texts.safetensors"
_FIXED = {START: "[CLS]", END: "[SEP]", MASK: "[MASK]", COMMA: ","}


def write_texts(folder: Path, tokenizer: str, tokens: int, whole_texts: bool) -> None:
    pieces = _read_pieces(tokenizer)
    if len(pieces) != tokens or any(pieces[n : n + 1] != [p] for n, p in _FIXED.items()):
        fault = f"{tokenizer} has {len(pieces):,} word pieces and the checkpoint {tokens:,}"
        need = "they must be as many, with bert-base-cased's special tokens and comma"
        raise SetupError("wrong_tokenizer", f"{fault}; {need}")
    WordPieces(pieces).save(folder / WORD_PIECES)
    vocabulary = _all_of_iconclass()
    vocabulary.save(folder / VOCABULARY)
    if whole_texts:
        splitter = BertWordPieceTokenizer({p: n for n, p in enumerate(pieces)}, lowercase=False)
        texts = [entry["catalogue"] for entry in vocabulary.entries.values()]
        split = splitter.encode_batch(texts, add_special_tokens=False)
        Trie.of(text.ids for text in split if "[UNK]" not in text.tokens).save(folder / TEXTS)


def _read_pieces(tokenizer: str) -> list[str]:
    path = Path(tokenizer)
    try:
        if not path.exists():
            path = Path(hf_hub_download(tokenizer, "vocab.txt"))
        text = (path / "vocab.txt" if path.is_dir() else path).read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        message = (
            f"cannot read the vocab.txt of {tokenizer}; --tokenizer also takes a file: {error}"
        )
        raise SetupError("wrong_tokenizer", message) from error
    return text.rstrip("\n").split("\n")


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
