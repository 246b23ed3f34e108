"""An ONNX graph that is being written."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

#: The version of ONNX's operators that is written, unless a model needs a later one.
OPSET = 18
# A file is one message of Protocol Buffers, which holds less than 2 GiB.
_MOST_BYTES = 2_000_000_000


class NotExportable(ValueError):
    """A part of the model has no form in ONNX's standard operators."""


class Graph:
    """Nodes and constants, whose names all begin with `prefix`. Values are known by name."""

    def __init__(self, prefix: str = "mercer.", opset: int = OPSET) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        #: Scalars that are 0, but cannot be computed if the input is bad. Outputs depend on them.
        self.checks: list[str] = []
        self._names: Iterator[str] = (f"{prefix}{number}" for number in itertools.count())
        self._known: dict[tuple, str] = {}
        self._bytes = 0

    def new_name(self) -> str:
        return next(self._names)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """The name of an operator's result."""
        return self.node_of(1, operator, *inputs, **attributes)[0]

    def node_of(
        self, count: int, operator: str, *inputs: str, title: str = "", **attributes: Any
    ) -> list[str]:
        """The names of an operator's `count` results."""
        outputs = [self.new_name() for _ in range(count)]
        name = f"{title} ({outputs[0]})" if title else outputs[0]
        self.nodes.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs

    def constant(self, value: object) -> str:
        """Equal arrays, such as the centres of two kernels, are stored once."""
        array = np.asarray(value, order="C")
        content = repr(array.tolist()).encode() if array.dtype == object else array.data
        if (key := (array.dtype, array.shape, hashlib.sha256(content).digest())) not in self._known:
            self.require_room(array.nbytes)
            self._bytes, self._known[key] = self._bytes + array.nbytes, self.new_name()
            self.constants.append(numpy_helper.from_array(array, self._known[key]))
        return self._known[key]

    def require_room(self, size: int) -> None:
        if (total := self._bytes + size) > _MOST_BYTES:
            raise NotExportable(
                f"its arrays, made dense, take {total / 1e9:,.1f} GB, and an ONNX file holds 2"
            )

    def refuse_if(self, flag: str, cause: str) -> None:
        """Make a run fail if a scalar `flag` is true.

        No operator does that, but an index out of range must, and the runtime then names the node.
        """
        index = self.node("Cast", flag, to=onnx.TensorProto.INT64)
        self.checks += self.node_of(1, "Gather", self.constant([0.0]), index, title=cause)

    def part(self) -> "Graph":
        """The body of a loop in this one."""
        return Graph(f"{self.new_name()}.", self.opset)

    def finished(self, outputs: list[onnx.ValueInfoProto], name: str) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, name, self.inputs, outputs, self.constants)


def declared(name: str, sample: np.ndarray) -> onnx.ValueInfoProto:
    """A value like the `sample`, with any number of rows."""
    kind = helper.np_dtype_to_tensor_dtype(sample.dtype)
    return helper.make_tensor_value_info(name, kind, ["rows", *sample.shape[1:]])
