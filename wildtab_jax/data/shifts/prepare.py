"""One of the paper's tasks as a data set, with its encoded inputs cached."""

import dataclasses
import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from wildtab_jax.config import Data
from wildtab_jax.core.files import cached
from wildtab_jax.core.target import Target
from wildtab_jax.data.dataset import Dataset, Inputs, assemble, encode_inputs
from wildtab_jax.data.encoding.codes import usual_codes
from wildtab_jax.data.encoding.columns import Encoding, from_json, to_json
from wildtab_jax.data.encoding.fit import DROPPED, fit_number
from wildtab_jax.data.encoding.inputs import Ignored, Number
from wildtab_jax.data.encoding.quantity import Quantity
from wildtab_jax.data.reading.column import Column, Part
from wildtab_jax.data.reading.names import find_column
from wildtab_jax.data.shifts import tasks
from wildtab_jax.data.shifts.parse import parse
from wildtab_jax.data.splitting import split


def load_shifts(settings: Data, refit: bool = False) -> Dataset:
    parsed = parse(str(settings.name), settings.path)
    task = (tasks.weather if settings.name == "weather" else tasks.vessel)(parsed, settings)
    rows = task.rows._replace(splits=split.thin_training(task.rows.splits, settings))
    split.check_sizes(rows.splits)
    if refit:
        used = task.rows.splits != split.UNUSED
        rows = rows._replace(splits=np.where(used, split.TRAIN, split.UNUSED))
    training = np.flatnonzero(rows.splits == split.TRAIN)
    dropped = sorted(find_column("data.drop", name, task.inputs) for name in settings.drop)

    def read(name: str) -> Column:
        return Column(name, [Part(pa.chunked_array([parsed.read(name)]))])

    def fit(name: str) -> Encoding | Ignored:
        if name in dropped:
            return Ignored(name, DROPPED)
        values = (column := read(name)).numbers.values[training]
        codes = usual_codes(values[np.isfinite(values)])
        fitted = fit_number(column, training, Quantity(codes=codes))
        # The paper's models have one input for each column.
        return (
            dataclasses.replace(fitted, flags_missing=False)
            if isinstance(fitted, Number)
            else fitted
        )

    def make_inputs(positions: np.ndarray) -> Inputs:
        def build(folder: Path) -> None:
            inputs = encode_inputs([fit(name) for name in task.inputs], read, positions)
            np.save(folder / "values.npy", inputs.values)
            summary = {
                "columns": [to_json(each) for each in inputs.columns],
                "digest": inputs.digest,
            }
            (folder / "summary.json").write_text(json.dumps(summary))

        order = hashlib.sha256(positions.tobytes()).hexdigest()
        folder = cached(
            f"{settings.name}-inputs",
            [parsed.folder.name, order, len(training), dropped, list(Number.__annotations__)],
            build,
        )
        summary = json.loads((folder / "summary.json").read_text())
        columns = [from_json(each) for each in summary["columns"]]
        return Inputs(np.load(folder / "values.npy", mmap_mode="r"), columns, summary["digest"])

    dataset = assemble(rows, make_inputs, Target(task.roles[0].column, task.classes))
    notes = [*filter(None, [parsed.caveat]), *task.notes, *dataset.notes]
    return dataclasses.replace(dataset, roles=task.roles, notes=notes, caveat=parsed.caveat)
