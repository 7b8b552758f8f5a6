"""Runs the VLP decoder's graphs over a KV cache that never leaves the backend's device.

A layer's cache is (slots, images, heads, head width). The image's places come first, and every
beam reads those same slots. Each step then appends one slot per beam. Nothing is ever moved when
beams are reordered: a beam inherits its parent's mask, which says which slots hold its history.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from safetensors.numpy import load_file

from iconcap_edge.backends import Backend, Memory, Resident, SizeRange
from iconcap_edge.base import Array
from iconcap_edge.bundle import Bundle, DecoderHead, DecoderSizes, GraphFiles, SearchDefaults
from iconcap_edge.stages import Stage, Tolerances, choose_graphs, open_stage
from iconcap_edge.vlp.beam_search import Beam, Candidates, follow, search
from iconcap_edge.vlp.trie import Trie
from iconcap_edge.vlp.word_pieces import MASK

MAX_IMAGES = 4
KNOWN_STEPS = 8  # of the bundle's known caption
_MOST_ROWS = 32  # images x beams in a batch, which bounds the cache
_BUCKET = 32  # cache sizes are multiples of this many slots, as a GPU records a step for each size

ImageInputs = Mapping[str, Array]  # one image's inputs to the prefill graph, without a batch axis


def cache_names(layers: int) -> list[str]:
    """Name the graphs' cache inputs. The matching outputs have the prefix "new_"."""
    return [f"{kind}.{layer}" for layer in range(layers) for kind in ("keys", "values")]


def open_decoder(
    bundle: Bundle, backend: Backend, precision: str, settings: SearchDefaults
) -> "Decoder":
    wanted = choose_graphs(bundle, bundle.part(DecoderHead), backend, precision)
    return open_stage(wanted, backend, partial(Decoder, bundle, settings=settings))


class Decoder(Stage):
    tolerances = Tolerances(fp32=5e-3, fp16=0.2, int8=1.0)

    def __init__(
        self,
        bundle: Bundle,
        files: GraphFiles,
        backend: Backend,
        settings: SearchDefaults | None = None,
    ) -> None:
        super().__init__(bundle, files, backend)
        self._head = bundle.part(DecoderHead)
        self._settings = settings = settings or self._head.search
        sizes, beams = self._head.sizes, settings.beams
        self.batch_size = max(1, min(MAX_IMAGES, _MOST_ROWS // beams))
        self._most_slots = _most_slots(sizes, beams, settings.max_tokens)

        # TensorRT sets memory aside for the largest shapes. So they span only this search and the
        # model's own, and every search within the model's own shares its engines.
        own = self._head.search
        widest = max(beams, own.beams)
        most = _most_slots(sizes, widest, max(settings.max_tokens, own.max_tokens))
        images = SizeRange(1, 1, MAX_IMAGES)
        stepped = images if widest == own.beams else SizeRange(1, 1, self.batch_size)
        slots = SizeRange(_bucket(sizes.prefix + 1), _most_slots(sizes, own.beams, 0), most)
        rows = {
            "beams": SizeRange(1, own.beams, widest),
            "rows": SizeRange(1, 2 * own.beams, 2 * widest),
        }
        self._prefill = self._load("prefill", [{"images": images}], repeats=True)
        self._step = self._load("step", [{"images": stepped, "slots": slots, **rows}], repeats=True)
        self._keep = self._load("keep", [{"images": stepped, "kept": stepped, "slots": slots}])
        self._cache: list[Memory] = []
        self._spare: list[Memory] = []
        self._new_cache()

    def write(self, images: Sequence[ImageInputs], trie: Trie | None = None) -> list[Beam]:
        """The best caption of each image. Its score is NaN if the image overflowed the model."""
        beams = []
        with self._turn():
            for start in range(0, len(images), self.batch_size):
                beams += self._write_batch(images[start : start + self.batch_size], trie)
        return beams

    def follow(
        self, image: ImageInputs, tokens: Sequence[int], trie: Trie | None = None
    ) -> Candidates:
        """Force the decoder through a given caption, and return its candidates at each position."""
        with self._turn():
            return follow(_Steps(self, [image]), tokens, self._head.sizes.tokens, trie)

    def disagreement(self) -> float:
        """Return the largest error of a step's top logit on the bundle's known caption."""
        expected = load_file(self._bundle.file(self._head.known))["logits"]
        found = [self.known_logits(images) for images in self._checked_batches(self.batch_size)]
        return float(np.abs(np.array(found) - expected).max())

    def known_logits(self, images: int = 1) -> Array:
        """Each step's top logit on the bundle's known caption.

        The caption moves to another beam at each step, and the batch shrinks halfway, so that the
        check also covers the handling of the cache.
        """
        known = load_file(self._bundle.file(self._head.known))
        tokens, _ = known.pop("tokens"), known.pop("logits")
        image = {name: values.astype(np.float32) for name, values in known.items()}
        beams = self._settings.beams
        allowed = np.ones((images, beams, self._head.sizes.tokens), bool)
        with self._turn():
            steps = _Steps(self, [image] * images)
            found, row = [steps.first(allowed[:, :1]).logits[-1, 0, 0]], 0
            for step, token in enumerate(tokens, 1):
                if step == len(tokens) // 2:
                    steps.keep([images - 1])
                    images = 1
                parents, row = np.full((images, beams), row), step % beams
                words = np.full((images, beams), MASK, np.int32)
                words[:, row] = token
                found.append(steps.next(parents, words, allowed[:images]).logits[-1, row, 0])
        return np.array(found)

    def _write_batch(self, images: Sequence[ImageInputs], trie: Trie | None) -> list[Beam]:
        vocabulary = self._head.sizes.tokens
        beams = search(_Steps(self, images), len(images), vocabulary, self._settings, trie)
        if any(math.isnan(beam.score) for beam in beams):
            # A mask hides old numbers in unused slots, but NaN times zero is NaN.
            self._new_cache()
            if len(images) > 1:
                return [self._write_batch([image], trie)[0] for image in images]
        return beams

    def _new_cache(self) -> None:
        for memory in self._cache + self._spare:
            memory.free()
        sizes = self._head.sizes
        elements = self._most_slots * self.batch_size * sizes.heads * sizes.head_width
        self._cache, self._spare = (
            [self._allocate(elements) for _ in cache_names(sizes.layers)] for _ in range(2)
        )


def _most_slots(sizes: DecoderSizes, beams: int, max_tokens: int) -> int:
    """The size of the cache for a search. The self-check needs room for its known caption."""
    return _bucket(sizes.prefix + beams * max(max_tokens, KNOWN_STEPS))


def _bucket(slots: int) -> int:
    """Round a number of slots up, so that the cache takes only a few different sizes.

    The step is 32, or between an eighth and a quarter of `slots` if that is larger.
    """
    step = max(_BUCKET, 1 << slots.bit_length() - 3)
    return -(-slots // step) * step


class _Steps:
    """Steps one batch of images through the decoder, and keeps track of its cache."""

    def __init__(self, decoder: Decoder, images: Sequence[ImageInputs]) -> None:
        self._decoder = decoder
        self._cache, self._spare = decoder._cache, decoder._spare
        self._sizes: DecoderSizes = decoder._head.sizes
        self._names = cache_names(self._sizes.layers)
        self._slots = self._sizes.prefix  # the next free slot
        self._position = self._sizes.prefix  # the next word's position
        self._history = np.ones((len(images), 1, self._slots), bool)  # the slots each beam may see
        inputs = {name: np.stack([image[name] for image in images]) for name in images[0]}
        decoder._prefill.run(inputs, self._tensors(self._cache, self._slots, "new_"))

    def first(self, allowed: Array) -> Candidates:
        return self._run(np.full((len(allowed), 1), MASK, np.int32), [self._position], allowed)

    def next(self, parents: Array, words: Array, allowed: Array) -> Candidates:
        images, beams = words.shape
        inherited = self._history[np.arange(images)[:, None], parents]
        own = np.broadcast_to(np.eye(beams, dtype=bool), (images, beams, beams))
        self._history = np.concatenate([inherited, own], axis=2)
        tokens = np.concatenate([words, np.full_like(words, MASK)], axis=1)
        found = self._run(tokens, [self._position] * beams + [self._position + 1] * beams, allowed)
        self._slots += beams  # the next step writes over the [MASK]s
        self._position += 1
        return found

    def keep(self, images: Sequence[int]) -> None:
        slots = _bucket(self._slots + 1)
        inputs: dict[str, Array | Resident] = {"kept": np.array(images, np.int32)}
        inputs |= self._tensors(self._cache, slots)
        self._history = self._history[list(images)]
        self._decoder._keep.run(inputs, self._tensors(self._spare, slots, "new_"))
        self._cache, self._spare = self._spare, self._cache

    def _run(self, tokens: Array, positions: list[int], allowed: Array) -> Candidates:
        """`tokens` is (images, rows): each beam's last word, if any, then a [MASK] for each."""
        (images, rows), (_, beams, known) = tokens.shape, self._history.shape
        slots = _bucket(self._slots + rows)
        visible = np.zeros((images, rows // beams, beams, slots), bool)
        visible[..., :known] = self._history[:, None]
        visible[:, -1, :, known : known + beams] = np.eye(beams, dtype=bool)  # a [MASK] sees itself
        inputs: dict[str, Array | Resident] = {
            "tokens": tokens,
            "positions": np.array(positions, np.int32),
            "free_slots": np.arange(self._slots, self._slots + rows, dtype=np.int32),
            "visible": visible.reshape(images, rows, slots),
            "mask_rows": np.arange(rows - beams, rows, dtype=np.int32),
            "allowed": allowed,
            **self._tensors(self._cache, slots),
        }
        if not self._decoder._backend.scatters_in_place:
            self._cache, self._spare = self._spare, self._cache
        outputs = self._decoder._step.run(inputs, self._tensors(self._cache, slots, "new_"))
        return Candidates(*(outputs[f"best_{name}"] for name in Candidates._fields))

    def _tensors(self, buffers: list[Memory], slots: int, prefix: str = "") -> dict[str, Resident]:
        shape = (slots, len(self._history), self._sizes.heads, self._sizes.head_width)
        pairs = zip(self._names, buffers, strict=True)
        return {prefix + name: Resident(memory, shape) for name, memory in pairs}
