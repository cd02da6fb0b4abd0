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

from wildtab_jax import config
from wildtab_jax.core import devices
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.core.families import Forward
from wildtab_jax.core.records import Record
from wildtab_jax.core.target import Target
from wildtab_jax.data.encoding.columns import Encoding, encode, from_json, name_flagged, used
from wildtab_jax.data.reading.column import File
from wildtab_jax.data.reading.typed import Frame, open_frame
from wildtab_jax.predict.members import Member, blocks
from wildtab_jax.predict.rows import column_names, read_pieces, with_settings
from wildtab_jax.store.profile import Profile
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
        metric: What chose them.
        estimates: What a prediction is: the "median", "mean" or "likeliest class".
        scores: Under names like `test_out_mae`, as they were measured in the search.
        notes: What its user should know.
        reading: The training table's text encoding, and how its target and time were read.
        recipe: The version of the recipe that blended it, if one did.
        witness: What its networks of the user's own code give for a fixed input.
        offset: Added to the standardised prediction.
        own: That code, by name. It is never stored.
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
        pieces = pieces or [
            self._added(np.zeros((0, self.width), np.float32), np.zeros((0, 0), np.bool_))
        ]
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
        if classes := self.target.classes:
            added = {"prediction": self.target.labels[outputs.argmax(axis=1)]}
            added |= {f"probability_{name}": outputs[:, i] for i, name in enumerate(classes)}
        else:
            predictions = self.target.in_units(outputs)
            radii = self.radius.at(predictions) if self.radius else np.nan
            added = {
                "prediction": predictions,
                "lower": predictions - radii,
                "upper": predictions + radii,
            }
        added["out_of_range"] = unfamiliar.any(axis=0)
        added["out_of_range_input"] = name_flagged(self.encodings, unfamiliar)
        # An input cannot be renamed to make way.
        taken = set(self.inputs)
        return {f"predicted_{name}" if name in taken else name: added[name] for name in added}

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """`[row, output]` standardised values or probabilities, from encoded inputs."""

        def blended(block: np.ndarray) -> np.ndarray:
            total = np.zeros((len(block), self.target.outputs))
            for member, function in zip(self.members, functions, strict=True):
                total += member.share * function(block)
            return total + self.offset

        functions, no_rows = self._functions, np.zeros((0, self.target.outputs))
        with ThreadPoolExecutor(devices.cores()) as pool:
            return np.concatenate([no_rows, *pool.map(blended, blocks(inputs))])

    def each_output(self, inputs: np.ndarray) -> list[np.ndarray]:
        """Each member's own `[row, output]` standardised values or probabilities."""

        def alone(function: Forward) -> np.ndarray:
            return np.concatenate([function(block) for block in blocks(inputs)])

        with ThreadPoolExecutor(devices.cores()) as pool:
            return list(pool.map(alone, self._functions))

    def scored(self, checkpoints: Sequence[tuple[Record, int]]) -> "Predictor":
        """With the mean scores of these records, each at an evaluation."""
        means = {
            f"{split}_{name}": np.mean(
                [record.metrics[split].get(name, values * np.nan)[at] for record, at in checkpoints]
            )
            for split, named in checkpoints[0][0].metrics.items()
            for name, values in named.items()
        }
        scores = {name: float(mean) for name, mean in means.items() if np.isfinite(mean)}
        return dataclasses.replace(self, scores=scores)

    def with_own(self, own: Mapping[str, Any]) -> "Predictor":
        """With the user's own models, if it needs any, once they are seen to be unchanged."""
        needed = {each.family(own).own_code for each in self.members} - {None}
        if not needed:
            return self
        whole = dataclasses.replace(
            self, own={name: dataclasses.replace(own[name]) for name in needed}
        )
        try:
            agrees = not self.witness or np.allclose(
                whole.probe_outputs(), self.witness, 1e-3, 1e-4
            )
        except flax.errors.FlaxError:  # its weights have other names or shapes now
            agrees = False
        if not agrees:
            raise UserError(
                f"The code of the model {', '.join(needed)} has changed since training."
            )
        return whole

    def probe_outputs(self) -> list[float]:
        """A `witness`. Unlike a digest of the code, it outlives versions of JAX."""
        firsts = {each.family(self.own).own_code: each for each in reversed(self.members)}
        inputs = 3 * np.sin(np.arange(_WITNESS_ROWS * self.width, dtype=np.float32) ** 1.5)
        probed = dataclasses.replace(
            self, members=[firsts[name] for name in sorted(filter(None, firsts))]
        )
        return (
            np.clip(probed.each_output(inputs.reshape(-1, self.width)), -1e30, 1e30)
            .ravel()
            .tolist()
        )

    def __getstate__(self) -> dict[str, Any]:
        """Compiled functions cannot be pickled, and are made again when needed."""
        return {name: value for name, value in vars(self).items() if name != "_functions"}

    @functools.cached_property
    def _functions(self) -> list[Forward]:
        return [each.load(self.target, self.own) for each in self.members]


def from_study(
    study: Study,
    name: str,
    members: Sequence[Member],
    radius: Radius | None,
    own: Mapping[str, Any],
) -> Predictor:
    data = study.data
    estimates = {each.family(own).estimates(study.metric, study.loss) for each in members}
    return Predictor(
        name,
        data.target,
        study.metric.name,
        estimates=" or ".join(sorted(estimates)),
        encodings=used([from_json(each) for each in data.columns]),
        reading={"encoding": study.config.data.encoding, **data.readings},
        members=members,
        radius=radius,
        notes=[data.caveat] if data.caveat else [],
    ).with_own(own)
