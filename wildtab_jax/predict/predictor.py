"""A weighted set of trained models, with all that it takes to go from a table to predictions."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import flax
import numpy as np
import pandas as pd
import pyarrow as pa

from wildtab_jax import config, devices
from wildtab_jax.data.encoding.columns import Encoding, encode, from_json
from wildtab_jax.data.reading.column import File
from wildtab_jax.data.reading.typed import Frame, open_frame
from wildtab_jax.errors import UserError, listing
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.predict.members import Forward, Member, blocks, forward
from wildtab_jax.predict.rows import column_names, read_pieces, with_settings
from wildtab_jax.records import METRICS, MODEL_NAMES, Record
from wildtab_jax.store.study import Study

_WITNESS_ROWS = 16
F = TypeVar("F", bound=Frame)


class Radius(NamedTuple):
    """Half the width of an interval, in the target's units."""

    base: float
    slope: float = 0.0
    floor: float = 0.0  # the prediction above which it grows

    def at(self, predictions: np.ndarray) -> np.ndarray:
        return self.base + self.slope * np.maximum(predictions - self.floor, 0)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Predicts for new rows.

    Attributes:
        name: Says which runs it is made of.
        scores: Under names like `test_out_mae`, as they were measured in the search.
        notes: What its user should know.
        reading: The training table's text encoding, and how its target and time were read.
        witness: What the first network gives for a fixed input, if its code is the user's own.
        offset: Added to the standardised prediction.
    """

    name: str
    target: str
    classes: Sequence[str]
    target_mean: float
    target_scale: float
    encodings: Sequence[Encoding] = dataclasses.field(repr=False)
    reading: Mapping[str, Any] = dataclasses.field(repr=False)
    model: config.Model
    members: Sequence[Member] = dataclasses.field(repr=False)
    radius: Radius | None
    offset: float = 0.0
    scores: Mapping[str, float] = dataclasses.field(default_factory=dict)
    notes: Sequence[str] = ()
    witness: Sequence[float] = dataclasses.field(default=(), repr=False)
    extractor: Extractor | None = dataclasses.field(default=None, repr=False)

    @property
    def inputs(self) -> list[str]:
        """The columns that it reads."""
        return column_names(self.encodings)

    def predict(self, data: F, settings: Mapping[str, Any] | None = None) -> F:
        """The rows of `data`, with the columns that `wildtab predict` adds.

        Args:
            data: A pandas or Polars DataFrame, or an Arrow table. The result is of the same kind.
            settings: How to read its cells, as in `{"data.unit.humidity": "%"}`.
        """
        reading = config.Data(**config.parse_reading(settings or {}))
        try:
            pieces = [
                added for _, added in self.predict_pieces(open_frame(data), reading, Counter())
            ]
        except UserError as error:
            raise UserError(f"In the DataFrame: {error}") from error
        width = sum(each.width for each in self.encodings)
        pieces = pieces or [self._added(np.zeros((0, width), np.float32), np.zeros(0, np.bool_))]
        added = {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]}
        if isinstance(data, pd.DataFrame):
            return data.assign(**added)
        table = pa.table(data)
        for name, values in added.items():
            table = table.append_column(name, pa.array(values))
        is_polars = type(data).__module__.startswith("polars")
        return type(data)(table) if is_polars else table  # type: ignore[call-arg]

    def predict_pieces(
        self, file: File, settings: config.Data, skipped: Counter[str]
    ) -> Iterator[tuple[pa.Table, dict[str, np.ndarray]]]:
        """Each piece of a file as it was written, and the columns to add to it."""
        encodings = with_settings(self.encodings, settings)
        for cells, columns in read_pieces(file, encodings, settings, skipped):
            added = self._added(*encode(encodings, columns.get, np.arange(len(cells))))
            if taken := [name for name in added if name in cells.column_names]:
                raise UserError(f"it already has {listing(taken)}, which predict adds. Rename it.")
            yield cells, added

    def _added(self, inputs: np.ndarray, unfamiliar: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self.outputs(inputs)
        if self.classes:
            labels = _typed(self.classes, self.reading["target"]["kind"])
            added = {"prediction": labels[outputs.argmax(axis=1)]}
            added |= {f"probability_{name}": outputs[:, i] for i, name in enumerate(self.classes)}
        else:
            predictions = self.in_units(outputs)
            radii = self.radius.at(predictions) if self.radius else np.nan
            added = {
                "prediction": predictions,
                "lower": predictions - radii,
                "upper": predictions + radii,
            }
        added["out_of_range"] = unfamiliar
        # An input cannot be renamed to make way.
        taken = set(self.inputs)
        return {f"predicted_{name}" if name in taken else name: added[name] for name in added}

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """`[row, output]` standardised values or probabilities, from encoded inputs."""

        def blended(block: np.ndarray) -> np.ndarray:
            total = np.zeros((len(block), len(self.classes) or 1))
            for member, function in zip(self.members, functions, strict=True):
                total += member.share * function(block)
            return total + self.offset

        functions, no_rows = self._functions, np.zeros((0, len(self.classes) or 1))
        with ThreadPoolExecutor(devices.cores()) as pool:
            return np.concatenate([no_rows, *pool.map(blended, blocks(inputs))])

    def each_output(self, inputs: np.ndarray) -> list[np.ndarray]:
        """The same, of each member alone."""

        def alone(function: Forward) -> np.ndarray:
            return np.concatenate([function(block) for block in blocks(inputs)])

        with ThreadPoolExecutor(devices.cores()) as pool:
            return list(pool.map(alone, self._functions))

    def in_units(self, outputs: np.ndarray) -> np.ndarray:
        return self.target_mean + self.target_scale * outputs[:, 0].astype(np.float64)

    def scored(self, checkpoints: Sequence[tuple[Record, int]]) -> "Predictor":
        """With the mean scores of these records, each at an evaluation."""
        metrics = METRICS["classification" if self.classes else "regression"]
        scores: dict[str, float] = {}
        for split in checkpoints[0][0].metrics:
            means = np.mean([record.metrics[split][each] for record, each in checkpoints], axis=0)
            named = zip(metrics, means.tolist(), strict=True)
            scores |= {f"{split}_{name}": mean for name, mean in named if np.isfinite(mean)}
        return dataclasses.replace(self, scores=scores)

    def with_own(self, own: Mapping[str, Any]) -> "Predictor":
        """With the user's own model, if it needs one. Code is never stored."""
        if self.model.name in MODEL_NAMES or all(each.run.id.is_baseline for each in self.members):
            return self
        if not isinstance(extractor := own.get(self.model.name), Extractor):
            raise own_code_needed(self.model.name)
        whole = dataclasses.replace(self, extractor=dataclasses.replace(extractor))
        try:
            agrees = not self.witness or np.allclose(whole.testify(), self.witness, 1e-3, 1e-4)
        except flax.errors.FlaxError:  # its weights have other names or shapes now
            agrees = False
        if not agrees:
            raise UserError(f"The code of the model {extractor.name} has changed since training.")
        return whole

    def testify(self) -> list[float]:
        """A `witness`. Unlike a digest of the code, it outlives versions of JAX."""
        if not self.extractor:
            return []
        width = sum(each.width for each in self.encodings)
        inputs = 3 * np.sin(np.arange(_WITNESS_ROWS * width, dtype=np.float32) ** 1.5)
        networks = [each for each in self.members if not each.run.id.is_baseline]
        first = dataclasses.replace(self, members=networks[:1])
        outputs = first.each_output(inputs.reshape(-1, width))
        return np.clip(outputs, -1e30, 1e30).ravel().tolist()

    def __getstate__(self) -> dict[str, Any]:
        """Compiled functions cannot be pickled, and are made again when needed."""
        return {name: value for name, value in vars(self).items() if name != "_functions"}

    @functools.cached_property
    def _functions(self) -> list[Forward]:
        return [
            forward(each, self.model, len(self.classes), self.extractor) for each in self.members
        ]


def from_study(
    study: Study,
    name: str,
    members: Sequence[Member],
    radius: Radius | None,
    extractor: Extractor | None = None,
) -> Predictor:
    data, model = study.data, config.Model(**study.config["model"])
    columns: list[Any] = [from_json(each) for each in data["columns"] if each["kind"] != "ignored"]
    settings = study.config["data"]
    return Predictor(
        name,
        target=next(iter(data["roles"])),
        classes=data["classes"],
        target_mean=data["target_mean"],
        target_scale=data["target_scale"],
        encodings=columns,
        reading={"encoding": settings["encoding"], **data["readings"]},
        model=model,
        members=members,
        radius=radius,
        notes=[data["caveat"]] if data["caveat"] else [],
        extractor=extractor,
    )


def own_code_needed(name: str) -> UserError:
    return UserError(
        f"{name} is your own code, which is never stored. Add --config=FILE, with the config that "
        "defines it, or from Python pass it in own=[...]."
    )


def _typed(classes: Sequence[str], kind: str) -> np.ndarray:
    """Classes are stored as text, and come back as the kind of value that training had."""
    if kind == "boolean":
        return np.array(classes) == "True"
    return pd.to_numeric(np.array(classes)) if kind == "number" else np.array(classes, object)
