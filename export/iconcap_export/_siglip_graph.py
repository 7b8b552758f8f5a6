"""SigLIP's vision tower, written out as an ONNX graph.

It is built from the weights and not traced. That keeps it the same from one torch release to the
next, free of shape arithmetic, and able to say where each weight came from.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from iconcap_calibration._network import Network, tensor
from iconcap_edge._encoder import INPUT, OUTPUT
from iconcap_edge._errors import SetupError
from iconcap_edge._weights import Array, Step

_PREFIX = "vision_model."
_GELUS = {"gelu_pytorch_tanh": "tanh", "gelu": "none"}


def build_vision_tower(config: Any, weights: Mapping[str, Array]) -> Network:
    """`config` is a SiglipVisionConfig, and `weights` has the names of the hub's checkpoint."""
    if config.hidden_act not in _GELUS:
        raise SetupError("unsupported_model", f"cannot export the activation {config.hidden_act}")
    if config.image_size % config.patch_size or f"{_PREFIX}head.probe" not in weights:
        message = "can export only a tower with a pooling head, whose patches tile the image"
        raise SetupError("unsupported_model", message)
    tower = _Tower(config, weights)
    # The blocks work on (tokens, batch, width). In that order ONNX Runtime reads each head's
    # queries, keys and values in place, instead of transposing them.
    hidden = tower.swap(tower.patches(INPUT))
    for number in range(config.num_hidden_layers):
        hidden = tower.block(hidden, f"encoder.layers.{number}")
    tower.pool(tower.swap(tower.norm(hidden, "post_layernorm")), OUTPUT)
    return tower.network


class _Tower:
    def __init__(self, config: Any, weights: Mapping[str, Array]) -> None:
        self._config, self._weights = config, weights
        self._width: int = config.hidden_size
        self._heads: int = config.num_attention_heads
        self._head_width = self._width // self._heads
        self.network = Network(
            inputs=[tensor(INPUT, np.float32, "batch", 3, config.image_size, config.image_size)],
            outputs=[tensor(OUTPUT, np.float32, "batch", self._width)],
        )
        self._add, self._constant = self.network.add, self.network.constant
        self._reshape = self.network.reshape

    def patches(self, pixels: str) -> str:
        """A convolution whose stride is its size is one matrix product, which is faster."""
        patch = self._config.patch_size
        side = self._config.image_size // patch
        x = self._reshape(pixels, [0, 3, side, patch, side, patch], "embeddings.grid")
        x = self._add("Transpose", [x], "embeddings.tiles", perm=[0, 2, 4, 1, 3, 5])
        x = self._reshape(x, [0, side * side, 3 * patch * patch], "embeddings.patches")
        x = self._linear(x, "embeddings.patch_embedding")
        name = "embeddings.position_embedding.weight"
        return self._add("Add", [x, self._matrix(name, [name])], "embeddings")

    def block(self, x: str, name: str) -> str:
        scope = f"{name}.self_attn"
        parts = [f"{scope}.{part}_proj" for part in "qkv"]
        qkv = self._linear(self.norm(x, f"{name}.layer_norm1"), f"{scope}.qkv", parts)
        attended = self._linear(self._attention(qkv, f"{scope}.core"), f"{scope}.out_proj")
        x = self._add("Add", [x, attended], f"{scope}.residual")
        return self._add("Add", [x, self._mlp(self.norm(x, f"{name}.layer_norm2"), name)], name)

    def pool(self, x: str, output: str) -> None:
        """Attention with one learned query.

        The query is constant, so it folds into the key weights, and values are projected after
        they are averaged. That spares two full-size products over all tokens.
        """
        width, heads = self._width, self._heads
        matrix = self._read("head.attention.in_proj_weight").astype(np.float64)
        bias = self._read("head.attention.in_proj_bias")
        query = matrix[:width] @ self._read("head.probe").ravel() + bias[:width]
        keys = matrix[width : 2 * width] * query[:, None] / np.sqrt(self._head_width)
        folded = self._constant("head.keys", keys.reshape(heads, -1, width).sum(axis=1).T)

        scores = self._add("MatMul", [x, folded], "head.scores")  # (batch, tokens, heads)
        scores = self._add("Transpose", [scores], "head.scores_by_head", perm=[0, 2, 1])
        shares = self._add("Softmax", [scores], "head.shares", axis=-1)
        means = self._add("MatMul", [shares, x], "head.means")  # (batch, heads, width)
        values = self._matrix(
            "head.values.weight",
            ["head.attention.in_proj_weight"],
            rows=(2 * width, 3 * width),
            transpose=True,
        )
        x = self._add("MatMul", [means, values], "head.values")
        own = self._constant("head.own_columns", np.eye(heads).repeat(self._head_width, axis=1))
        x = self._add("Mul", [x, own], "head.own_values")
        axis = self._constant("head.axis", [1], np.int64)
        x = self._add("ReduceSum", [x, axis], "head.joined", keepdims=0)  # (batch, width)
        x = self._add("Add", [x, self._constant("head.values.bias", bias[2 * width :])], "head.mix")
        x = self._linear(x, "head.attention.out_proj")
        self._add("Add", [x, self._mlp(self.norm(x, "head.layernorm"), "head")], output)

    def swap(self, x: str) -> str:
        """Exchange the batch's axis and the tokens'."""
        return self._add("Transpose", [x], f"{x}.swapped", perm=[1, 0, 2])

    def norm(self, x: str, name: str) -> str:
        gain, bias = (self._constant(n, self._read(n)) for n in (f"{name}.weight", f"{name}.bias"))
        epsilon = self._config.layer_norm_eps
        return self._add("LayerNormalization", [x, gain, bias], name, axis=-1, epsilon=epsilon)

    def _attention(self, qkv: str, name: str) -> str:
        parts = [f"{name}.{part}" for part in "qkv"]
        self.network.add_many("Split", [qkv], parts, axis=-1, num_outputs=3)
        q, k, v = (
            self._add(
                "Transpose",
                [self._reshape(part, [0, 0, self._heads, self._head_width], f"{part}.split")],
                f"{part}.heads",
                perm=order,
            )
            for part, order in zip(parts, ([1, 2, 0, 3], [1, 2, 3, 0], [1, 2, 0, 3]), strict=True)
        )
        scale = self._constant(f"{name}.scale", self._head_width**-0.5)
        x = self._add("MatMul", [self._add("Mul", [q, scale], f"{q}.scaled"), k], f"{name}.scores")
        x = self._add("Softmax", [x], f"{name}.shares", axis=-1)
        x = self._add("MatMul", [x, v], f"{name}.means")  # (batch, heads, tokens, head width)
        x = self._add("Transpose", [x], f"{name}.by_token", perm=[2, 0, 1, 3])
        return self._reshape(x, [0, 0, self._width], name)

    def _mlp(self, x: str, owner: str) -> str:
        x = self._linear(x, f"{owner}.mlp.fc1")
        x = self._add("Gelu", [x], f"{owner}.mlp.gelu", approximate=_GELUS[self._config.hidden_act])
        return self._linear(x, f"{owner}.mlp.fc2")

    def _linear(self, x: str, name: str, parts: list[str] | None = None) -> str:
        """The layer `name`, or several `parts` side by side as one layer."""
        parts = parts or [name]
        matrix = self._matrix(f"{name}.weight", [f"{p}.weight" for p in parts], transpose=True)
        bias = np.concatenate([self._read(f"{part}.bias") for part in parts])
        product = self._add("MatMul", [x, matrix], f"{name}.product")
        return self._add("Add", [product, self._constant(f"{name}.bias", bias)], name)

    def _matrix(self, name: str, sources: list[str], **layout: Any) -> str:
        step = Step(sources={_PREFIX + s: self._read(s).shape for s in sources}, **layout)
        self.network.recipe.steps[name] = step
        return self._constant(name, step.matrix(self._weights.__getitem__))

    def _read(self, name: str) -> Array:
        return self._weights[_PREFIX + name]
