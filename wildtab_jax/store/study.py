"""study.json: what a workdir's runs have in common, and the guard that keeps it so."""

import dataclasses
import itertools
import json
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from wildtab_jax.config import Config
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import atomic
from wildtab_jax.core.metrics import METRICS, Metric
from wildtab_jax.core.plain import from_plain
from wildtab_jax.core.records import RunId
from wildtab_jax.store.summary import DataSummary
from wildtab_jax.store.upgrade import upgrade_study

FORMAT, _FIRST_FORMAT = 3, 2
_FILE, _FOLDS = "study.json", "folds"
OUTPUTS = ("results.csv", "runs.csv", "splits.parquet", "report.html", "checkpoints", "recommended")

Settings = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Study:
    """What a workdir's runs have in common.

    Attributes:
        config: That of the latest command, with its task and metric settled.
        fingerprint: Of the data as the runs saw it.
        settings: All else that shaped every run, under config field names.
        methods: The same for the runs of each objective or baseline alone, and for each
            variant of the user's own model.
        draws: How many the latest command asked for, of each of its methods.
        environment: The versions and hardware of the latest command that trained.
        notes: What a reader of the results should know.
        kept: Under dotted names, the defaults that it began with and that have since changed.
        shipped: Likewise, what our config files set then, where they now set something else.
    """

    config: Config
    fingerprint: str
    settings: Settings
    methods: Mapping[str, Settings]
    draws: Mapping[str, int]
    data: DataSummary
    environment: Mapping[str, str]
    notes: list[str]
    kept: Settings = dataclasses.field(default_factory=dict)
    shipped: Settings = dataclasses.field(default_factory=dict)

    @property
    def metric(self) -> Metric:
        """What selection and the verdict go by."""
        return METRICS[str(self.config.metric)]

    @property
    def loss(self) -> str:
        return self.settings["train.loss"]

    def method(self, run: RunId) -> str:
        return run.method(self.config.model.name)


def read_study(workdir: Path) -> Study | None:
    """None until a run has been saved there."""
    path = workdir / _FILE
    if not path.is_file():
        return None
    try:
        content = upgrade_study(json.loads(path.read_text(encoding="utf-8")))
        version = content.pop("format")
        if version > FORMAT:
            raise UserError(
                f"{workdir} has format {version}, and this version of wildtab_jax reads up to "
                f"{FORMAT}. Upgrade wildtab_jax to open it."
            )
        if version < _FIRST_FORMAT:
            raise UserError(
                f"{workdir} has format {version}, from before the first release. Its tables and "
                "page still hold. To train or predict, choose another --workdir."
            )
        return from_plain(Study, content)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged, or was not written by wildtab_jax. Choose another --workdir."
        ) from error


def code_setting(owner: str) -> str:
    """The setting that holds the digest of a user's own objective or model."""
    return f"the code of {owner}, as JAX traces it,"


def fold_folders(workdir: Path, count: int) -> list[Path]:
    """A backtest keeps a whole workdir for each fold. Refuses one with another number of them."""
    stored = stored_folds(workdir)
    if stored and len(stored) != count:
        raise _changed(workdir, [f"data.folds was {len(stored)}, and is now {count}"])
    if count > 1 and not stored:
        _refuse_to_overwrite(workdir, [name for name in OUTPUTS if (workdir / name).exists()])
    return _folders(workdir, count)


def any_study(workdir: Path) -> Study | None:
    """The workdir's study, or in a backtest that of some fold which has begun."""
    begun = [workdir, *(path.parent for path in workdir.glob(f"{_FOLDS}/*/{_FILE}"))]
    return next(filter(None, map(read_study, begun)), None)


def stored_folds(workdir: Path) -> list[Path]:
    """The folder of each fold, whether begun or not. Empty until some run has been saved."""
    if (study := any_study(workdir)) is None:
        return []
    # A fold's own folder may be opened by itself.
    return [workdir] if (workdir / _FILE).exists() else _folders(workdir, study.config.data.folds)


def check_study(workdir: Path, study: Study) -> Study | None:
    """Refuses a study whose runs would not be the workdir's. Returns the stored one, if any."""
    # Looked for first, since another slice writes its study before any of these.
    in_the_way = [name for name in OUTPUTS if (workdir / name).exists()]
    stored = read_study(workdir)
    if stored is None:
        _refuse_to_overwrite(workdir, in_the_way)
        return None

    changes = []
    if study.fingerprint != stored.fingerprint:
        # A table may move, or be described in other words, as long as the runs see the same.
        named = _changes(vars(stored.config.data), vars(study.config.data), prefix="data.")
        changes += named or ["the table's contents have changed, or how they are read has"]
    changes += _changes(stored.settings, study.settings)
    for name in stored.methods.keys() & study.methods.keys():
        changes += _changes(stored.methods[name], study.methods[name])
    if changes:
        raise _changed(workdir, changes)
    return stored


def write_study(workdir: Path, study: Study, trained: Collection[str]) -> None:
    """Records the study, binding the workdir to the settings of the `trained` methods.

    It checks again under a lock, since another command may have got there first.
    """
    with FileLock(workdir / ".lock"):
        stored = check_study(workdir, study)
        methods = dict(stored.methods) if stored else {}
        methods |= {
            name: each
            for name, each in study.methods.items()
            if name in trained or name not in study.draws
        }
        content = {"format": FORMAT, **dataclasses.asdict(study), "methods": methods}
        content["config"] = study.config.as_settings()
        if stored:
            content |= {"kept": stored.kept, "shipped": stored.shipped}
        if stored and not trained:
            content["environment"] = stored.environment
        with atomic(workdir / _FILE) as path:
            path.write_text(json.dumps(content, indent=1), encoding="utf-8")


def _folders(workdir: Path, count: int) -> list[Path]:
    return [workdir / _FOLDS / str(fold) for fold in range(count)] if count > 1 else [workdir]


def _refuse_to_overwrite(workdir: Path, in_the_way: list[str]) -> None:
    if in_the_way:
        raise UserError(
            f"{workdir} is not a workdir, and its {in_the_way[0]} would be overwritten. "
            "Choose another --workdir."
        )


def _changed(folder: Path, changes: Collection[str]) -> UserError:
    workdir = folder.parents[1] if folder.parent.name == _FOLDS else folder
    return UserError(
        f"The runs in {workdir} were trained with other settings or data:\n"
        + "".join(f"  {change}\n" for change in sorted(set(changes)))
        + f"Undo that, or start afresh with --workdir={_unused_beside(workdir)}"
    )


def _changes(old: Settings, new: Settings, prefix: str = "") -> list[str]:
    old, new = json.loads(json.dumps([old, new]))  # tuples become lists, as in a stored copy
    return [
        f"{prefix}{name} was {old.get(name)!r}, and is now {new.get(name)!r}"
        for name in old.keys() | new.keys()
        if old.get(name) != new.get(name)
    ]


def _unused_beside(workdir: Path) -> str:
    paths = (Path(f"{workdir}_{number}") for number in itertools.count(2))
    return shlex.quote(str(next(path for path in paths if not path.exists())))
