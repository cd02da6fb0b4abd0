"""Brings what an earlier release stored up to the present formats, in memory.

Each step takes a file's JSON from one format to the next. tests/formats holds examples of each.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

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
    data, settings = dict(study["data"]), study["config"]["data"]
    decimal = data.pop("decimal")
    columns = data["columns"] = [_encoding_1(each, decimal) for each in data["columns"]]
    data["readings"] = {"target": {"kind": _class_kind_1(data["classes"])}}
    # The settings under which the present reader gives what that one gave.
    numbers = [each for each in columns if each["kind"] == "number"]
    missing = {each["column"]: each["reading"]["codes"] for each in numbers}
    if not data["classes"]:
        mean, far = data["target_mean"], 10 * data["target_scale"]
        missing[next(iter(data["roles"]))] = [
            code for code in _TARGET_CODES if abs(code - mean) > far
        ]
    kept = {
        "data.calendar": False,
        "data.duplicates": "apart",
        "data.spellings": "merge",
        "data.numeric": [each["column"] for each in numbers],
        "data.missing": missing,
    }
    return study | {"data": data, "kept": {} if settings["name"] else kept}


def _export_1(export: Json) -> Json:
    reading = export["reading"]
    return export | {
        "encodings": [_encoding_1(each, reading["decimal"]) for each in export["encodings"]],
        "reading": {
            "encoding": reading["encoding"],
            "target": {"kind": _class_kind_1(export["classes"])},
        },
        "weights_sha256": None,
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
