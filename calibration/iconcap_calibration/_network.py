"""An ONNX graph in a form that is easy to build and rewrite, and its files in a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from iconcap_edge._bundle import Bundle, GraphFiles, Precision
from iconcap_edge._weights import Array, Recipe

OPSET = 20  # the newest that TensorRT 10.1 parses
ORT_DOMAIN = "com.microsoft"
_IR_VERSION = 9
_ALIGNMENT = 4096  # lets ONNX Runtime map each tensor instead of reading it


@dataclass
class Network:
    """Nodes in running order. Constants that the recipe can make go to the weight file."""

    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    recipe: Recipe = field(default_factory=lambda: Recipe({}, {}))

    @classmethod
    def load(cls, bundle: Bundle, files: GraphFiles) -> "Network":
        bundle.file(files.weights)
        graph = onnx.load(bundle.file(files.graph), load_external_data=False).graph
        constants = {}
        for tensor in graph.initializer:
            copy = onnx.TensorProto()  # reading fills the message, and the graph would keep it
            copy.CopyFrom(tensor)
            constants[tensor.name] = numpy_helper.to_array(copy, str(bundle.folder))
        recipe = Recipe.load(bundle.file(files.recipe))
        return cls(list(graph.input), list(graph.output), list(graph.node), constants, recipe)

    def without_nodes(self) -> "Network":
        """The start of a rewritten copy."""
        recipe = Recipe(dict(self.recipe.steps), dict(self.recipe.scales))
        return replace(self, nodes=[], constants=dict(self.constants), recipe=recipe)

    def constant(self, name: str, value: Any, dtype: Any = np.float32) -> str:
        self.constants[name] = np.asarray(value, dtype)
        return name

    def add(self, op: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        """Append a node with one output, whose name it shares."""
        self.nodes.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def save(
        self,
        folder: Path,
        stage: str,
        precision: Precision,
        device: Literal["any", "cpu", "gpu"] = "any",
    ) -> GraphFiles:
        stem = f"{stage}.{precision}" + ("" if device == "any" else f".{device}")
        files = GraphFiles(
            precision=precision,
            device=device,
            graph=f"{stem}.onnx",
            weights=f"{stem}.weights",
            recipe=f"{stem}.recipe",
        )
        used = dict.fromkeys(n for node in self.nodes for n in node.input if n in self.constants)
        initializers, steps = [], {}
        with (folder / files.weights).open("wb") as weights:
            for name in used:
                value = self.constants[name]
                if name not in self.recipe.steps:
                    initializers.append(numpy_helper.from_array(value, name))
                    continue
                weights.write(bytes(-weights.tell() % _ALIGNMENT))
                steps[name] = self.recipe.steps[name].model_copy(update={"offset": weights.tell()})
                initializers.append(_external(name, value, files.weights, weights.tell()))
                weights.write(value.tobytes())
        Recipe(steps, self.recipe.scales).save(folder / files.recipe)

        graph = helper.make_graph(self.nodes, stem, self.inputs, self.outputs, initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain == ORT_DOMAIN for node in self.nodes):
            opsets.append(helper.make_opsetid(ORT_DOMAIN, 1))
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="iconcap-edge"
        )
        (folder / files.graph).write_bytes(model.SerializeToString())
        return files


def _external(name: str, value: Array, location: str, offset: int) -> onnx.TensorProto:
    tensor = onnx.TensorProto(
        name=name,
        dims=value.shape,
        data_type=helper.np_dtype_to_tensor_dtype(value.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
    )
    for key, entry in (("location", location), ("offset", offset), ("length", value.nbytes)):
        tensor.external_data.add(key=key, value=str(entry))
    return tensor
