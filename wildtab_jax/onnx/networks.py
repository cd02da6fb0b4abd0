"""A Flax network as ONNX operators, by way of the primitives that JAX traces it into."""

import math
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import spox.opset.ai.onnx.v20 as op
from jax.extend.core import Literal
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from wildtab_jax.models import embeddings
from wildtab_jax.models.forward import SCORING_PRECISION, apply_model
from wildtab_jax.onnx.tensor import Graph, Tensor

# Networks call `len(x)`, which JAX's symbolic shapes refuse. So they are traced on a prime number
# of rows, and any axis whose length is a multiple of it is one that grows with the rows.
_ROWS = 1_000_003


class UnsupportedError(Exception):
    """Its message is the operation that has no translation."""


def network_outputs(model: Any, variables: Any, hparams: Mapping[str, Any], x: Tensor) -> Tensor:
    """From `[row, input]` to `[row, output]`, as `predict_block` does."""
    rows = jax.ShapeDtypeStruct((_ROWS, x.shape[1]), np.float32)
    traced = jax.make_jaxpr(_outputs, static_argnums=0)(model, variables, hparams, rows)
    return _evaluate(x.graph, traced, [*jax.tree.leaves((variables, hparams)), x])[0]


def _outputs(model: Any, variables: Any, hparams: Any, x: jax.Array) -> jax.Array:
    return apply_model(SCORING_PRECISION, model, variables, x, hparams)[1]


def _evaluate(graph: Graph, traced: Any, arguments: Sequence[Any]) -> list[Tensor]:
    jaxpr = getattr(traced, "jaxpr", traced)
    given = [*getattr(traced, "consts", ()), *arguments]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(each: Any) -> Tensor:
        value = each.val if isinstance(each, Literal) else values[each]
        if isinstance(value, np.ndarray) and any(map(_grows, value.shape)):
            raise UnsupportedError("a NumPy array as long as the rows")
        return graph.tensor(value, _precise(each.aval.dtype))

    for equation in jaxpr.eqns:
        try:
            results = _translate(graph, equation, list(map(read, equation.invars)))
        except (InferenceError, ValidationError) as error:  # as for a bitwise "and" of integers
            raise UnsupportedError(f"{equation.primitive.name} on these types") from error
        results = results if isinstance(results, list) else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _precise(dtype: Any) -> Any:
    """The type that stands for this one. ONNX Runtime has few kernels for the narrow ones."""
    if jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        raise UnsupportedError("random numbers")
    if jax.dtypes.issubdtype(dtype, np.floating):
        return np.float32
    return np.bool_ if dtype == np.bool_ else np.int64


def _translate(graph: Graph, equation: Any, operands: list[Tensor]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        inner = params.get("call_jaxpr") or params["jaxpr"]
        if _is_our_sine(inner):
            return _sine(*operands)
        return _evaluate(graph, inner, operands)
    if name == "platform_index":
        return graph.tensor(np.int32(0))  # only the `cond` below reads it
    if name == "cond" and None in (platforms := params.get("branches_platforms") or ()):
        return _evaluate(graph, params["branches"][platforms.index(None)], operands[1:])
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name](*operands)
    if name in _UNARY:
        return graph.apply(_UNARY[name], *operands)
    if name not in _RULES:
        raise UnsupportedError(name)
    if name not in ("broadcast_in_dim", "integer_pow"):
        operands = list(map(_whole, operands, (each.aval.shape for each in equation.invars)))
    return _RULES[name](graph, equation, *operands)


def _is_our_sine(traced: Any) -> bool:
    source = getattr(traced, "jaxpr", traced).debug_info.func_src_info or ""
    return source.startswith(f"sine at {embeddings.__file__}")


def _sine(turns: Tensor, phase: Tensor) -> Tensor:
    """One operator in place of the series, which is there only to suit XLA."""
    graph = turns.graph
    return graph.apply(op.sin, (turns - graph.apply(op.round, turns) + phase) * math.tau)


def _grows(length: int) -> bool:
    return length > 0 and length % _ROWS == 0


def _whole(value: Tensor, shape: Sequence[int]) -> Tensor:
    """What was broadcast to the rows has kept a length of 1 for as long as it could."""
    for axis, length in enumerate(shape):
        if length == _ROWS:
            value = value.graph.for_each_row(value, axis)
        elif _grows(length) and value.shape[axis] == 1:
            raise UnsupportedError("a broadcast to a multiple of the rows")
    return value


def _broadcast(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    shape, kept = equation.params["shape"], equation.params["broadcast_dimensions"]
    if added := [axis for axis in range(len(shape)) if axis not in kept]:
        x = graph.apply(op.unsqueeze, x, added)
    wanted = [1 if _grows(length) else length for length in shape]
    is_short = any(have == 1 < want for have, want in zip(x.shape, wanted, strict=True))
    return graph.apply(op.expand, x, wanted) if is_short else x


def _reshape(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    shape = [-1 if _grows(length) else length for length in equation.outvars[0].aval.shape]
    if shape.count(-1) > 1:
        raise UnsupportedError("pairs of rows")
    return graph.apply(op.reshape, x, np.array(shape, np.int64))


def _product(graph: Graph, equation: Any, left: Tensor, right: Tensor) -> Tensor:
    (left_sum, right_sum), (left_batch, right_batch) = equation.params["dimension_numbers"]
    batch = tuple(range(right.ndim - 2))
    if (
        (tuple(left_sum), tuple(right_sum)) == ((left.ndim - 1,), (right.ndim - 2,))
        and tuple(left_batch) == tuple(right_batch) == batch
        and (not batch or left.ndim == right.ndim)
    ):
        return left @ right
    first, second = list(string.ascii_lowercase[: left.ndim]), list("zyxwvuts"[: right.ndim])
    for ours, theirs in zip((*left_sum, *left_batch), (*right_sum, *right_batch), strict=True):
        second[theirs] = first[ours]
    result = [first[axis] for axis in left_batch]
    result += [each for each in (*first, *second) if (each in first) != (each in second)]
    letters = map("".join, (first, second, result))
    product = graph.apply(op.einsum, (left, right), equation="{},{}->{}".format(*letters))
    return _reshape(graph, equation, product)  # older versions of ONNX infer only its rank


def _cut(x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
    if not isinstance(x.shape[axis], int):
        raise UnsupportedError("a slice of the rows")
    return x.graph.apply(op.slice, x, *([int(each)] for each in (start, stop, axis, step)))


def _slice(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    params, shape = equation.params, equation.invars[0].aval.shape
    steps = params["strides"] or [1] * x.ndim
    for axis, cut in enumerate(
        zip(params["start_indices"], params["limit_indices"], steps, strict=True)
    ):
        if cut != (0, shape[axis], 1):
            x = _cut(x, axis, *cut)
    return x


def _dynamic_slice(graph: Graph, equation: Any, x: Tensor, *starts: Tensor) -> Tensor:
    for axis, size in enumerate(equation.params["slice_sizes"]):
        if size != equation.invars[0].aval.shape[axis]:
            x = _pick(x, starts[axis] + np.arange(size), axis)
    return x


def _split(graph: Graph, equation: Any, x: Tensor) -> list[Tensor]:
    sizes, axis = equation.params["sizes"], equation.params["axis"]
    ends = np.cumsum(sizes)
    return [_cut(x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def _pick(x: Tensor, indices: Any, axis: int) -> Tensor:
    if not isinstance(x.shape[axis], int):
        raise UnsupportedError("a choice among the rows")
    return x.take(indices, axis)


def _gather(graph: Graph, equation: Any, x: Tensor, indices: Tensor) -> Tensor:
    """Only as `take` uses it: whole slices, along one axis."""
    numbers, shape = equation.params["dimension_numbers"], list(equation.invars[0].aval.shape)
    axis, picked = numbers.start_index_map[0], indices.ndim - 1
    shape[axis] = 1
    others = (*range(axis), *range(axis + picked, x.ndim - 1 + picked))
    found = numbers.start_index_map, numbers.collapsed_slice_dims, numbers.offset_dims
    if found != ((axis,), (axis,), others) or list(equation.params["slice_sizes"]) != shape:
        raise UnsupportedError("gather")
    return _pick(x, indices[..., 0], axis)


def _reduction(operator: Callable) -> Callable:
    def rule(graph: Graph, equation: Any, x: Tensor) -> Tensor:
        axes = list(equation.params["axes"])
        if not all(isinstance(x.shape[axis], int) for axis in axes):
            raise UnsupportedError("a statistic of several rows")
        return graph.apply(operator, x, axes, keepdims=0) if axes else x

    return rule


def _iota(graph: Graph, equation: Any) -> Tensor:
    if any(map(_grows, shape := equation.params["shape"])):
        raise UnsupportedError("the rows' positions")
    return graph.tensor(np.indices(shape)[equation.params["dimension"]])


def _select(which: Tensor, *cases: Tensor) -> Any:
    if which.dtype != np.bool_:
        raise UnsupportedError("select_n")
    no, yes = cases
    return (which & yes) | (~which & no) if yes.dtype == np.bool_ else np.where(which, yes, no)


_CALLS = {
    "jit",
    "pjit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "remat2",
    "checkpoint",
}
_UNARY: dict[str, Callable] = {
    "atan": op.atan,
    "ceil": op.ceil,
    "cos": op.cos,
    "erf": op.erf,
    "floor": op.floor,
    "logistic": op.sigmoid,
    "round": op.round,
    "sin": op.sin,
    "tanh": op.tanh,
}
_ELEMENTWISE: dict[str, Callable] = {
    **dict.fromkeys(("convert_element_type", "copy", "stop_gradient"), lambda x: x),
    **{name: getattr(np, name) for name in ("abs", "add", "exp", "expm1", "log", "log1p")},
    **{name: getattr(np, name) for name in ("sign", "sinh", "sqrt")},
    "and": np.bitwise_and,
    "asinh": np.arcsinh,
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "div": lambda x, y: x.graph.apply(op.div, x, y),
    "eq": np.equal,
    "erfc": lambda x: 1 - x.graph.apply(op.erf, x),
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select_n": _select,
    "square": lambda x: x * x,
    "sub": np.subtract,
}
# Each takes the graph, the equation and its operands.
_RULES: dict[str, Callable] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda _, equation, *parts: np.concatenate(parts, equation.params["dimension"]),
    "dot_general": _product,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": lambda _, equation, x: np.power(x, equation.params["y"]),
    "iota": _iota,
    "reduce_max": _reduction(op.reduce_max),
    "reduce_min": _reduction(op.reduce_min),
    "reduce_prod": _reduction(op.reduce_prod),
    "reduce_sum": _reduction(op.reduce_sum),
    "reshape": _reshape,
    "slice": _slice,
    "split": _split,
    "squeeze": _reshape,
    "stack": lambda _, equation, *parts: np.stack(parts, equation.params["axis"]),
    "transpose": lambda graph, equation, x: graph.apply(
        op.transpose, x, perm=list(equation.params["permutation"])
    ),
    "unstack": lambda _, equation, x: [
        _pick(x, index, equation.params["axis"]) for index in range(len(equation.outvars))
    ],
}
