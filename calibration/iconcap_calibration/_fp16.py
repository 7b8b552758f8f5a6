"""FP32 to a typed FP16 graph, with the same inputs and outputs."""

import numpy as np
import onnx

from iconcap_calibration._network import Network

_KEPT_IN_FP32 = ("LayerNormalization", "Softmax")  # their sums overflow or lose too much in FP16


def to_fp16(source: Network) -> Network:
    """For graphs whose computed tensors are all floats, as an encoder's are."""
    network = source.without_nodes()
    in_fp32 = {value.name for value in source.inputs}
    outputs = {value.name for value in source.outputs}
    casts: set[str] = set()

    def operand(name: str, want_fp32: bool) -> str:
        if name in source.constants:
            if source.constants[name].dtype == np.float32 and not want_fp32:
                network.constant(name, source.constants[name], np.float16)
                if step := source.recipe.steps.get(name):
                    network.recipe.steps[name] = step.model_copy(update={"dtype": "float16"})
            return name
        if (name in in_fp32) == want_fp32:
            return name
        cast = f"{name}.{'fp32' if want_fp32 else 'fp16'}"
        if cast not in casts:
            kind = onnx.TensorProto.FLOAT if want_fp32 else onnx.TensorProto.FLOAT16
            casts.add(network.add("Cast", [name], cast, to=kind))
        return cast

    for original in source.nodes:
        keep = original.op_type in _KEPT_IN_FP32 or not outputs.isdisjoint(original.output)
        node = onnx.NodeProto()
        node.CopyFrom(original)
        node.input[:] = [operand(name, keep) for name in original.input]
        network.nodes.append(node)
        if keep:
            in_fp32.update(node.output)
    return network
