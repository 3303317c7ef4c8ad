"""Changing a TFLite graph in ways that its converter and quantiser do not offer."""

from typing import Any

from ai_edge_litert.schema_py_generated import BuiltinOperator, QuantizationParametersT
from ai_edge_litert.tools import flatbuffer_utils


class Flatbuffer:
    """A graph whose inputs and outputs bear their signature's names, and other tensors numbers.

    The converter's names are long, and accelerators' compilers keep names but not signatures.
    """

    def __init__(self, content: bytes) -> None:
        self._model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
        (self._graph, *_), (self._signature,) = self._model.subgraphs, self._model.signatureDefs
        self._name_tensors()

    def results(self, kind: int | None = None) -> list[str]:
        """Return the names of what the operators give, or those of one kind, in order."""
        return [self._graph.tensors[node.outputs[0]].name.decode() for node in self._nodes(kind)]

    def remove_floors(self) -> None:
        """Leave out each maximum with a constant, which served only to narrow a range."""
        makers = {node.outputs[0]: node for node in self._nodes()}
        for node in self._nodes(BuiltinOperator.MAXIMUM):
            next(makers[index] for index in node.inputs if index in makers).outputs = node.outputs
            self._graph.operators.remove(node)

    def remove_float_ends(self) -> None:
        """Take the pixels as the integers that they are, and give the outputs as integers."""
        graph, (cast,) = self._graph, self._nodes(BuiltinOperator.CAST)
        self._nodes(BuiltinOperator.QUANTIZE)[0].inputs = cast.inputs
        graph.tensors[cast.inputs[0]].quantization = grid = QuantizationParametersT()
        grid.scale, grid.zeroPoint = [1.0], [0]
        widened = self._nodes(BuiltinOperator.DEQUANTIZE)
        integers = {node.outputs[0]: node.inputs[0] for node in widened}
        graph.operators = [node for node in graph.operators if node not in (cast, *widened)]
        graph.outputs = [integers[index] for index in graph.outputs]
        for output in self._signature.outputs:
            output.tensorIndex = integers[output.tensorIndex]
        self._name_tensors()

    def content(self) -> bytes:
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self._model))

    def finished(self) -> bytes:
        """Return the file, with equal constants stored once: the word table is used twice."""
        buffers, first = self._model.buffers, dict[bytes, int]()
        for tensor in self._graph.tensors:
            if (data := buffers[tensor.buffer].data) is not None:
                tensor.buffer = first.setdefault(bytes(data), tensor.buffer)
        used = {tensor.buffer for graph in self._model.subgraphs for tensor in graph.tensors}
        for index, buffer in enumerate(buffers):
            if buffer.data is not None and bytes(buffer.data) in first and index not in used:
                buffer.data = None
        return self.content()

    def _nodes(self, kind: int | None = None) -> list[Any]:
        codes, nodes = self._model.operatorCodes, self._graph.operators
        return [node for node in nodes if kind in (None, codes[node.opcodeIndex].builtinCode)]

    def _name_tensors(self) -> None:
        ends = {k.tensorIndex: k.name for k in (*self._signature.inputs, *self._signature.outputs)}
        for number, tensor in enumerate(self._graph.tensors):
            tensor.name = ends.get(number, str(number).encode())
