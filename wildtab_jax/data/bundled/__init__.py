"""Tables that ship with the package. README.md in this folder credits them."""

from pathlib import Path

FLIGHTS = Path(__file__).with_name("flights.parquet")
