"""The results in the terminal."""

from rich.console import Console

from wildtab_jax.analysis.results import Results
from wildtab_jax.core.console import print_table
from wildtab_jax.core.metrics import METRICS
from wildtab_jax.report import deployment, tables, why
from wildtab_jax.report.answer import answer, how_good


def print_results(console: Console, results: Results, rule: str, metric: str) -> None:
    pooled = f", over {len(results.studies)} folds" if results.earlier else ""
    console.print(
        f"\n{METRICS[metric].title} of the run that {rule} selects in each seed{pooled}.\n"
        f"Mean ± standard error (n = {results.seeds}). The gap is test_out against test_in.\n"
    )
    print_table(console, tables.main_table(results, rule, metric))
    print_table(console, tables.shift_table(results, rule, metric))
    sentences = *answer(results, rule), *deployment.sentences(results)
    gist = why.summary(results.diagnosis) if results.diagnosis else []
    lines = [how_good(results, rule), *sentences, *gist, *tables.notes(results, rule)]
    console.print("\n".join(filter(None, lines)))
    if results.missing:
        console.print(f"Unfinished: {tables.unfinished(results)}")
