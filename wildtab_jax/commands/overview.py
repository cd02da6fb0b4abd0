"""`wildtab report` over several workdirs: one verdict, with the tables as its sample."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from wildtab_jax.analysis.overview import Overview, overview_of
from wildtab_jax.analysis.results import load_results
from wildtab_jax.core.console import print_table
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import atomic, check_writable
from wildtab_jax.predict.writing import inert
from wildtab_jax.report import canvas
from wildtab_jax.report import overview as shown

_OURS = ("report.html", "ratios.csv", "summary.csv", "verdict.png")


def publish_overview(
    workdirs: Sequence[Path], output: Path | None, console: Console, selection: str | None = None
) -> Overview:
    """Prints the verdict, and with an `output` folder writes its page, tables and figure."""
    workdirs = list(dict.fromkeys(each.resolve() for each in workdirs))
    if len(workdirs) < 2:
        raise UserError("A report over several tables needs two or more different workdirs.")
    present = [name for name in _OURS if output and (output / name).exists()]
    if output and present and not all((output / name).exists() for name in _OURS[1:3]):
        raise UserError(f"--output {output} has a {present[0]} of another kind. Choose another.")
    # As much of each path as tells them apart.
    depth = next(
        n for n in range(1, 999) if len({each.parts[-n:] for each in workdirs}) == len(workdirs)
    )
    tables = {"/".join(each.parts[-depth:]): load_results(each) for each in workdirs}
    overview = overview_of(tables, selection)
    print_table(console, shown.summary_table(overview))
    console.print("\n".join(shown.sentences(overview)))
    if output:
        check_writable(output, "--output")
        with canvas.style():
            figure = shown.figure(overview)
        with atomic(output / "ratios.csv") as path:
            overview.ratios.to_csv(path, header=inert(overview.ratios.columns))
        with atomic(output / "summary.csv") as path:
            overview.summary.to_csv(path)
        with atomic(output / "verdict.png") as path:
            figure.savefig(path, dpi=200)
        with atomic(output / "report.html") as path:
            path.write_text(shown.page(overview, figure), encoding="utf-8", errors="replace")
        console.print(f"\nThe report is {output / 'report.html'}, beside {', '.join(_OURS[1:])}.")
    return overview
