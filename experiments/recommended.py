"""The recommended predictor against tuned ERM, on four real tables and up to three splits of each.

    python -m experiments.recommended FOLDER --development
    python -m experiments.recommended FOLDER

FOLDER holds gas_turbine/, seoul_temperature/ and bike_sharing/, which docs/your-table.md links to.
With --development each table is cut off before its test period and split again, and variants of the
recipe are scored too. Without it, only the recipe as it stands meets the real test splits.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from wildtab_jax import api
from wildtab_jax.commands.prepare import prepare
from wildtab_jax.commands.search import complete
from wildtab_jax.config import Config, installed_config, load_config
from wildtab_jax.core.console import new_console
from wildtab_jax.core.devices import cache_compilations
from wildtab_jax.data.bundled import FLIGHTS
from wildtab_jax.data.reading.files import read_table
from wildtab_jax.data.roles import read_roles
from wildtab_jax.data.splitting import split
from wildtab_jax.recipe import blend
from wildtab_jax.recipe.build import candidates, gather
from wildtab_jax.sweep.run import Sweep

TABLES: dict[str, dict[str, Any]] = {
    "flights": {"path": FLIGHTS, "target": "air_time", "source": "dest", "time": "time_hour"},
    "gas": {
        "path": "gas_turbine",
        "target": "NOX",
        "source": "AT",
        "source_bins": 5,
        "time_from_row_order": True,
        "drop": "CO",
    },
    "seoul": {
        "path": "seoul_temperature",
        "target": "Next_Tmax",
        "source": "station",
        "time": "Date",
        "drop": "Next_Tmin",
    },
    "bike": {
        "path": "bike_sharing/hour.csv",
        "target": "cnt",
        "source": "weathersit",
        "time": "dteday",
        "drop": "casual,registered,instant",
    },
}
SPLITS, SEEDS_TRIED = 3, 10


def before_test_period(config: Config) -> pa.Table:
    table, settings, _ = read_table(str(config.data.path), config.data)
    known, _, time, _ = read_roles(table, settings)
    is_late = split.time_blocks(known["time"].to_numpy(), time, settings)[2]
    cells = {
        name: pa.chunked_array([chunk for part in column.parts for chunk in part.cells.chunks])
        for name, column in table.items()
    }
    return pa.table(cells).take(known.index[~is_late].to_numpy())


def searches(name: str, folder: Path, runs: Path, development: bool) -> Iterator[Sweep]:
    """Those of the first split seeds that hold out different sources."""
    fields = TABLES[name] | {"path": folder / TABLES[name]["path"]}
    # The recipe uses no other objective's runs, so leaving them out changes nothing.
    settings = {f"data.{field}": value for field, value in fields.items()} | {"objectives": "erm"}
    reference = str(installed_config("flights" if name == "flights" else "table"))
    seen: set[tuple] = set()
    for seed in range(SEEDS_TRIED):
        _, config = load_config(reference, settings | {"data.split_seed": seed})
        search = prepare(config, before_test_period(config) if development else None)
        plan = search.latest
        held_out = tuple(
            tuple(plan.dataset.splits[each].sources) for each in ("valid_out", "test_out")
        )
        if held_out not in seen and len(seen) < SPLITS:
            seen.add(held_out)
            complete(search, runs / f"{name}_{seed}", new_console(quiet=True))
            yield Sweep(plan, runs / f"{name}_{seed}")


def variants(sweep: Sweep) -> dict[str, float]:
    """The test_out MAE of the recipe with one thing changed."""
    snapshots = sweep.checkpoints.snapshots({run.id for run in candidates(sweep.plan)})
    everyone, evidence = gather(sweep, [snapshots[run] for run in sorted(snapshots)])
    test = sweep.plan.dataset.splits["test_out"]
    predictions = np.array(everyone.each_output(test.inputs))

    def score(*families: str, **changes: Any) -> float:
        kept = np.isin(evidence.families, families or ("mlp", "residual", "trees"))
        changed = evidence._replace(**changes)
        runs = ("predictions", "families", "in_domain_errors")
        mixed = blend.choose(
            changed._replace(**{each: getattr(changed, each)[kept] for each in runs})
        )
        outputs = mixed.predict(predictions[kept])
        return float(np.abs(everyone.target.in_units(outputs) - test.targets).mean())

    return {
        "only ERM's runs": score("mlp"),
        "without residual networks": score("mlp", "trees"),
        "without trees": score("mlp", "residual"),
        "ranked on valid_out alone": score(in_domain_errors=np.ones(len(predictions))),
        "without the drift term": score(has_time=False),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--runs", type=Path, default=Path("runs/recommended"))
    args = parser.parse_args()
    cache_compilations()
    runs, rows = args.runs / ("development" if args.development else "test"), []
    for name in TABLES:
        for sweep in searches(name, args.folder, runs, args.development):
            report = api.load(sweep.workdir)
            errors = report.scores["test_out"].to_dict() | (
                variants(sweep) if args.development else {}
            )
            covered = np.average(report.coverage["coverage"], weights=report.coverage["rows"])
            erm = errors.pop("erm")
            rows.append({"table": name} | {each: error / erm for each, error in errors.items()})
            print(
                f"{sweep.workdir.name}: ERM {erm:.4g}, recommended {errors['recommended']:.4g} "
                f"({report.verdict['verdict']['recommended']}), coverage {covered:.0%}",
                flush=True,
            )
    logs = np.log(pd.DataFrame(rows).set_index("table")).groupby("table", sort=False).mean()
    logs.loc["all"] = logs.mean()
    print("\ntest_out MAE over ERM's, as geometric means:", np.exp(logs).T.round(3), sep="\n")


if __name__ == "__main__":
    main()
