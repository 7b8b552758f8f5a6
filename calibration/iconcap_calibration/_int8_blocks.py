"""Linear layers in INT8, for ONNX Runtime on CPUs, with a scale for each block of 32 values.

`MatMulNBits` quantises its input in the same blocks at run time. A large value then coarsens only
its own block, so nothing needs to be measured or smoothed.
"""

import numpy as np

from iconcap_calibration._layers import Linear
from iconcap_edge.base import Array
from iconcap_graphs import ORT_DOMAIN, Network

BLOCK_PRODUCT = "MatMulNBits"
_BLOCK = 32
_INT8_INPUTS = 4  # as the operator's accuracy_level
_ZERO = 128  # the operator's default


class BlockLayers:
    """Adds INT8 layers to graphs. Graphs that share a layer also share its INT8 weights."""

    def __init__(self) -> None:
        self._made: dict[str, tuple[Array, Array]] = {}

    def add(self, network: Network, layer: Linear) -> None:
        name, matrix = layer.output, network.constants[layer.matrix]
        if name not in self._made:
            self._made[name] = _quantise(matrix)
        levels, scales = self._made[name]
        operands = [
            layer.input,
            network.constant(f"{name}.levels", levels, np.uint8),
            network.constant(f"{name}.block_steps", scales),
        ]
        sizes = {"K": len(matrix), "N": len(levels), "bits": 8, "block_size": _BLOCK}
        options = sizes | {"accuracy_level": _INT8_INPUTS}
        network.add(BLOCK_PRODUCT, operands, layer.product, domain=ORT_DOMAIN, **options)
        network.add("Add", [layer.product, layer.bias], name)


def _quantise(matrix: Array) -> tuple[Array, Array]:
    """From (inputs, outputs) to levels, (outputs, blocks, 32), and scales, (outputs, blocks)."""
    padded = np.pad(matrix.T, ((0, 0), (0, -len(matrix) % _BLOCK)))
    blocks = padded.reshape(len(padded), -1, _BLOCK)
    scales = np.maximum(np.abs(blocks).max(axis=2) / 127, np.finfo(np.float32).tiny)
    return (np.rint(blocks / scales[..., None]) + _ZERO).astype(np.uint8), scales
