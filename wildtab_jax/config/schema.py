"""Every setting, with its default and its check. docs/configuration.md explains them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from wildtab_jax.config import values
from wildtab_jax.config.combinations import check_combinations
from wildtab_jax.config.own import take_own
from wildtab_jax.config.values import (
    EVERY_COLUMN,
    Parser,
    one_of,
    optional,
    per_column,
    text,
    whole,
)
from wildtab_jax.core.errors import UserError, unknown
from wildtab_jax.core.metrics import METRICS
from wildtab_jax.core.records import PAPER_OBJECTIVES, RULES
from wildtab_jax.core.target import CLASSIFICATION, REGRESSION, TASKS

IN_MEMORY = "<DataFrame>"  # data.path, for a table that came from Python
# The fields of `Data` that name a column, that list some, and that may differ between them.
ROLES = ("target", "source", "time", "split_column")
COLUMN_LISTS = ("drop", "categorical", "numeric")
_NOT_SETTINGS = ("own", "shipped")
PER_COLUMN = ("decimal", "missing", "spellings", "unit")


def _setting(default: Any, parse: Parser) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse})


@dataclasses.dataclass(frozen=True)
class Data:
    name: str | None = _setting(None, optional(one_of("vpower_r", "vpower_s", "weather")))
    path: str | None = _setting(None, optional(text))
    task: str | None = _setting(None, optional(one_of(*TASKS)))
    # The columns
    target: str | None = _setting(None, optional(text))
    source: str | None = _setting(None, optional(text))
    source_bins: int | tuple[float, ...] = _setting((), values.bins)
    time: str | None = _setting(None, optional(text))
    time_from_row_order: bool = _setting(False, values.boolean)
    calendar: bool | None = _setting(None, optional(values.boolean))
    drop: tuple[str, ...] = _setting((), values.names)
    categorical: tuple[str, ...] = _setting((), values.names)
    numeric: tuple[str, ...] = _setting((), values.names)
    # How the file is written
    date_format: str | None = _setting(None, optional(text))
    time_zone: str | None = _setting(None, optional(values.time_zone))
    decimal: str | Mapping | None = _setting(None, per_column(one_of("point", "comma")))
    missing: tuple | Mapping | None = _setting(None, per_column(values.names))
    spellings: str | Mapping | None = _setting(None, per_column(one_of("merge", "keep")))
    unit: str | Mapping | None = _setting(None, per_column(text))
    totals: str | None = _setting(None, optional(one_of("keep", "skip")))
    encoding: str = _setting("utf-8-sig", values.encoding)
    sheet: str | None = _setting(None, optional(text))
    # The split
    valid_sources: tuple[str, ...] = _setting((), values.names)
    test_sources: tuple[str, ...] = _setting((), values.names)
    valid_from: str | None = _setting(None, optional(str))
    test_from: str | None = _setting(None, optional(str))
    split_column: str | None = _setting(None, optional(text))
    duplicates: str | None = _setting(None, optional(one_of("together", "apart")))
    split_seed: int = _setting(0, whole(0, 2**32 - 1))
    folds: int = _setting(1, whole(1, 20))
    valid_share: float = _setting(0.05, values.share)
    train_fraction: float = _setting(1.0, values.share)

    def for_column(self, field: str, column: str) -> Any:
        """The value of one of the `PER_COLUMN` fields for this column, or None if it has none."""
        given = getattr(self, field)
        return given.get(column, given.get(EVERY_COLUMN)) if isinstance(given, dict) else given

    def decimal_marks(self, column: str) -> set[str]:
        """The column's decimal mark, if the user has named it."""
        return {"point": {"."}, "comma": {","}, None: set[str]()}[
            self.for_column("decimal", column)
        ]

    def named_columns(self) -> list[str]:
        """Those by which a file's header can be recognised."""
        return [name for name in (*(getattr(self, role) for role in ROLES), *self.drop) if name]

    def label_columns(self) -> set[str]:
        """Those from which no numbers are read."""
        numbers = {
            self.target if self.task != CLASSIFICATION else None,
            self.source_bins and self.source,
        }
        named = {self.target, self.source, self.split_column, *self.categorical, *self.drop}
        return {name for name in named - numbers - {self.time} if name}


@dataclasses.dataclass(frozen=True)
class Model:
    name: str = _setting("mlp", values.identifier)
    width: int | None = _setting(None, optional(whole(1, 4096)))
    blocks: int = _setting(3, whole(1, 6))
    heads: int = _setting(8, whole(1, 64))
    precision: str = _setting("float32", one_of("float32", "tf32", "bfloat16"))


@dataclasses.dataclass(frozen=True)
class Train:
    steps: int | None = _setting(None, optional(whole(1, 10**9)))
    epochs: int | None = _setting(None, optional(whole(1, 10**4)))
    evaluations: int = _setting(10, whole(1, 1000))
    batch_size: int = _setting(128, whole(2, 8192))
    loss: str | None = _setting(None, optional(one_of("mae", "mse")))
    irm_loss: str | None = _setting(None, optional(one_of("mse", "risk")))


@dataclasses.dataclass(frozen=True)
class Search:
    draws: int = _setting(20, whole(1, 10_000))
    seeds: int = _setting(3, whole(1, 1000))
    ranges: str | None = _setting(None, optional(one_of("paper", "table")))
    baseline_draws: int | None = _setting(None, optional(whole(1, 1000)))
    space: Mapping[str, tuple[float, ...]] = dataclasses.field(
        default_factory=dict, metadata={"parse_each": values.pin_or_range}
    )


@dataclasses.dataclass(frozen=True)
class Config:
    data: Data = dataclasses.field(default_factory=Data)
    model: Model = dataclasses.field(default_factory=Model)
    train: Train = dataclasses.field(default_factory=Train)
    search: Search = dataclasses.field(default_factory=Search)
    objectives: tuple[str, ...] = _setting(PAPER_OBJECTIVES, values.identifiers)
    baselines: tuple[str, ...] = _setting((), values.identifiers)
    recommend: bool = _setting(False, values.boolean)
    metric: str | None = _setting(None, optional(values.metric))
    selection: str = _setting("average_out", one_of(*RULES))
    # The user's own objectives, model and baselines, by name. Not a setting, but found among them.
    own: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Under dotted names, the fields that one of our config files set and the user left alone.
    shipped: frozenset[str] = frozenset()

    @property
    def loss(self) -> str:
        """What is trained on, once the metric is settled."""
        metric = METRICS[str(self.metric)]
        return str((self.train.loss if metric.task == REGRESSION else None) or metric.loss)

    def as_settings(self) -> dict[str, Any]:
        settings = dataclasses.asdict(dataclasses.replace(self, own={}))
        return {name: value for name, value in settings.items() if name not in _NOT_SETTINGS}


def freeze(settings: Mapping[str, Any], own: Mapping[str, Any] | None = None) -> Config:
    """Checks nested settings, and fills in the defaults of those that are absent.

    Args:
        own: The user's definitions that the settings may name, beside any that they hold.
    """
    settings, held = take_own(settings)
    config = dataclasses.replace(_freeze(Config, settings, prefix=""), own={**(own or {}), **held})
    check_combinations(config)
    # A metric or a loss says what the task is.
    implied = METRICS[config.metric].task if config.metric else config.train.loss and REGRESSION
    data = dataclasses.replace(config.data, task=config.data.task or implied)
    return dataclasses.replace(config, data=data)


def parse_reading(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Data` that say how a file is written, from overrides that hold no others."""
    allowed = [
        f"data.{name}"
        for name in (
            "decimal",
            "missing",
            "unit",
            "date_format",
            "time_zone",
            "totals",
            "encoding",
            "sheet",
        )
    ]
    if others := [name for name in overrides if ".".join(name.split(".")[:2]) not in allowed]:
        raise UserError(f"For new rows, set only {', '.join(allowed)}; got {min(others)}.")
    given = overlay({}, overrides).get("data", {})
    parsed = _freeze(Data, given, prefix="data.")
    return {name: getattr(parsed, name) for name in given}


def overlay(settings: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Lays overrides under dotted names over nested settings, in place."""
    for dotted, value in overrides.items():
        *groups, name = dotted.split(".")
        if (field := [*groups, name][1:2]) and groups[0] == "data" and field[0] in PER_COLUMN:
            # What follows the field is a column's name, which may have dots of its own.
            earlier = settings.setdefault("data", {}).get(field[0])
            column = dotted.removeprefix(f"data.{field[0]}").removeprefix(".")
            groups, name = ["data"], field[0]
            if column or isinstance(earlier, Mapping):
                value = _by_column(earlier) | ({column: value} if column else _by_column(value))
        group = settings
        for group_name in groups:
            group = group.setdefault(group_name, {})
            if not isinstance(group, dict):
                raise UserError(f"Unknown config field {dotted!r}: {group_name} has no fields.")
        group[name] = value
    return settings


def _by_column(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    return {} if value is None else {EVERY_COLUMN: value}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted names."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        is_group = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if is_group else {prefix + name: value}
    return flat


def _freeze(group: Any, settings: Mapping[str, Any], prefix: str) -> Any:
    fields = {
        field.name: field for field in dataclasses.fields(group) if field.name not in _NOT_SETTINGS
    }
    parsed = {}
    for name, value in settings.items():
        path = prefix + name
        if name not in fields:
            misspelt = next(iter(flatten({path: value})), path)
            raise unknown("config field", misspelt, flatten(Config().as_settings()))
        field = fields[name]
        if "parse" in field.metadata:
            parsed[name] = _parse(path, field.metadata["parse"], value)
        elif "parse_each" in field.metadata:
            parsed[name] = {
                key: _parse(f"{path}.{key}", field.metadata["parse_each"], each)
                for key, each in _parse(path, values.mapping, value).items()
            }
        else:
            parsed[name] = _freeze(field.type, _parse(path, values.mapping, value), f"{path}.")
    return group(**parsed)


def _parse(path: str, parse: Parser, value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as wanted:
        raise UserError(f"{path} must be {wanted}, got {value!r}.") from None
