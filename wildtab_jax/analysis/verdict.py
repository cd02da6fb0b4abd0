"""Each method against ERM, out of domain."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from wildtab_jax.analysis.ratios import MIN_GROUPS, Ratio, Runs, compare, expected_error
from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.selection import best_checkpoint
from wildtab_jax.core.records import RECOMMENDED, RULES, Record

BETTER, NO_BETTER, WORSE, UNCLEAR, UNFINISHED = (
    "better",
    "no better",
    "worse",
    "unclear",
    "unfinished",
)
GAIN = 0.05  # the least that is worth having
STALLED = 2  # times tuned ERM's error in domain


class Comparison(NamedTuple):
    """A method's test_out error against ERM's, each as a search of its draws would give it.

    Attributes:
        erm: ERM's error, in the metric's units.
        seeds: How many have a usable run of both.
        wins: In how many of those the method's chosen run has the lower error.
        fair: Whether both have had their full budget.
    """

    ratio: Ratio
    erm: float
    seeds: int
    wins: int
    fair: bool

    @property
    def verdict(self) -> str:
        return outcome(self.ratio) if self.fair else UNFINISHED

    @property
    def difference(self) -> tuple[float, ...]:
        """Its error minus ERM's, and the ends of the interval for that."""
        return tuple(self.erm * (each - 1) for each in self.ratio[:3])


def outcome(ratio: Ratio) -> str:
    if ratio.high < 1 or ratio.low > 1:
        return BETTER if ratio.high < 1 else WORSE
    return NO_BETTER if ratio.low > 1 - GAIN else UNCLEAR


def out_of_domain_rows(results: Results) -> np.ndarray:
    """test_out's `[source, period]` rows, in the groups that the verdict takes for samples."""
    return _as_samples(results, results.cell_rows("test_out"))


def compare_with_erm(results: Results, rule: str) -> dict[str, Comparison]:
    """The objectives' intervals hold together, and so do the baselines'. `recommended` is alone."""
    if rule not in results.verdicts:
        results.verdicts[rule] = _compare_with_erm(results, rule)
    return results.verdicts[rule]


def remedy(results: Results, method: str, comparison: Comparison) -> str:
    """The flag that would do most to narrow a comparison's interval. Empty unless it is unclear."""
    config, variances = results.study.config, comparison.ratio.variances
    if comparison.verdict != UNCLEAR:
        return ""
    leads = max(variances, key=variances.__getitem__)
    # The sources and periods are in one flag, so their variances are too.
    if (
        variances.get("sources", 0) + variances.get("periods", 0) >= variances[leads]
        and not config.data.name
    ):
        return f"--config.data.folds={min(max(MIN_GROUPS, 2 * config.data.folds), 20)}"
    if variances["draws"] > variances["seeds"]:
        field = (
            "baseline_draws"
            if results.is_baseline(method) and results.draws(method) > 1
            else "draws"
        )
        draws = results.draws(method) if field != "draws" else config.search.draws
        return f"--config.search.{field}={3 * draws}"
    return f"--config.search.seeds={3 * config.search.seeds}"


def stalled_shares(results: Results) -> dict[str, float]:
    """For each objective, the share of its runs that ended far behind tuned ERM in domain."""
    tuned = defaultdict(list)
    for choice in results.choices["average_in"].get("erm", ()):
        tuned[choice.record.fold].append(choice.score)
    return {
        method: float(
            np.mean(
                [
                    not each.errors["valid_in"][-1].mean() <= STALLED * np.mean(tuned[each.fold])
                    for each in records
                ]
            )
        )
        for method, records in results.contenders.items()
        if records and len(tuned) == len(results.studies) and not results.is_baseline(method)
    }


def method_runs(results: Results, method: str, rule: str) -> Runs | None:
    """Its runs at the checkpoints that the rule picks. None unless every fold has a usable one."""
    is_one = method == RECOMMENDED
    records = (
        [each.record for each in results.choices[rule][method]]
        if is_one
        else results.contenders[method]
    )
    grid, sizes = results.grid("test_out"), out_of_domain_rows(results).shape

    def pair(record: Record) -> int:
        return record.id.draw * results.seeds + record.id.seed

    pairs = np.unique(np.array(list(map(pair, records)), int))
    scores = np.full((len(results.studies), len(pairs)), np.inf)
    errors = np.zeros((*scores.shape, sum(sizes)))
    for record in records:
        cells = record.cells["test_out"][RULES.index(rule)]
        if (choice := best_checkpoint(record, rule)) and np.isfinite(cells).all():
            own = _as_samples(results, grid.pool({record.fold: cells}))
            at = record.fold, np.searchsorted(pairs, pair(record))
            scores[at], errors[at] = (
                choice.score,
                np.concatenate([own.sum(axis=1), own.sum(axis=0)]),
            )
    if not np.isfinite(scores).any(axis=1).all():
        return None
    return Runs(pairs, scores, errors, 1 if is_one else results.draws(method))


def _compare_with_erm(results: Results, rule: str) -> dict[str, Comparison]:
    usable = {name: runs for name in results.methods if (runs := method_runs(results, name, rule))}
    if not (erm := usable.pop("erm", None)):
        return {}
    rows, metric, families = out_of_domain_rows(results), results.metric, defaultdict(list)
    for name in usable:
        families[results.is_baseline(name), name == RECOMMENDED].append(name)
    ratios: dict[str, Ratio] = {}
    for names in families.values():
        found = compare(erm, [usable[name] for name in names], rows.sum(axis=1), rows.sum(axis=0))
        ratios |= dict(zip(names, found, strict=True))

    error, erms = (
        metric.error(expected_error(erm, len(rows)) / rows.sum()),
        results.cells("erm", rule, "test_out"),
    )
    comparisons = {}
    for name in usable:
        cells = results.cells(name, rule, "test_out")
        if name == RECOMMENDED:  # the one predictor meets each of ERM's seeds
            cells = dict.fromkeys(erms, cells[0])
        wins = [cells[seed].sum() < erms[seed].sum() for seed in cells if seed in erms]
        estimate, low, high = metric.error(np.array(ratios[name][:3])).tolist()
        variances = {part: each / metric.power**2 for part, each in ratios[name].variances.items()}
        if len(wins) < 2:  # one search cannot show how another would differ
            low, high, variances = 0, np.inf, {"draws": 0, "seeds": np.inf}
        fair = not results.missing.keys() & {"erm", name}
        comparisons[name] = Comparison(
            Ratio(estimate, low, high, variances), float(error), len(wins), int(sum(wins)), fair
        )
    return comparisons


def _as_samples(results: Results, cells: np.ndarray) -> np.ndarray:
    """Domains that are only blocks of time are one source, and enough folds are the periods."""
    if len(results.studies) >= MIN_GROUPS:
        folds = results.grid("test_out").period_folds
        cells = cells @ (folds[:, None] == np.unique(folds))
    has_sources = results.study.data.splits["test_out"].sources
    return cells if has_sources else cells.sum(axis=0, keepdims=True)
