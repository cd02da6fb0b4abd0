"""Each objective's tuned error in domain over ERM's, beside the paper's: a check on our training.

    python -m experiments.in_domain WORKDIR

A search can always choose a weak penalty. So an objective that is far behind ERM on the rows that
it trains on is probably broken, and its result out of domain says nothing.
"""

import argparse
from pathlib import Path

import pandas as pd

from wildtab_jax.analysis.results import Results, load_results
from wildtab_jax.analysis.verdict import stalled_shares

RULE, SPLIT = "average_in", "test_in"


def ratios(results: Results) -> pd.DataFrame:
    """A row for each objective, with its share of usable runs and a column for each data set."""
    metric, stalled = results.metric, pd.Series(stalled_shares(results))
    ours = {
        each: metric.flip(results.score(each, RULE, SPLIT, metric.name)[0])
        for each in stalled.index
    }
    paper = pd.read_csv(Path(__file__).with_name("paper_results.csv"))
    paper = paper.query("table == 5 and selection == @RULE and split == @SPLIT")
    errors = paper.pivot_table("mean", "objective", "data").add_prefix("paper: ")
    errors = errors.reindex(stalled.index)
    errors.insert(0, "ours", pd.Series(ours))
    return (errors / errors.loc["erm"]).assign(usable=1 - stalled)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workdir", type=Path)
    print(ratios(load_results(parser.parse_args().workdir)).round(2).to_string())


if __name__ == "__main__":
    main()
