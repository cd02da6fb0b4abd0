"""What the workdir keeps about a plan, so that its runs can be read and extended without it."""

import contextlib
import dataclasses
import platform
from importlib import metadata
from pathlib import Path

import pandas as pd

from wildtab_jax import __version__
from wildtab_jax.config import IN_MEMORY
from wildtab_jax.core import devices
from wildtab_jax.core.files import atomic, user_path
from wildtab_jax.core.plain import from_plain
from wildtab_jax.core.records import HELD_OUT_SPLITS
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.data.encoding.columns import to_json
from wildtab_jax.objectives import WITH_IRM_PENALTY
from wildtab_jax.planning import draws
from wildtab_jax.planning.plan import Plan
from wildtab_jax.spaces import Space
from wildtab_jax.store.study import Study, code_setting
from wildtab_jax.store.summary import DataSummary, Histograms, SplitMap, SplitSummary


def describe_study(plan: Plan) -> Study:
    config, dataset = plan.config, plan.dataset
    notes, path = list(plan.notes), config.data.path
    lacking = [name for name in HELD_OUT_SPLITS if not dataset.splits[name].has_mape]
    if lacking and not dataset.target.classes:
        notes.append(f"MAPE is left empty for {', '.join(lacking)}: targets reach or cross zero.")
    methods = {name: _describe_space(each.space) for name, each in plan.methods.by_name.items()}
    for name, each in plan.methods.by_name.items():
        if description := each.family.description():
            methods[name][f"the baseline {name}"] = description
    for name in methods.keys() & WITH_IRM_PENALTY if plan.loss == "mae" else ():
        methods[name]["train.irm_loss"] = config.train.irm_loss or "mse"
    for owner, digest in plan.methods.digests.items():
        methods.setdefault(owner, {})[code_setting(owner)] = digest
    return Study(
        config=dataclasses.replace(config, own={}),
        fingerprint=dataset.fingerprint,
        settings={
            **{f"model.{name}": value for name, value in dataclasses.asdict(config.model).items()},
            "model.width": plan.methods.network.width,
            "train.steps": plan.steps,
            "train.evaluations": len(plan.evaluations),
            "train.batch_size": config.train.batch_size,
            "train.loss": plan.loss,
            "metric": config.metric,
            **_describe_space(plan.methods.model_space),
        },
        methods=methods,
        draws=plan.draws,
        data=DataSummary(
            path if path in (None, IN_MEMORY) else str(user_path(path).absolute()),
            dataset.target,
            dataset.caveat,
            dataset.readings,
            columns=[to_json(each) for each in dataset.columns],
            splits={
                name: SplitSummary(
                    list(split.domains.categories),
                    split.cell_rows().tolist(),
                    split.period_starts,
                    split.sources,
                    split.period,
                )
                for name, split in dataset.splits.items()
            },
            map=from_plain(SplitMap, dataset.overview["map"]),
            targets=from_plain(Histograms, dataset.overview["targets"]),
        ),
        environment=_environment(),
        notes=notes,
    )


def write_splits(workdir: Path, dataset: Dataset) -> None:
    table = pd.concat(
        pd.DataFrame({"row": split.rows, "split": name, "domain": split.domains.astype(str)})
        for name, split in dataset.splits.items()
    )
    if dataset.caveat:
        table["note"] = dataset.caveat
    with atomic(workdir / "splits.parquet") as path:
        table.sort_values("row").to_parquet(path, index=False)


def _describe_space(space: Space) -> dict[str, str]:
    return {f"search.space.{name}": draws.describe(each) for name, each in space.items()}


def _environment() -> dict[str, str]:
    versions = {"wildtab_jax": __version__, "python": platform.python_version()}
    for name in (
        "jax",
        "flax",
        "optax",
        "orbax-checkpoint",
        "numpy",
        "pandas",
        "scikit-learn",
        "xgboost",
        "xgboost-cpu",
        "catboost",
    ):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    hardware = f"{devices.describe()} ({platform.machine()}, {platform.system()})"
    return {"hardware": hardware, **versions}
