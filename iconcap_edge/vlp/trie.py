"""Restricts a decoder to whole Iconclass texts, joined by commas."""

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save

from iconcap_edge.base import Array
from iconcap_edge.bundle import Bundle, DecoderHead
from iconcap_edge.vlp.word_pieces import COMMA, END

_REMEMBERED = 1 << 16  # how many steps through the trie are cached


class Node(NamedTuple):
    """The texts from `first` up to `stop`, in sorted order, share their first `depth` tokens."""

    first: int
    stop: int
    depth: int


# Texts hold commas too, so after one a caption may be inside a text and at the start of the next.
Places = frozenset[Node]


class Trie:
    """A trie stored as one array of sorted texts, each closed by END, so that it loads quickly."""

    def __init__(self, tokens: Array) -> None:
        self._tokens = tokens
        self._starts = np.append(0, np.flatnonzero(tokens == END)[:-1] + 1)
        self.start: Places = frozenset([Node(0, len(self._starts), 0)])
        self.next_tokens = functools.lru_cache(_REMEMBERED)(self._next_tokens)
        self.follow = functools.lru_cache(_REMEMBERED)(self._follow)

    @classmethod
    def of(cls, texts: Iterable[Sequence[int]]) -> "Trie":
        closed = sorted({(*text, END) for text in texts if text})
        return cls(np.array([token for text in closed for token in text], np.int32))

    @classmethod
    def load(cls, path: Path) -> "Trie":
        return cls(load_file(path)["tokens"])

    def save(self, path: Path) -> None:
        path.write_bytes(save({"tokens": self._tokens}))

    def choices(self, caption: Sequence[int]) -> Iterator[Array]:
        """The tokens that may stand at each place of a caption, and after it."""
        places = self.start
        for token in caption:
            yield self.next_tokens(places)
            places = self.follow(places, token)
        yield self.next_tokens(places)

    def _next_tokens(self, places: Places) -> Array:
        """Return the allowed next tokens. After a complete text, these include END and COMMA."""
        tokens = np.concatenate([self._tokens[:0], *(self._column(node) for node in places)])
        return np.unique(np.append(tokens, COMMA) if END in tokens else tokens)

    def _follow(self, places: Places, token: int) -> Places:
        reached = {child for node in places if (child := self._child(node, token))}
        if token == COMMA and any(self._child(node, END) for node in places):
            reached |= self.start
        return frozenset(reached)

    def _column(self, node: Node) -> Array:
        column: Array = self._tokens[self._starts[node.first : node.stop] + node.depth]
        return column

    def _child(self, node: Node, token: int) -> Node | None:
        first, stop = (
            find(self._starts, token, *node[:2], key=lambda at: self._tokens[at + node.depth])
            for find in (bisect.bisect_left, bisect.bisect_right)
        )
        return Node(first, stop, node.depth + 1) if first < stop else None


def load_trie(bundle: Bundle) -> Trie | None:
    """The trie of a decoder that may write only whole texts; None for any other."""
    texts = bundle.part(DecoderHead).whole_texts
    return Trie.load(bundle.file(texts)) if texts else None
