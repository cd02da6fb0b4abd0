"""How the paper splits each data set, and what it predicts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.data.dataset import Role, Rows
from wildtab_jax.data.shifts.parse import Parsed
from wildtab_jax.data.shifts.published import VESSEL_INPUTS, WEATHER_FACTS
from wildtab_jax.data.splitting import split
from wildtab_jax.data.splitting.sources import bin_edges, bin_sources

_WIND = "awind_vcomp_provider"
_PAPER_ROWS = {"vpower_r": 554_642, "vpower_s": 546_543}
_CLIMATES = ("dry", "mild temperate", "polar", "snow", "tropical")
# Fixed, since some are all but absent from the training file.
_WEATHER_CLASSES = (0, 10, 11, 12, 13, 20, 21, 22, 23)
_WEATHER_SPLITS = {
    "train": split.TRAIN,
    "dev_in": split.VALID_IN,
    "dev_out": split.VALID_OUT,
    "eval_in": split.TEST_IN,
    "eval_out": split.TEST_OUT,
}


class Task(NamedTuple):
    rows: Rows
    inputs: Sequence[str]
    roles: list[Role]
    notes: list[str]
    classes: Sequence[str] = ()


def vessel(parsed: Parsed, settings: Data) -> Task:
    """Our reconstruction. The canonical test files are private, so the development files test."""
    files = parsed.files()
    wind, times, power = (parsed.read(name).to_numpy() for name in (_WIND, "time_id", "power"))
    usable = np.isfinite(wind + times + power)
    in_train = (files == "train") & usable
    late = times >= np.quantile(times[in_train], 1 - settings.valid_share, method="higher")
    sources = bin_sources(wind, bin_edges(settings.source_bins, wind[in_train & ~late]))
    windiest = sources.codes == len(sources.categories) - 1
    splits = np.select(
        [~usable, files == "dev_in", files == "dev_out", ~late, windiest],
        [split.UNUSED, split.TEST_IN, split.TEST_OUT, split.TRAIN, split.VALID_OUT],
        split.UNUSED,
    )
    earlier = split.generator(settings, purpose=1).permutation(
        np.flatnonzero(splits == split.TRAIN)
    )
    splits[earlier[: parsed.rows["dev_in"]]] = split.VALID_IN

    used = (splits != split.UNUSED).sum()
    notes = [
        f"The splits are our reconstruction of the paper's. They hold {used:,} "
        f"rows, and the paper's {_PAPER_ROWS[str(settings.name)]:,}.",
        "valid_out is later than train, but its wind interval also occurs in train.",
        *_shared_notes(usable),
    ]
    roles = [
        Role("power", "target", "number"),
        Role(_WIND, "source", f"{len(sources.categories)} bins"),
        Role("time_id", "time", "number"),
    ]
    return Task(
        Rows(np.arange(len(files)), splits, power, sources, times), VESSEL_INPUTS, roles, notes
    )


def weather(parsed: Parsed, settings: Data) -> Task:
    climate = parsed.read("climate").str.strip().str.lower()
    sources = pd.Categorical.from_codes(pd.Index(_CLIMATES).get_indexer(climate), _CLIMATES)
    # The training file has two dummy rows with no real climate.
    usable = sources.codes >= 0
    if settings.task == "classification":
        targets = pd.Index(_WEATHER_CLASSES).get_indexer(parsed.read("fact_cwsm_class"))
        usable &= targets >= 0
        classes = [str(code) for code in _WEATHER_CLASSES]
        roles = [Role("fact_cwsm_class", "target", f"{len(classes)} classes")]
    else:
        targets = parsed.read("fact_temperature").to_numpy()
        usable &= np.isfinite(targets)
        classes, roles = [], [Role("fact_temperature", "target", "number")]
    splits = np.where(
        usable, np.asarray(parsed.files().rename_categories(_WEATHER_SPLITS)), split.UNUSED
    )
    times = pd.to_datetime(parsed.read("fact_time"), unit="s").to_numpy("datetime64[us]")
    roles += [
        Role("climate", "source", f"{len(_CLIMATES)} labels"),
        Role("fact_time", "time", "date"),
    ]
    inputs = [name for name in parsed.columns if name not in WEATHER_FACTS]
    rows = Rows(np.arange(len(splits)), splits, targets, sources, times)
    return Task(rows, inputs, roles, _shared_notes(usable), classes)


def _shared_notes(usable: np.ndarray) -> list[str]:
    notes = ["valid_out is one domain, so worst_out equals average_out."]
    if dropped := (~usable).sum():
        notes.append(f"Dropped {dropped:,} rows with no real target, source or time.")
    return notes
