"""The whole graph of a predictor, with its inputs and outputs."""

import json
from collections import defaultdict
from typing import Any

import numpy as np
import onnx
import spox
import spox.opset.ai.onnx.v20 as op

from wildtab_jax import __version__
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.encoding.calendar import Gap
from wildtab_jax.data.encoding.columns import MOST_NAMED
from wildtab_jax.data.encoding.quantity import ANY_CURRENCY, FRACTION
from wildtab_jax.data.encoding.times import Time
from wildtab_jax.onnx.encoding import DATE, LABEL, NUMBER, Encoded, encode, input_types, quantity_of
from wildtab_jax.onnx.members import member_predictions
from wildtab_jax.onnx.tensor import Graph, lookup
from wildtab_jax.predict.predictor import Predictor

_IR_VERSION = 9  # the first with opset 20. A runtime refuses any later than its own.


def to_model(predictor: Predictor) -> onnx.ModelProto:
    """One input of shape `[row]` for each column, and an output for each that `predict` adds."""
    if not predictor.inputs:
        raise UserError("The model reads no column, so an ONNX file could not count the rows.")
    graph, target = Graph(), predictor.target
    encoded = encode(graph, predictor.encodings)
    members: Any = [
        member_predictions(each, target, predictor.own, encoded.inputs)
        for each in predictor.members
    ]
    inputs: Any = encoded.inputs
    outputs, bounds = predictor.combine(inputs, np.stack(members, dtype=np.float64))
    labels = None
    if target.classes:
        best = graph.apply(op.arg_max, outputs, axis=1, keepdims=0)
        labels = lookup(target.labels, str if target.kind == "text" else None)[best]
    added = predictor.named(outputs, bounds, labels, *_flags(encoded))
    model = spox.build(
        {name: each.var for name, each in graph.inputs.items()},
        {name: graph.for_each_row(each).var for name, each in added.items()},
    )
    _describe(model, predictor)
    return model


def _flags(encoded: Encoded) -> tuple[Any, Any]:
    """`out_of_range`, and the text that `name_flagged` makes."""
    graph, names = encoded.inputs.graph, encoded.flagged
    counts: Any = graph.apply(op.cumsum, encoded.unfamiliar.astype(np.int64), 1)
    rests = [f" and {n - MOST_NAMED} more" * (n > MOST_NAMED) for n in range(len(names) + 1)]
    text = lookup(rests)[counts[:, -1]]
    for rank in reversed(range(min(MOST_NAMED, len(names)))):
        texts = [*("; " * bool(rank) + name for name in names), ""]
        text = graph.apply(op.string_concat, lookup(texts)[(counts <= rank).sum(axis=1)], text)
    return counts[:, -1] > 0, text


def _describe(model: onnx.ModelProto, predictor: Predictor) -> None:
    """So that whoever gets only the file can tell what to feed it."""
    model.ir_version, model.graph.name = _IR_VERSION, predictor.name
    model.producer_name, model.producer_version = "wildtab_jax", __version__
    model.doc_string = f"Predicts the {predictor.estimates} of {predictor.target.name!r}."
    onnx.helper.set_model_props(model, {"scores": json.dumps(dict(predictor.scores))})
    kinds = {name: kind for kind, names in describe_inputs(predictor).items() for name in names}
    for each in model.graph.input:
        each.doc_string = kinds[each.name]
    for each in model.graph.output:
        each.type.tensor_type.shape.dim[0].dim_param = "row"


def describe_inputs(predictor: Predictor) -> dict[str, list[str]]:
    """The inputs' names, under what each must be given."""
    units, zoned, described = input_units(predictor), zoned_dates(predictor), defaultdict(list)
    for name, dtype in input_types(predictor.encodings).items():
        number = f"a number in {units[name]}" if name in units else "a number"
        number = "a fraction" if units.get(name) == FRACTION else number
        clock = "in UTC" if name in zoned else "by the table's own clock"
        kinds = {
            NUMBER: f"double, {number}, or NaN for none",
            LABEL: 'string, a label, or "" for none',
            DATE: f"int64, seconds since 1970 {clock}, or -2**63 for none",
        }
        described[kinds[dtype]].append(name)
    return dict(described)


def zoned_dates(predictor: Predictor) -> set[str]:
    """The columns of dates whose time zone is known."""
    return {
        name
        for each in predictor.encodings
        for name, reading in zip(
            each.columns, each.readings if isinstance(each, Gap) else [each.reading], strict=False
        )
        if isinstance(reading, Time) and (reading.zone or reading.is_zoned)
    }


def input_units(predictor: Predictor) -> dict[str, str]:
    """The unit in which to give each number that had one in training."""
    readings = {each.column: quantity_of(each) for each in predictor.encodings}
    return {
        name: each.bare or each.unit
        for name, each in readings.items()
        if each and each.unit not in ("", ANY_CURRENCY)
    }
