"""Times an export's ONNX file beside `Predictor.predict`, on one core, and compares their answers.

    wildtab fit --config=configs/flights.py --output=runs/fitted
    wildtab export --workdir=runs/fitted --output=runs/served --onnx
    python -m experiments.serving runs/served

Times are of the processor, so that they hold on a busy machine.
"""

import argparse
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

from wildtab_jax import api
from wildtab_jax.data.bundled import FLIGHTS

_CALLS = 200


def seconds(call: Callable, arguments: Sequence[Any]) -> float:
    call(arguments[0])  # the first call may compile
    start = time.process_time()
    for each in arguments:
        call(each)
    return time.process_time() - start


def as_input(cells: pd.Series, kind: str) -> np.ndarray:
    if kind == "tensor(string)":
        return cells.astype("string").to_numpy(object, na_value="")
    if kind == "tensor(int64)":
        return cells.to_numpy("datetime64[s]").astype(np.int64)
    return cells.to_numpy(float, na_value=np.nan)


def open_session(export: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(export / "model.onnx", options)


def as_inputs(session: onnxruntime.InferenceSession, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    return {each.name: as_input(rows[each.name], each.type) for each in session.get_inputs()}


def speeds(export: Path, rows: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """For each way to serve, its milliseconds for one row, and its rows a second in one batch."""
    predictor, session = api.load_predictor(export), open_session(export)
    feeds, picked = as_inputs(session, rows), np.random.default_rng(0).choice(len(rows), _CALLS)
    singles = [{name: each[[row]] for name, each in feeds.items()} for row in picked]
    dicts = rows.iloc[picked].to_dict("records")
    ways: dict[str, tuple[Callable, Any, Any]] = {
        "ONNX Runtime": (functools.partial(session.run, None), singles, feeds),
        "Predictor.predict": (predictor.predict, dicts, rows),
    }
    return {
        name: (1e3 * seconds(call, one_by_one) / _CALLS, len(rows) / seconds(call, [together]))
        for name, (call, one_by_one, together) in ways.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--table", type=Path, default=FLIGHTS, help="a Parquet file")
    args = parser.parse_args()
    predictor, rows = api.load_predictor(args.export), pd.read_parquet(args.table)
    megabytes = (args.export / "model.onnx").stat().st_size / 1e6
    print(f"{len(predictor.members)} members in {megabytes:.1f} MB.")

    expected, session = predictor.added_columns(rows), open_session(args.export)
    for name, got in zip(expected, session.run(None, as_inputs(session, rows)), strict=True):
        if got.dtype.kind == "f":
            gaps = abs(got - expected[name]) / predictor.target.scale
            print(f"{name}: at most {gaps.max():.1e} standard deviations apart")
        else:
            print(f"{name}: differs in {(got != expected[name]).sum()} of {len(rows):,} rows")
    for name, (milliseconds, rate) in speeds(args.export, rows).items():
        print(
            f"{name}: {milliseconds:.2f} ms for one row, "
            f"and {rate:,.0f} rows a second in a batch of {len(rows):,}"
        )


if __name__ == "__main__":
    main()
