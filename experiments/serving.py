"""Times an export's ONNX file beside `Predictor.predict`, on one core, and compares their answers.

    wildtab fit --config=configs/flights.py --output=runs/fitted
    wildtab export --workdir=runs/fitted --output=runs/served --onnx
    python -m experiments.serving runs/served

Times are of the processor, so that they hold on a busy machine.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

from wildtab_jax import api
from wildtab_jax.data.bundled import FLIGHTS

_CALLS = 500


def seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def as_input(cells: pd.Series, kind: str) -> np.ndarray:
    if kind == "tensor(string)":
        return cells.astype("string").to_numpy(object, na_value="")
    if kind == "tensor(int64)":
        return cells.to_numpy("datetime64[s]").astype(np.int64)
    return cells.to_numpy(float, na_value=np.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--table", type=Path, default=FLIGHTS, help="a Parquet file")
    args = parser.parse_args()
    predictor, rows = api.load_predictor(args.export), pd.read_parquet(args.table)
    options, path = onnxruntime.SessionOptions(), args.export / "model.onnx"
    options.intra_op_num_threads = 1
    start = time.process_time()
    session = onnxruntime.InferenceSession(path, options)
    print(
        f"{len(predictor.members)} members in {path.stat().st_size / 1e6:.1f} MB, "
        f"which open in {time.process_time() - start:.2f} s."
    )

    feeds = {each.name: as_input(rows[each.name], each.type) for each in session.get_inputs()}
    expected = predictor.added_columns(rows)
    for name, got in zip(expected, session.run(None, feeds), strict=True):
        if got.dtype.kind == "f":
            gaps = abs(got - expected[name]) / predictor.target.scale
            print(f"{name}: at most {gaps.max():.1e} standard deviations apart")
        else:
            print(f"{name}: differs in {(got != expected[name]).sum()} of {len(rows):,} rows")

    picked = np.random.default_rng(0).integers(len(rows), size=_CALLS)
    singles = [{name: each[[row]] for name, each in feeds.items()} for row in picked]
    dicts = rows.iloc[picked].to_dict("records")
    timings = {
        "ONNX Runtime": (
            lambda: [session.run(None, each) for each in singles],
            lambda: session.run(None, feeds),
        ),
        "Predictor.predict": (
            lambda: list(map(predictor.predict, dicts)),
            lambda: predictor.predict(rows),
        ),
    }
    for name, (one_by_one, together) in timings.items():
        print(
            f"{name}: {1e3 * seconds(one_by_one) / _CALLS:.2f} ms for one row, "
            f"and {len(rows) / seconds(together):,.0f} rows a second in a batch of {len(rows):,}"
        )


if __name__ == "__main__":
    main()
