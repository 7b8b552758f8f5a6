"""The paper's VLP decoder: its KV cache, beam search, and the reading of its tokens as subjects.

docs/vlp.md explains the method.
"""

from iconcap_edge.vlp.beam_search import MAX_BEAMS, Beam, Candidates, Search, follow, search, settle
from iconcap_edge.vlp.decoder import KNOWN_STEPS, Decoder, ImageInputs, cache_names, open_decoder
from iconcap_edge.vlp.known_texts import KnownTexts
from iconcap_edge.vlp.trie import Trie, load_trie
from iconcap_edge.vlp.word_pieces import COMMA, END, MASK, START, WordPieces
from iconcap_edge.vlp.writer import Writer

__all__ = [
    "COMMA",
    "END",
    "KNOWN_STEPS",
    "MASK",
    "MAX_BEAMS",
    "START",
    "Beam",
    "Candidates",
    "Decoder",
    "ImageInputs",
    "KnownTexts",
    "Search",
    "Trie",
    "WordPieces",
    "Writer",
    "cache_names",
    "follow",
    "load_trie",
    "open_decoder",
    "search",
    "settle",
]
