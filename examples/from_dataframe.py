"""A search from a DataFrame. It works the same in a notebook.

python examples/from_dataframe.py
"""

import pandas as pd

from wildtab_jax import api
from wildtab_jax.data.bundled import FLIGHTS

flights = pd.read_parquet(FLIGHTS).sample(20_000, random_state=0)
report = api.compare(
    flights,
    target="air_time",
    source="dest",
    time="time_hour",
    workdir="runs/from_dataframe",
    objectives=["erm", "anchor"],
    settings={"search.draws": 2, "search.baseline_draws": 1, "train.steps": 800},
)
print(report.verdict)
report.figures["in_and_out"].savefig("runs/from_dataframe/in_and_out.png")
