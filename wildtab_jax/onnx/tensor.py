"""Arrays that record what NumPy is asked to do with them, as a graph of ONNX operators.

So the views, links, blend and intervals are not written again here: `predict`'s own code is run
on a `Tensor`. An axis of length 1 may stand for the rows, and then holds for every row.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import spox
import spox.opset.ai.onnx.v20 as op
from numpy.lib.mixins import NDArrayOperatorsMixin


class Graph:
    """Makes each constant and operation once, so that members share what they have in common."""

    def __init__(self) -> None:
        self.inputs: dict[str, Tensor] = {}
        self._made: dict[Any, Any] = {}

    def input(self, name: str, dtype: type) -> "Tensor":
        """A `[row]` input of the model."""
        self.inputs[name] = Tensor(self, spox.argument(spox.Tensor(dtype, ("row",))))
        return self.inputs[name]

    def tensor(self, value: Any, dtype: Any = None) -> "Tensor":
        """From a tensor, a list of them, or anything that NumPy takes for an array."""
        if isinstance(value, list) and any(isinstance(each, Tensor) for each in value):
            value = np.stack(value)
        if isinstance(value, Tensor):
            return value if dtype is None else value.astype(dtype)
        array = np.array(value, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._made:
            self._made[key] = op.constant(value=array)
        return Tensor(self, self._made[key])

    def apply(self, operator: Callable, *operands: Any, **attributes: Any) -> "Tensor":
        """An operator of spox's. A tuple stands for the list of operands that some take."""
        given = [
            tuple(self.tensor(part).var for part in each)
            if isinstance(each, tuple)
            else self.tensor(each).var
            for each in operands
        ]
        key = operator, *given, repr(attributes)
        if key not in self._made:
            self._made[key] = operator(*given, **attributes)
        return Tensor(self, self._made[key])

    def for_each_row(self, value: Any, axis: int = 0) -> "Tensor":
        """With this axis as long as the inputs, if it has length 1."""
        value = self.tensor(value)
        if value.shape[axis] != 1:
            return value
        rows = self.apply(op.shape, next(iter(self.inputs.values())))
        return value.take(self.apply(op.constant_of_shape, rows, value=np.zeros(1, np.int64)), axis)


class Tensor(NDArrayOperatorsMixin):
    """It follows NumPy's rules for types and broadcasting, in the part of NumPy that we use."""

    def __init__(self, graph: Graph, var: spox.Var) -> None:
        self.graph, self.var = graph, var

    @property
    def dtype(self) -> np.dtype:
        return self.var.unwrap_tensor().dtype

    @property
    def shape(self) -> Any:
        """With a name or None for an axis whose length follows the number of rows."""
        return self.var.unwrap_tensor().shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0] if isinstance(self.shape[0], int) else 1

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on a value that is known only when it runs.")

    def __array__(self) -> np.ndarray:
        raise TypeError("A graph has no values until it runs. Index by a tensor through `lookup`.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, out: Any = None) -> Any:
        if method != "__call__" or ufunc not in _OPERATORS | _FORMULAS:
            return NotImplemented
        # As in NumPy, a Python number takes the type of the array beside it.
        given = tuple(x if type(x) in (int, float) else self.graph.tensor(x) for x in given)
        types = ufunc.resolve_dtypes((*(getattr(x, "dtype", type(x)) for x in given), None))
        operands = map(self.graph.tensor, given, types)
        if ufunc in _FORMULAS:
            result = _FORMULAS[ufunc](*operands)
        elif ufunc in (np.maximum, np.minimum):
            result = self.graph.apply(_OPERATORS[ufunc], tuple(operands))
        else:
            result = self.graph.apply(_OPERATORS[ufunc], *operands)
        if out:
            out[0].var = result.astype(out[0].dtype).var
        return out[0] if out else result

    def __array_function__(self, function: Callable, _: Any, given: Any, named: Any) -> Any:
        if function not in _FUNCTIONS:
            return NotImplemented
        return _FUNCTIONS[function](self.graph, *given, **named)

    def __getitem__(self, key: Any) -> "Tensor":
        """By slices, new axes, and indices along one axis at a time."""
        parts = list(key) if isinstance(key, tuple) else [key]
        for place in [place for place, each in enumerate(parts) if each is Ellipsis]:
            named = sum(each is not None for each in parts) - 1
            parts[place : place + 1] = [slice(None)] * (self.ndim - named)
        result, axis = Tensor(self.graph, self.var), 0
        for each in parts:
            if each is None:
                result, axis = self.graph.apply(op.unsqueeze, result, [axis]), axis + 1
            elif isinstance(each, slice):
                if each != slice(None):
                    result = result.take(np.arange(result.shape[axis])[each], axis)
                axis += 1
            else:
                taken = result.take(each, axis)
                result, axis = taken, axis + 1 + taken.ndim - result.ndim
        return result

    def __setitem__(self, key: tuple[slice, np.ndarray], values: "Tensor") -> None:
        """Replaces some columns."""
        (_, columns), order = key, np.arange(self.shape[1])
        if len(columns):
            order[columns] = len(order) + np.arange(len(columns))
            self.var = _concatenate(self.graph, [self, values], 1, self.dtype).take(order, 1).var

    def astype(self, dtype: Any) -> "Tensor":
        is_same = np.dtype(dtype) == self.dtype
        return self if is_same else self.graph.apply(op.cast, self, to=np.dtype(dtype))

    def take(self, indices: Any, axis: int = 0) -> "Tensor":
        is_known = isinstance(indices, np.ndarray | list) and np.ndim(indices) == 1
        if is_known and len(indices) and indices[0] >= 0 and (np.diff(indices) == 1).all():
            # A slice is copied in one piece, and a gather cell by cell.
            if len(indices) == self.shape[axis]:
                return Tensor(self.graph, self.var)
            return self.graph.apply(
                op.slice, self, [int(indices[0])], [int(indices[-1]) + 1], [axis]
            )
        return self.graph.apply(op.gather, self, self.graph.tensor(indices, np.int64), axis=axis)

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        values = self.astype(np.int64) if self.dtype == np.bool_ else self
        return values._reduce(op.reduce_sum, axis, keepdims, 0)

    def max(self, axis: int, keepdims: bool = False, initial: float | None = None) -> Any:
        most = self._reduce(op.reduce_max, axis, keepdims, initial)
        return most if initial is None else np.maximum(most, initial)

    def _reduce(self, operator: Callable, axis: int, keepdims: bool, empty: Any) -> "Tensor":
        if self.shape[axis] == 0:
            return self.graph.tensor(np.full([1] * (self.ndim - 1 + keepdims), empty, self.dtype))
        return self.graph.apply(operator, self, [axis % self.ndim], keepdims=int(keepdims))


class Lookup(np.ndarray):
    """An array that a `Tensor` may index, which NumPy gives the index no say in."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Tensor):
            return key.graph.tensor(self).take(key)
        return super().__getitem__(key)


def lookup(table: Any, dtype: Any = None) -> Lookup:
    return np.asarray(table, dtype).view(Lookup)


def _common_type(graph: Graph, values: Sequence[Any]) -> np.dtype:
    return np.result_type(
        *(x if type(x) in (int, float) else graph.tensor(x).dtype for x in values)
    )


def _where(graph: Graph, condition: Any, yes: Any, no: Any) -> Tensor:
    dtype = _common_type(graph, [yes, no])
    return graph.apply(op.where, condition, graph.tensor(yes, dtype), graph.tensor(no, dtype))


def _concatenate(graph: Graph, parts: Sequence[Any], axis: int = 0, dtype: Any = None) -> Tensor:
    dtype = dtype or _common_type(graph, parts)
    tensors = [graph.tensor(each, dtype) for each in parts if each.shape[axis] != 0]
    for other in set(range(tensors[0].ndim)) - {axis}:
        if not all(isinstance(each.shape[other], int) for each in tensors):
            tensors = [graph.for_each_row(each, other) for each in tensors]
    return graph.apply(op.concat, tuple(tensors), axis=axis) if tensors[1:] else tensors[0]


def _stack(graph: Graph, parts: Sequence[Any], axis: int = 0, dtype: Any = None) -> Tensor:
    place = (*[slice(None)] * axis, None)
    return _concatenate(graph, [each[place] for each in parts], axis, dtype)


def _pad(graph: Graph, values: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    return graph.apply(op.pad, values, np.ravel(widths, "F")) if np.any(widths) else values


def _clip(_: Graph, values: Any, low: Any, high: Any) -> Tensor:
    return np.minimum(np.maximum(values, low), high)


def _interpolate(graph: Graph, x: Any, knots: Sequence[float], values: Sequence[float]) -> Tensor:
    """As a sum of ramps, one between each knot and the next."""
    if len(knots) == 1:
        return graph.tensor(values)
    widths = np.maximum(np.diff(knots), 1e-100)
    ramps = np.clip((x[:, None] - knots[1:]) / widths, -1, 0)
    return values[-1] + (ramps * np.diff(values)).sum(axis=1)


def _einsum(graph: Graph, equation: str, *operands: Any) -> Tensor:
    dtype = _common_type(graph, operands)
    left, right = (graph.tensor(each, dtype) for each in operands)
    if equation != "rf,of->ro":
        return NotImplemented
    return left @ graph.apply(op.transpose, right)


def _arcsinh(x: Any) -> Tensor:
    return np.sign(x) * np.log(abs(x) + np.sqrt(x * x + 1))


def _sinh(x: Any) -> Tensor:
    return (np.exp(x) - 1 / np.exp(x)) / 2


_OPERATORS: dict[np.ufunc, Callable] = {
    np.absolute: op.abs,
    np.add: op.add,
    np.bitwise_and: op.and_,
    np.bitwise_or: op.or_,
    np.divide: op.div,
    np.equal: op.equal,
    np.exp: op.exp,
    np.greater: op.greater,
    np.greater_equal: op.greater_or_equal,
    np.invert: op.not_,
    np.less: op.less,
    np.less_equal: op.less_or_equal,
    np.log: op.log,
    np.matmul: op.matmul,
    np.maximum: op.max,
    np.minimum: op.min,
    np.multiply: op.mul,
    np.negative: op.neg,
    np.power: op.pow,
    np.remainder: op.mod,  # of integers
    np.sign: op.sign,
    np.sqrt: op.sqrt,
    np.subtract: op.sub,
}
# ONNX Runtime lacks these, or has them only in single precision.
_FORMULAS: dict[np.ufunc, Callable] = {
    np.arcsinh: _arcsinh,
    np.expm1: lambda x: np.exp(x) - 1,
    np.floor_divide: lambda x, y: x.graph.apply(op.div, x - x % y, y),  # of integers
    np.isfinite: lambda x: abs(x) < np.inf,
    np.log1p: lambda x: np.log(1 + x),
    np.not_equal: lambda x, y: ~(x == y),
    np.sinh: _sinh,
}
_FUNCTIONS: dict[Callable, Callable] = {
    np.clip: _clip,
    np.concatenate: _concatenate,
    np.einsum: _einsum,
    np.interp: _interpolate,
    np.pad: _pad,
    np.stack: _stack,
    np.where: _where,
}
