"""The operations and the weights in a function's TensorFlow graph.

TensorFlow's profiler counts matrix products, convolutions and pooling. It takes complex numbers for real ones, and
gives 0 for what it does not know, which includes FFTs, `einsum` and most activations. Those have their prices here,
and a graph with any other operation has no count.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from csiloop.components.core import flops

from .base import UnknownCostError


def _names(*lines: str) -> set[str]:
    return set(" ".join(lines).split())


def _by_name(prices: dict[str, Any]) -> dict[str, Any]:
    return {name: price for line, price in prices.items() for name in line.split()}


_PROFILED = _names(
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3",
    "Conv2D Conv3D Conv2DBackpropInput DepthwiseConv2dNative MaxPool AvgPool",
)
# The price of each entry of the largest operand or result, if real and if complex.
_PER_ENTRY = _by_name({
    "Add AddV2 Sub BiasAdd Sum Mean Cumsum Exp Expm1 Log Log1p Pow Sqrt Rsqrt Sin Cos Tanh Erf Erfc Atan2": (1, 2),
    "Maximum Minimum Max Min ArgMax ArgMin Relu Less LessEqual Greater GreaterEqual Equal NotEqual": (1, 2),
    "Round Rint Floor Ceil Sign FloorDiv FloorMod LogicalAnd LogicalOr LogicalNot Any All IsNan IsFinite": (1, 2),
    "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift": (1, 2),
    "Mul Square Prod": (1, flops.PRODUCT),
    "RealDiv DivNoNan Reciprocal": (1, 11),
    "Abs ComplexAbs Angle": (1, 4),
    "LeakyRelu Relu6 ClipByValue SquaredDifference": (2, 8),
    "Sigmoid Softplus Softsign Softmax LogSoftmax Elu Selu": (4, 4),
})  # fmt: skip
# The price of each complex matrix, from its size and the result's columns. A real one costs a quarter.
_PER_MATRIX: dict[str, Callable[[int, int], float]] = {
    "MatrixSolve": flops.solve,
    "MatrixInverse": lambda size, _: flops.inverse(size),
    "SelfAdjointEigV2": lambda size, _: flops.eigh(size),
}
_FFT_AXES = _by_name({"FFT IFFT": 1, "FFT2D IFFT2D": 2})
# These move, select, convert or describe values, and compute none.
_FREE = _names(
    "Placeholder Const Identity IdentityN NoOp Assert ReadVariableOp StopGradient EnsureShape Shape Size Rank",
    "Reshape Squeeze ExpandDims Transpose ConjugateTranspose BroadcastTo Tile Fill ZerosLike OnesLike Range",
    "Pack Unpack ConcatV2 Split SplitV Slice StridedSlice Pad PadV2 MirrorPad Roll ReverseV2 OneHot",
    "GatherV2 GatherNd ResourceGather Select SelectV2 MatrixDiagV3 MatrixDiagPartV3 MatrixBandPart",
    "Cast Bitcast Complex Real Imag Conj Neg SpaceToBatchND BatchToSpaceND SpaceToDepth DepthToSpace",
    "ResizeNearestNeighbor TensorListFromTensor TensorListReserve TensorListGetItem TensorListSetItem TensorListStack",
)
_LOOPS = ("While", "StatelessWhile")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase", "PartitionedCall", "StatefulPartitionedCall")


class TracedGraph:
    """The graph of `function(*inputs)`, for the arrays of one report. An input that is None is passed as it is."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
        def with_loop_counters(*tensors: Any) -> list[Any]:
            function(*tensors)
            return [op.outputs[0] for op in tf.compat.v1.get_default_graph().get_operations() if op.type in _LOOPS]

        self._inputs = [None if x is None else tf.constant(x) for x in inputs]
        # With this setting a `tf.function` inside is traced into the same graph, where its operations can be seen.
        before = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        try:
            self._traced = tf.function(with_loop_counters, autograph=False).get_concrete_function(*self._inputs)
        except Exception as error:  # NumPy, Numba and PyTorch each refuse a traced tensor in their own way
            raise UnknownCostError(f"cannot be traced as a graph ({type(error).__name__})") from error
        finally:
            tf.config.run_functions_eagerly(before)
        self._operations = self._traced.graph.get_operations()
        self._loops = [op for op in self._operations if op.type in _LOOPS]
        self._in_loops = [op for loop in self._loops for op in loop._body_graph.get_operations()]
        for op in (*self._operations, *self._in_loops):
            if "PyFunc" in op.type or op.type in _BRANCHES:
                raise UnknownCostError(f"has a call or a branch in its graph that cannot be seen into ({op.type})")

    @functools.cached_property
    def flops(self) -> float:
        """The real operations that depend on the inputs. The others make tables, which all reports can share."""
        graph = self._traced.graph
        per_report = {x.op for x in graph.inputs} - {x.op for x in graph.internal_captures}
        for op in self._operations:
            if any(x.op in per_report for x in op.inputs):
                per_report.add(op)
        total = _total(graph, [op for op in self._operations if op in per_report and op.type not in _LOOPS])
        for loop, turns in zip(self._loops, self._traced(*self._inputs) if self._loops else (), strict=True):
            if any(x.consumers() and x.dtype != tf.int32 for x in loop._cond_graph.inputs):
                raise UnknownCostError("has a loop whose length depends on the data")
            total += (loop in per_report) * int(turns) * _total(loop._body_graph, loop._body_graph.get_operations())
        return total

    def require_only(self, weights: Sequence[keras.Variable]) -> None:
        """Refuses a graph that reads other variables than `weights`, or a constant array that may hold weights."""
        known = {id(weight.value) for weight in weights}
        if any(id(variable) not in known for variable in self._traced.variables):
            raise UnknownCostError("reads a variable that is not among its trainable Keras weights")
        constants = [x for x in self._traced.captured_inputs if x.dtype != tf.resource]
        constants += [op.outputs[0] for op in (*self._operations, *self._in_loops) if op.type == "Const"]
        for x in constants:
            is_index = x.dtype in (tf.int32, tf.int64, tf.bool, tf.string)
            if not is_index and _size(x) > 1 and tf.get_static_value(x).any():
                raise UnknownCostError(f"reads a {list(x.shape)} array that is not a Keras weight, and may be trained")


def _total(graph: Any, operations: Sequence[Any]) -> float:
    options = tf.compat.v1.profiler.ProfileOptionBuilder
    options = options(options.float_operation()).with_empty_output().build()
    # The profiler warns that its own code is deprecated.
    level = tf.get_logger().level
    tf.get_logger().setLevel("ERROR")
    try:
        scopes, profiled = [tf.compat.v1.profiler.profile(graph, options=options)], {}
    finally:
        tf.get_logger().setLevel(level)
    for scope in scopes:
        scopes += scope.children
        profiled[scope.name] = scope.float_ops
    return sum(_price(op, profiled.get(op.name, 0)) for op in operations if op.type not in _FREE)


def _price(op: Any, profiled: int) -> float:
    """The real operations in `op`, for which the profiler counted `profiled`."""
    complex_operands = sum(x.dtype.is_complex for x in op.inputs)
    # The profiler takes a transposed first factor of a batched product for a plain one.
    if op.type in _PROFILED and profiled and not ("BatchMatMul" in op.type and op.get_attr("adj_x")):
        return profiled * (4 if complex_operands else 1)
    if op.type in _PER_ENTRY:
        entries = max(map(_size, (*op.inputs[:1], *op.outputs)))
        if (
            op.type in ("Mul", "RealDiv")
            and complex_operands
            and any(map(_is_real, op.inputs if op.type == "Mul" else op.inputs[1:]))
        ):
            return 2 * entries
        return entries * _PER_ENTRY[op.type][complex_operands > 0]
    if op.type in _PER_MATRIX:
        size = op.inputs[0].shape[-1]
        each = _PER_MATRIX[op.type](size, op.outputs[0].shape[-1]) / (1 if complex_operands else 4)
        return _size(op.inputs[0]) / size**2 * each
    if op.type in _FFT_AXES:
        entries, length = _size(op.inputs[0]), math.prod(op.inputs[0].shape[-_FFT_AXES[op.type] :])
        return entries / length * flops.fft(length)
    if op.type == "TopKV2":
        return _size(op.inputs[0]) / op.inputs[0].shape[-1] * flops.sort(op.inputs[0].shape[-1])
    if op.type == "Einsum" and len(op.inputs) == 2:
        return _einsum_terms(op) * (flops.MULTIPLY_ADD if complex_operands else 2)
    if op.type == "Einsum":
        return _einsum_terms(op) * (2 if complex_operands else 1)
    raise UnknownCostError(f"has an operation without a price in its graph ({op.type})")


def _einsum_terms(op: Any) -> int:
    """The entries of the result, times the length of every axis that is summed over."""
    operands, _, result = op.get_attr("equation").decode().partition("->")
    summed: dict[str, int] = {}
    for labels, x in zip(operands.split(","), op.inputs, strict=True):
        before, _, after = labels.partition("...")
        sizes = _shape(x)
        summed |= dict(zip(before, sizes, strict=False)) | dict(zip(after[::-1], sizes[::-1], strict=False))
    return _size(op.outputs[0]) * math.prod(size for label, size in summed.items() if label not in result)


def _is_real(x: Any) -> bool:
    """Whether a complex tensor is a real one that was cast, as TensorFlow demands before it scales a complex one."""
    if x.op.type == "Cast":
        return not x.op.inputs[0].dtype.is_complex
    return x.op.type == "Const" and not np.imag(tf.get_static_value(x)).any()


def _shape(x: Any) -> list[int]:
    if not x.shape.is_fully_defined():
        raise UnknownCostError(f"has a tensor of unknown size in its graph ({x.op.type})")
    return x.shape.as_list()


def _size(x: Any) -> int:
    return math.prod(_shape(x))
