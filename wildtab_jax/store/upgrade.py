"""Brings what an earlier release stored up to the present formats, in memory.

Each step takes a file's JSON from one format to the next. tests/formats holds examples of each.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Json = dict[str, Any]

# The codes for "missing" that workdir format 2 looked for in a target.
_TARGET_CODES = [
    *(9999, 9999.9, 99999, 999999, 9999999, 32767, 65535, 2**31, 1e20),
    *(-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999),
    *(-9999999, -32768, -(2**31)),
]


def upgrade_study(content: Json) -> Json:
    """A study.json of any released format, in the present one."""
    return _upgrade(content, {2: _study_2})


def upgrade_export(content: Json) -> Json:
    """A predictor.json of any released format, in the present one."""
    return _upgrade(content, {1: _export_1})


def _upgrade(content: Json, steps: Mapping[int, Callable[[Json], Json]]) -> Json:
    while (version := content["format"]) in steps:
        content = steps[version](content) | {"format": version + 1}
    return content


def _study_2(study: Json) -> Json:
    old, config = study["data"], study["config"]
    columns = [_encoding_1(each, old["decimal"]) for each in old["columns"]]
    target = _target_1(old | {"target": next(iter(old["roles"]))})
    metric = _metric_1(old["classes"])
    data = {name: old[name] for name in ("path", "caveat", "splits", "map", "targets")}
    data |= {"target": target, "readings": {}, "columns": columns}

    # The settings under which this release does what that one did.
    kept = {"metric": metric, "data.task": old["task"], "search.ranges": "paper"}
    if config["model"]["name"] == "ft_transformer":  # FT-Transformer took a config file's width
        kept["model.width"] = config["model"]["width"]
    reading = {}
    if not config["data"]["name"]:
        numbers = [each for each in columns if each["kind"] == "number"]
        missing = {each["column"]: each["reading"]["codes"] for each in numbers}
        if not old["classes"]:
            mean, far = target["mean"], 10 * target["scale"]
            missing[target["name"]] = [code for code in _TARGET_CODES if abs(code - mean) > far]
        reading = {
            "calendar": False,
            "duplicates": "apart",
            "spellings": "merge",
            "missing": missing,
        }
        reading["numeric"] = [each["column"] for each in numbers]
    loss = "cross_entropy" if old["classes"] else config["train"]["loss"]
    methods, train = dict(study["methods"]), dict(config["train"])
    for name in {"irm", "ib_irm"} & {*methods, *config["objectives"]} if loss == "mae" else ():
        kept["train.irm_loss"] = train["irm_loss"] = "risk"
        if name in methods:
            methods[name] = methods[name] | {"train.irm_loss": "risk"}
    return study | {
        "methods": methods,
        "config": config
        | {
            "metric": metric,
            "train": train,
            "search": config["search"] | {"ranges": "paper"},
            "data": config["data"] | reading,
        },
        "settings": study["settings"] | {"metric": metric, "train.loss": loss},
        "data": data,
        "kept": kept | {f"data.{name}": value for name, value in reading.items()},
        "shipped": {"baselines": ["ridge", "xgboost"]},
    }


def _export_1(export: Json) -> Json:
    reading = export["reading"]
    fields = {
        name: export[name] for name in export if not name.startswith(("target", "classes", "model"))
    }
    return fields | {
        "target": _target_1(export),
        "metric": _metric_1(export["classes"]),
        "estimates": "",  # its loss was not stored
        "recipe": 1 if export["name"] == "recommended" else None,
        "members": [each | {"model": export["model"], "known": None} for each in export["members"]],
        "encodings": [_encoding_1(each, reading["decimal"]) for each in export["encodings"]],
        "reading": {"encoding": reading["encoding"]},
        "calibration": None,
        "weights_sha256": None,
    }


def name_metrics(scores: np.ndarray, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """From stored `[evaluation, metric]` scores. Workdir format 2 knew them by their places."""
    names = names or (("accuracy",) if scores.shape[1] == 1 else ("mae", "rmse", "mape"))
    return dict(zip(names, scores.T, strict=True))


def _metric_1(classes: list[str]) -> str:
    return "accuracy" if classes else "mae"


def _target_1(stored: Json) -> Json:
    return {
        "name": stored["target"],
        "classes": stored["classes"],
        "mean": stored["target_mean"],
        "scale": stored["target_scale"],
        "kind": _class_kind_1(stored["classes"]),
    }


def _encoding_1(encoding: Json, decimal: str | None) -> Json:
    """These kept no currency, read 12% as 0.12 anywhere, and stored the level 4WD as 4."""
    fields = {name: value for name, value in encoding.items() if name not in ("sentinels", "unit")}
    if encoding["kind"] == "category":
        return fields | {"reading": {}, "by_value": True}
    if encoding["kind"] == "number":
        unit = encoding["unit"]
        is_unit = unit == "%" or re.fullmatch(r"(?![eE]\d)[°/]?[^\W\d].*", unit)
        fields["reading"] = {
            "unit": unit if is_unit else "\N{CURRENCY SIGN}",
            "bare": "fraction" if unit == "%" else "",
            "decimal": decimal or ".",
            "separator": ";" if decimal == "," else ",",
            "codes": encoding["sentinels"],
        }
    return fields


def _class_kind_1(classes: list[str]) -> str:
    if set(classes) == {"False", "True"}:
        return "boolean"
    are_numbers = all(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", each) for each in classes)
    return "number" if are_numbers and len(set(map(float, classes))) == len(classes) else "text"
