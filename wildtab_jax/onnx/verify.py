"""Runs a converted model beside `predict` on made-up rows, so that no wrong file is written."""

from collections.abc import Mapping

import numpy as np
import onnxruntime
import pandas as pd

from wildtab_jax.core.errors import UserError
from wildtab_jax.data.encoding.calendar import Calendar, Gap
from wildtab_jax.data.encoding.context import Bin, Label, Moment
from wildtab_jax.data.encoding.inputs import Category, Number
from wildtab_jax.onnx.encoding import DATE, is_percentage, quantity_of
from wildtab_jax.onnx.model import input_units, zoned_dates
from wildtab_jax.predict.predictor import Predictor

_ROWS, _DAY, _YEAR, _SERIAL_1970 = 200, 86_400, 31_557_600, 25_569
_TOLERANCE = 1e-3  # of a probability, or of the target's standard deviation and its value
_STRAY_SHARE = 0.02  # a rounding may send a row down another branch of a tree
_REMEDY = "Export it without --onnx, or choose another model with --method."


def verify(content: bytes, predictor: Predictor) -> None:
    """Raises `UserError` unless the serialised model gives the predictor's numbers."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no other base in common
        raise UserError(f"ONNX Runtime cannot open the model: {error}\n{_REMEDY}") from error
    feeds = _made_up_inputs(predictor)
    units = {f"data.unit.{name}": unit for name, unit in input_units(predictor).items()}
    expected = predictor.added_columns(_as_frame(feeds, predictor), units)
    for output, got in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        if got.dtype.kind == "f":
            slack = _TOLERANCE * predictor.target.scale
            agrees = np.isclose(got, expected[output.name], _TOLERANCE, slack, equal_nan=True)
            if (share := 1 - agrees.mean()) > _STRAY_SHARE:
                raise UserError(
                    f"As ONNX, the model gives another {output.name!r} than predict does for "
                    f"{share:.0%} of some trial rows.\n{_REMEDY}"
                )


def _made_up_inputs(predictor: Predictor) -> dict[str, np.ndarray]:
    random, feeds = np.random.default_rng(0), {}
    times = random.integers(50 * _YEAR, 52 * _YEAR, _ROWS)
    for each in predictor.encodings:
        if isinstance(each, Moment) and each.column:
            moments = each.end + each.span * random.uniform(-1, 1, _ROWS)
            feeds[each.column] = moments if each.reading.number else moments.astype(np.int64)
    for each in predictor.encodings:
        if isinstance(each, Category | Label):
            feeds[each.column] = random.choice(np.array([*each.levels, ""], object), _ROWS)
        elif isinstance(each, Number):
            feeds[each.column] = random.normal(each.mean, each.scale, _ROWS)
        elif isinstance(each, Bin):
            feeds.setdefault(each.column, random.choice([*each.edges, np.nan], _ROWS))
        elif isinstance(each, Calendar):
            feeds.setdefault(each.column, times)
        elif isinstance(each, Gap):
            days = random.normal(each.days.mean, each.days.scale, _ROWS)
            origins = feeds.setdefault(each.origin, times)
            starts = origins if origins.dtype == DATE else _DAY * (origins - _SERIAL_1970)
            feeds[each.column] = (starts + _DAY * days).astype(DATE)
    readings = {each.column: quantity_of(each) for each in predictor.encodings}
    percentages = {name for name, each in readings.items() if each and is_percentage(each)}
    return {name: 100 * each if name in percentages else each for name, each in feeds.items()}


def _as_frame(feeds: Mapping[str, np.ndarray], predictor: Predictor) -> pd.DataFrame:
    """The same rows, with dates that name a zone where `predict` expects one."""
    zoned = zoned_dates(predictor)
    dates = {
        name: pd.to_datetime(each, unit="s", utc=name in zoned)
        for name, each in feeds.items()
        if each.dtype == DATE
    }
    return pd.DataFrame({**feeds, **dates})
