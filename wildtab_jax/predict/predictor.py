"""A weighted set of trained models, with all that it takes to go from a table to predictions."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
import pandas as pd
import pyarrow as pa

from wildtab_jax import config
from wildtab_jax.core import devices
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.core.families import Forward
from wildtab_jax.core.forks import ForkError
from wildtab_jax.core.records import Record
from wildtab_jax.core.target import Target
from wildtab_jax.data.encoding.columns import Encoding, encode, name_flagged
from wildtab_jax.data.encoding.context import source_input, time_input
from wildtab_jax.data.reading.column import File
from wildtab_jax.data.reading.typed import Frame, open_frame
from wildtab_jax.models.forward import blocks
from wildtab_jax.predict.calibration import Calibration, Situation, blend_and_spread, novelties
from wildtab_jax.predict.members import Member
from wildtab_jax.predict.one_row import Row, as_table
from wildtab_jax.predict.rows import column_names, read_pieces, with_settings
from wildtab_jax.store.profile import Profile

F = TypeVar("F", bound=Frame)


class Radius(NamedTuple):
    """Half the width of an interval, in the target's units."""

    base: float
    slope: float = 0.0
    floor: float = 0.0  # the prediction above which it grows

    def at(self, predictions: np.ndarray) -> np.ndarray:
        return self.base + self.slope * np.maximum(predictions - self.floor, 0)


class Forecast(NamedTuple):
    """The predictions and intervals of some rows.

    Attributes:
        outputs: `[row, output]` standardised values or probabilities.
        bounds: `[2, row]` ends of the intervals in the target's units, or NaN if there are none.
    """

    outputs: np.ndarray
    bounds: np.ndarray


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Predicts for new rows.

    Attributes:
        name: Says which runs it is made of.
        metric: What chose them.
        estimates: What a prediction is: the "median", "mean" or "likeliest class".
        scores: Under names like `test_out_mae`, as they were measured in the search, and like
            `new_sources_mae`, as they were in the recipe's folds.
        notes: What its user should know.
        reading: The training table's text encoding, and how its target and time were read.
        recipe: The version of the recipe that blended it, if one did.
        witness: What its networks of the user's own code give for a fixed input.
        radius: Of its intervals, unless the recipe has given it a `calibration`.
        offset: Added to the standardised prediction, by the first version of the recipe.
        own: The user's own models, by name. They are never stored.
        profile: What `wildtab check` sets new rows against, if that is known.
    """

    name: str
    target: Target
    metric: str
    estimates: str
    encodings: Sequence[Encoding] = dataclasses.field(repr=False)
    reading: Mapping[str, Any] = dataclasses.field(repr=False)
    members: Sequence[Member] = dataclasses.field(repr=False)
    radius: Radius | None
    calibration: Calibration | None = dataclasses.field(default=None, repr=False)
    offset: float = 0.0
    recipe: int | None = None
    scores: Mapping[str, float] = dataclasses.field(default_factory=dict)
    notes: Sequence[str] = ()
    witness: Sequence[float] = dataclasses.field(default=(), repr=False)
    own: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    profile: Profile | None = dataclasses.field(default=None, repr=False)

    @property
    def width(self) -> int:
        """How many inputs an encoded row has."""
        return sum(each.width for each in self.encodings)

    @property
    def inputs(self) -> list[str]:
        """The columns that it reads."""
        return column_names(self.encodings)

    @overload
    def predict(self, data: Row, settings: Mapping[str, Any] | None = None) -> dict[str, Any]: ...

    @overload
    def predict(self, data: F, settings: Mapping[str, Any] | None = None) -> F: ...

    def predict(self, data: Any, settings: Mapping[str, Any] | None = None) -> Any:
        """The rows of `data`, with the columns that `wildtab predict` adds.

        Args:
            data: A pandas or Polars DataFrame, an Arrow table, or one row as a dict from each
                column's name to its value. The result is of the same kind.
            settings: How to read its cells, as in `{"data.unit.humidity": "%"}`.
        """
        added = self.added_columns(data, settings)
        if isinstance(data, Mapping):
            return {**data, **{name: values.tolist()[0] for name, values in added.items()}}
        if isinstance(data, pd.DataFrame):
            return data.assign(**added)
        table = pa.table(data)
        for name, values in added.items():
            table = table.append_column(name, pa.array(values))
        is_polars = type(data).__module__.startswith("polars")
        return type(data)(table) if is_polars else table

    def added_columns(
        self, data: Frame | Row, settings: Mapping[str, Any] | None = None
    ) -> dict[str, np.ndarray]:
        """Just the columns that `predict` adds to `data`, by name."""
        reading = config.Data(**config.parse_reading(settings or {}))
        try:
            skipped: Counter[str] = Counter()
            file = open_frame(as_table(data, self.inputs) if isinstance(data, Mapping) else data)
            pieces = [added for _, added in self.predict_pieces(file, reading, skipped)]
            if skipped.total():
                raise UserError(
                    "data.totals=skip would drop a row, but each gets a prediction here. Drop the "
                    "totals first, or leave that setting out."
                )
        except ForkError:  # no fault of the rows'
            raise
        except UserError as error:
            where = "row" if isinstance(data, Mapping) else "DataFrame"
            raise UserError(f"In the {where}: {error}") from error
        pieces = pieces or [
            self._added(np.zeros((0, self.width), np.float32), np.zeros((0, 0), np.bool_))
        ]
        return {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]}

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
        outputs, bounds = self.forecast(inputs)
        labels = self.target.labels[outputs.argmax(axis=1)] if self.target.classes else None
        flags = unfamiliar.any(axis=0), name_flagged(self.encodings, unfamiliar)
        return self.named(outputs, bounds, labels, *flags)

    def named(
        self, outputs: Any, bounds: Any, labels: Any, is_flagged: Any, flagged_inputs: Any
    ) -> dict[str, Any]:
        """The columns that `predict` adds, from a `Forecast` and each row's class and flags."""
        if classes := self.target.classes:
            added = {"prediction": labels}
            added |= {f"probability_{name}": outputs[:, i] for i, name in enumerate(classes)}
        else:
            added = {"prediction": self.in_units(outputs[:, 0])}
            added |= {"lower": bounds[0], "upper": bounds[1]}
        added |= {"out_of_range": is_flagged, "out_of_range_input": flagged_inputs}
        # An input cannot be renamed to make way.
        taken = set(self.inputs)
        return {f"predicted_{name}" if name in taken else name: added[name] for name in added}

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """`[row, output]` standardised values or probabilities, from encoded inputs."""
        return self.forecast(inputs).outputs

    def forecast(self, inputs: np.ndarray) -> Forecast:
        """The predictions and intervals for `[row, input]` encoded rows."""
        parts = [Forecast(np.zeros((0, self.target.outputs)), np.zeros((2, 0)))]
        forecast = functools.partial(self._forecast, self._functions)
        if len(pieces := blocks(inputs)) == 1:
            return forecast(*pieces)
        with ThreadPoolExecutor(devices.cores()) as pool:
            outputs, bounds = zip(*parts, *pool.map(forecast, pieces), strict=True)
        return Forecast(np.concatenate(outputs), np.concatenate(bounds, axis=1))

    def is_known(self, inputs: np.ndarray) -> np.ndarray:
        """Whether each encoded row's source was in training. True if it reads no source."""
        source = source_input(self.encodings)
        return np.ones(len(inputs), np.bool_) if source is None else inputs[:, source] > 0

    def in_units(self, values: np.ndarray) -> np.ndarray:
        """Standardised values in the target's units. One on the floor gives exactly 0."""
        floor = self.calibration and self.calibration.floor
        scaled = self.target.mean + self.target.scale * values
        return scaled if floor is None else np.where(values <= floor, 0, np.maximum(scaled, 0))

    def _forecast(self, functions: Sequence[Forward], block: np.ndarray) -> Forecast:
        shares = self._shares(self.is_known(block))
        predictions = np.zeros((*shares.shape, self.target.outputs))
        for own, function, is_used in zip(predictions, functions, shares > 0, strict=True):
            if is_used.any():
                own[is_used] = function(block if is_used.all() else block[is_used])
        return self.combine(block, predictions)

    def _shares(self, is_known: np.ndarray) -> np.ndarray:
        """`[member, row]` weights in the blend, by whether each row's source is known."""
        pairs = np.array([each.shares for each in self.members])
        return np.where(is_known, pairs[:, 1:], pairs[:, :1])

    def combine(self, block: np.ndarray, predictions: np.ndarray) -> Forecast:
        """Blends and calibrates the `[member, row, output]` predictions for a block of rows.

        The ONNX export runs this too, on arrays that record it, so it never branches on a value.
        """
        is_known, calibration = self.is_known(block), self.calibration
        blended, spreads = blend_and_spread(self._shares(is_known), predictions)
        outputs = calibration.apply(blended, is_known) if calibration else blended + self.offset

        bounds = np.full((2, len(block)), np.nan)
        if calibration and calibration.bands:
            time, numbers = time_input(self.encodings), block[:, list(calibration.numbers)]
            horizons = np.zeros(len(block)) if time is None else block[:, time]
            beyond = novelties(numbers, calibration.lows, calibration.highs)
            rows = Situation(outputs[:, 0], spreads, horizons, beyond)
            bounds = self.in_units(calibration.bounds(rows, is_known))
        elif self.radius:
            centres = self.target.in_units(outputs)
            bounds = centres + [[-1], [1]] * self.radius.at(centres)
        return Forecast(outputs, bounds)

    def scored(self, checkpoints: Sequence[tuple[Record, int]]) -> "Predictor":
        """A copy with the mean scores of these records, each at its given evaluation."""
        means = {
            f"{split}_{name}": np.mean(
                [record.metrics[split].get(name, values * np.nan)[at] for record, at in checkpoints]
            )
            for split, named in checkpoints[0][0].metrics.items()
            for name, values in named.items()
        }
        scores = {name: float(mean) for name, mean in means.items() if np.isfinite(mean)}
        return dataclasses.replace(self, scores={**self.scores, **scores})

    def __getstate__(self) -> dict[str, Any]:
        """Compiled functions cannot be pickled, and are made again when needed."""
        return {name: value for name, value in vars(self).items() if name != "_functions"}

    @functools.cached_property
    def _functions(self) -> list[Forward]:
        return [each.load(self.target, self.own) for each in self.members]
