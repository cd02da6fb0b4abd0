"""Archives of random numbers in the published layout of the Shifts files, for tests and timing.

    python -m experiments.made_up_shifts FOLDER

writes both at full size (8 GB). They say nothing about the real data.
"""

import io
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from wildtab_jax.data.shifts.published import PUBLISHED, VESSEL_INPUTS

_CLIMATES = {"dev_out": ["snow"], "eval_out": ["snow", "polar"]}
_IN_DOMAIN = ["tropical", "dry", "mild temperate"]
_NAMED_INPUTS = ["climate_temperature", "climate_pressure", "gfs_soil_temperature"]
_WEATHER_INPUTS = _NAMED_INPUTS + [f"forecast_{index}" for index in range(120)]
_BLOCK_ROWS = 100_000


def write_vessel(folder: Path, scale: float) -> Path:
    random = np.random.default_rng(0)
    path = folder / PUBLISHED["vpower_r"].archive.file_name
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in ("vpower_r", "vpower_s"):
            for member in PUBLISHED[name].members.values():
                rows = round(scale * member.rows)
                columns: dict[str, np.ndarray] = {
                    each: random.normal(10, 3, rows).round(6) for each in VESSEL_INPUTS
                }
                columns["awind_vcomp_provider"] = random.uniform(-13, 40, rows).round(6)
                columns["time_id"] = 3 * random.permutation(rows)  # the rows are not in time order
                power = 1000 * columns["stw"] + 50 * columns["awind_vcomp_provider"]
                # Synthetic power can be negative.
                columns["power"] = power - 8000 if name == "vpower_s" else np.abs(power) + 1
                with archive.open(f"power_consumption_upload/{member.ending}", "w") as file:
                    _write_csv(file, iter([pa.table(columns)]))
    return path


def write_weather(folder: Path, scale: float) -> Path:
    random = np.random.default_rng(0)
    published = PUBLISHED["weather"]
    path, loose = folder / published.archive.file_name, folder / "part.csv"
    with tarfile.open(path, "w") as archive:
        for name, member in published.members.items():
            rows = round(scale * member.rows)
            sizes = np.diff([*range(0, rows, _BLOCK_ROWS), rows])
            with loose.open("wb") as file:
                blocks = (
                    _weather(name, size, index == 0, random) for index, size in enumerate(sizes)
                )
                _write_csv(file, blocks)
            archive.add(
                loose, f"canonical-paritioned-dataset/{member.ending}"
            )  # misspelt there too
    loose.unlink()
    return path


def _weather(file: str, rows: int, first: bool, random: np.random.Generator) -> pa.Table:
    inputs = random.normal(10, 5, (len(_WEATHER_INPUTS), rows)).round(10)
    climate = random.choice(_CLIMATES.get(file, _IN_DOMAIN), rows).astype(object)
    if file == "train" and first:
        climate[:2] = "dummy"
    # Class 13 is absent from training, but not from the tests.
    classes = [0, 10, 11, 12, 20, 21, 22, 23] + [13] * (file != "train")
    facts = {
        "fact_time": random.integers(1_535_760_000, 1_562_000_000, rows).astype(float),
        "fact_latitude": random.uniform(-90, 90, rows),
        "fact_longitude": random.uniform(-180, 180, rows),
        "fact_temperature": (2 * inputs[0] - 15 + random.normal(size=rows)).round(),
        "fact_cwsm_class": pa.array(
            np.char.add(
                np.where(inputs[0] > 10, 10, random.choice(classes, rows)).astype(str), ".0"
            )
        ),
        "climate": climate,
    }
    inputs[2, random.random(rows) < 0.1] = -9999
    missing = random.random(inputs.shape) < (0.055 if file == "eval_out" else 0.005)
    columns = map(pa.array, inputs, [None] * len(inputs), missing)
    return pa.table(facts | dict(zip(_WEATHER_INPUTS, columns, strict=True)))


def _write_csv(file: IO[bytes], blocks: Iterator[pa.Table]) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    for index, block in enumerate(blocks):
        if index == 0:
            file.write(",".join(block.column_names).encode() + b"\n")
        text = io.BytesIO()
        pyarrow.csv.write_csv(block, text, options)
        file.write(text.getvalue())


if __name__ == "__main__":
    for write in (write_vessel, write_weather):
        print(write(Path(sys.argv[1]), scale=1))
