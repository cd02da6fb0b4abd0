"""A table as CSV, Markdown and LaTeX, with the paper's figures beside ours where they compare.

paper_results.csv holds those of Kolesnikov's Wild-Tab paper that could be read with certainty.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from wildtab_jax.analysis.results import Results
from wildtab_jax.core.metrics import METRICS
from wildtab_jax.predict.writing import inert
from wildtab_jax.report import numbers

_KEY = ["data", "model", "objective", "train_fraction", "selection", "split"]


class Row(NamedTuple):
    data: str
    results: Results
    method: str
    selection: str
    metric: str


def write(stem: Path, title: str, rows: Sequence[Row], splits: Sequence[str]) -> None:
    long = long_table(rows, splits)
    caveats = sorted(
        {f"{row.data}: {caveat}" for row in rows if (caveat := row.results.study.data.caveat)}
    )
    budgets = dict.fromkeys(
        _budget(row.results) for row in rows if not row.results.is_baseline(row.method)
    )
    caption = (
        f"{title}: {METRICS[rows[0].metric].title} under {rows[0].selection} selection, "
        f"as mean ± standard error over seeds. Budget: {'; '.join(budgets)}."
    )
    if "paper_mean" in long:
        caption += " The paper's standard errors probably divide by n, and ours by n - 1."
    caption = " ".join([caption, *caveats])
    wide = _wide_table(long)

    if caveats:
        long["note"] = " ".join(caveats)
    texts = long.select_dtypes("str")
    long = long.assign(**{name: inert(texts[name]) for name in texts})
    long.to_csv(stem.with_suffix(".csv"), index=False)
    stem.with_suffix(".md").write_text(_markdown(caption, wide), encoding="utf-8")
    stem.with_suffix(".tex").write_text(_latex(caption, wide), encoding="utf-8")


def long_table(rows: Sequence[Row], splits: Sequence[str]) -> pd.DataFrame:
    paper = pd.read_csv(Path(__file__).with_name("paper_results.csv")).set_index(_KEY)
    records = []
    for data, results, method, selection, metric in rows:
        run, settings = results.contenders[method][0].run.id, results.study.config.data
        published = (
            settings.name and not results.study.data.caveat and metric == results.metric.name
        )
        task = settings.name if settings.task == "regression" else "weather_classification"
        for split in splits:
            key = (run.model, run.objective, settings.train_fraction, selection, split)
            mean, stderr = results.score(method, selection, split, metric)
            record = dict(zip(_KEY, (data, *key), strict=True))
            record |= {
                "metric": metric,
                "mean": mean,
                "stderr": stderr,
                "n": len(results.choices[selection][method]),
            }
            if published and (task, *key) in paper.index:
                record |= paper.loc[(task, *key), ["mean", "stderr"]].add_prefix("paper_").to_dict()
            records.append(record)
    return pd.DataFrame(records)


def _wide_table(long: pd.DataFrame) -> pd.DataFrame:
    labels = [name for name in _KEY[:4] if long[name].nunique() > 1] or ["data"]
    digits = long[long["split"] == "test_out"].groupby("data")["mean"].agg(numbers.decimals)
    rows = []
    for values, group in long.groupby(labels, sort=False):
        row, places = (
            dict(zip(labels, map(str, values), strict=True)),
            digits[group["data"].iloc[0]],
        )
        for cell in group.itertuples():
            row[cell.split] = (
                numbers.with_error(cell.mean, cell.stderr, places) if cell.n else "all failed"
            )
            if "paper_mean" in long:
                known = pd.notna(cell.paper_mean)
                row[f"{cell.split}, paper"] = (
                    f"{cell.paper_mean:g} ± {cell.paper_stderr:g}" if known else "-"
                )
        by_split = group.set_index("split")
        for prefix, name in (("", "gap"), ("paper_", "gap, paper")):
            if f"{prefix}mean" in long:
                row[name] = numbers.gap(*by_split.loc[["test_in", "test_out"], f"{prefix}mean"])
        rows.append(row)
    return pd.DataFrame(rows)


def _budget(results: Results) -> str:
    settings = results.study.settings
    blocks = (
        f"{settings['model.blocks']}-block " if settings["model.name"] == "ft_transformer" else ""
    )
    return (
        f"{blocks}{settings['model.name']} of width {settings['model.width']}, "
        f"{results.study.config.search.draws} draws, {results.seeds} seeds, "
        f"{settings['train.steps']:,} steps"
    )


def _markdown(caption: str, table: pd.DataFrame) -> str:
    def escape(text: str) -> str:
        # An underscore within a word marks nothing up.
        return re.sub(
            r"[\\`*\[\]<>|$&~]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])",
            r"\\\g<0>",
            " ".join(text.split()),
        )

    lines = [
        map(escape, table.columns),
        ["---"] * table.shape[1],
        *(map(escape, row) for row in table.to_numpy()),
    ]
    return escape(caption) + "\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex(caption: str, table: pd.DataFrame) -> str:
    special = {character: "\\" + character for character in "&%$#_{}"}
    named = {
        "\\": "backslash",
        "~": "asciitilde",
        "^": "asciicircum",
        "<": "less",
        ">": "greater",
        "|": "bar",
    }
    special |= {character: f"\\text{name}{{}}" for character, name in named.items()}
    # After a row's closing \\, a bare [ or * would be read as its argument.
    special |= {"±": r"$\pm$", "[": "{[}", "*": "{*}", "\n": " "}
    escape = str.maketrans(special)
    escaped = table.map(lambda text: text.translate(escape)).rename(
        columns=lambda name: name.translate(escape)
    )
    return escaped.to_latex(index=False, caption=caption.translate(escape))
