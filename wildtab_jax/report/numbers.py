"""Numbers and names, as every table shows them."""

import math
from collections.abc import Iterable, Sequence

import numpy as np


def decimals(values: Iterable[float]) -> int:
    """Enough for four significant digits in a typical score."""
    usable = [value for value in values if 0 < value < math.inf]
    return max(0, 3 - math.floor(math.log10(np.median(usable)))) if usable else 2


def number(value: float, digits: int, sign: str = "") -> str:
    if math.isnan(value):
        return "-"
    return f"{value:{sign}.{digits}f}" if abs(value) < 1e7 and digits <= 6 else f"{value:{sign}.3g}"


def with_error(mean: float, stderr: float, digits: int) -> str:
    return number(mean, digits) + ("" if math.isnan(stderr) else f" ± {number(stderr, digits)}")


def gap(in_domain: float, out_of_domain: float) -> str:
    return f"{out_of_domain / in_domain - 1:+.1%}" if in_domain > 0 and out_of_domain >= 0 else "-"


def change(ratio: float) -> str:
    """A ratio as the percentage by which it differs from 1."""
    return (
        f"{ratio - 1:+.1%}"
        if ratio < 2
        else f"{ratio - 1:+,.0%}"
        if ratio < 100
        else "over +9,900%"
    )


def amount(value: float, significant: int = 3, sign: str = "") -> str:
    """For a sentence, where it stands alone: 0.0123, 1.23 or 12,345."""
    if not math.isfinite(value):
        return "-"
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:{sign}.{significant}g}"
    digits = max(0, significant - 1 - math.floor(math.log10(abs(value))))
    return f"{value:{sign},.{digits}f}"


def series(names: Sequence[str], most: int = 5) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def named(column: str) -> str:
    """In quotes, if it could be taken for words of the sentence around it."""
    return f"“{column}”" if " " in column else column
