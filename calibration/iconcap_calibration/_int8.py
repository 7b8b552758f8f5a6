"""FP32 to an INT8 graph for ONNX Runtime on CPUs, with static scales."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from iconcap_calibration._network import ORT_DOMAIN, Network
from iconcap_calibration._scales import ChannelStatistics, Scales, plain_scales, smoothed_scales
from iconcap_edge._weights import Array, quantize
from iconcap_edge.backends._contract import Backend


@dataclass(frozen=True)
class _Linear:
    """A MatMul with constant weights, and the Add of its bias."""

    input: str
    matrix: str
    product: str
    bias: str
    output: str
    norm: onnx.NodeProto | None  # the LayerNormalization that feeds this layer and nothing else


def to_int8(
    source: Network, scope: str, samples: Iterable[Mapping[str, Array]], backend: Backend
) -> Network:
    """Quantise the linear layers whose names start with `scope`, with ranges from `samples`."""
    layers = _linear_layers(source, scope)
    seen = _observe(source, layers, samples, backend)
    by_output, products = {x.output: x for x in layers}, {x.product for x in layers}
    network = source.without_nodes()
    for node in source.nodes:
        if layer := by_output.get(node.output[0]):
            _add_quantised(network, layer, seen[layer.input])
        elif node.output[0] not in products:
            network.nodes.append(node)
    return network


def _linear_layers(network: Network, scope: str) -> list[_Linear]:
    producers = {node.output[0]: node for node in network.nodes}
    readers = Counter(name for node in network.nodes for name in node.input)
    layers = []
    for node in network.nodes:
        if node.op_type != "Add" or not node.name.startswith(scope):
            continue
        product, bias = node.input
        matmul = producers.get(product)
        if matmul and matmul.op_type == "MatMul" and matmul.input[1] in network.recipe.steps:
            x, matrix = matmul.input
            is_own_norm = producers[x].op_type == "LayerNormalization" and readers[x] == 1
            norm = producers[x] if is_own_norm else None
            layers.append(_Linear(x, matrix, product, bias, node.output[0], norm))
    return layers


def _observe(
    network: Network,
    layers: list[_Linear],
    samples: Iterable[Mapping[str, Array]],
    backend: Backend,
) -> dict[str, ChannelStatistics]:
    seen = {x.input: ChannelStatistics(len(network.constants[x.matrix])) for x in layers}
    taps = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in seen]
    with tempfile.TemporaryDirectory() as folder:
        files = replace(network, outputs=taps).save(Path(folder), "taps", "fp32")
        with closing(backend.load(Path(folder) / files.graph)) as graph:
            for sample in samples:
                for name, values in graph.run(sample).items():
                    seen[name].add(values)
    return seen


def _add_quantised(network: Network, layer: _Linear, seen: ChannelStatistics) -> None:
    name, matrix = layer.output, network.constants[layer.matrix]
    scales = (smoothed_scales if layer.norm else plain_scales)(matrix, seen)
    if layer.norm:
        _fold_into_norm(network, layer.norm, scales)

    levels = quantize(matrix, scales.factors, scales.column_steps)
    network.constant(layer.matrix, levels, np.int8)
    steps = network.recipe.steps
    steps[layer.matrix] = steps[layer.matrix].model_copy(update={"dtype": "int8"})
    network.recipe.scales[f"{layer.matrix}.rows"] = scales.factors
    network.recipe.scales[f"{layer.matrix}.columns"] = scales.column_steps

    # The bias undoes the shift and, with it, the mean error of the rounded weights.
    kept = scales.factors > 0
    mean_seen = (seen.mean - scales.shift)[kept] / scales.factors[kept]
    lost = seen.mean[kept] @ matrix[kept] - (mean_seen @ levels[kept]) * scales.column_steps
    bias = network.constant(layer.bias, network.constants[layer.bias] + lost)

    step = network.constant(f"{name}.input_step", scales.step)
    zero = network.constant(f"{name}.input_zero", scales.zero, np.uint8)
    columns = network.constant(f"{name}.column_steps", scales.column_steps)
    x = network.add("QuantizeLinear", [layer.input, step, zero], f"{name}.levels")
    operands = [x, layer.matrix, step, columns, zero, "", bias]
    product = name if kept.all() else layer.product
    network.add("MatMulIntegerToFloat", operands, product, domain=ORT_DOMAIN)
    if not kept.all():
        channels = network.constant(f"{name}.outliers", np.flatnonzero(~kept), np.int64)
        x = network.add("Gather", [layer.input, channels], f"{name}.outlier_inputs", axis=-1)
        rows = network.constant(f"{name}.outlier_weight", matrix[~kept])
        x = network.add("MatMul", [x, rows], f"{name}.outlier_product")
        network.add("Add", [product, x], name)


def _fold_into_norm(network: Network, norm: onnx.NodeProto, scales: Scales) -> None:
    _, gain, bias = norm.input
    network.constant(gain, network.constants[gain] / scales.factors)
    network.constant(bias, (network.constants[bias] - scales.shift) / scales.factors)
