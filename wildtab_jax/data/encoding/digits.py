"""Whether a time written in digits may be a date, which sorting it as a number would misorder."""

import numpy as np
import pandas as pd

from wildtab_jax.data.encoding import dates

# What each pair of digits in a date may be, under strptime's letters. C is the century.
_FIELDS = {"C": range(19, 21), "y": range(100), "m": range(1, 13), "d": range(1, 32)}
_FIELDS |= {"H": range(25), "M": range(60), "S": range(60)}
_SAMPLE = 100_000


def may_be_misordered(numbers: np.ndarray, text: pd.Series, are_weeks: bool) -> bool:
    """Whether some reading of the cells as dates puts them in another order than their values do.

    Args:
        numbers: The distinct values, sorted.
        text: The distinct cells, as they were written.
        are_weeks: Whether they are known to be years and weeks, which are in order as numbers.
    """
    return (
        _may_end_in_a_year(numbers)
        or _may_be_days_of_one_year(numbers)
        or (not are_weeks and _may_be_dates_out_of_order(numbers))
        or _may_cross_2000(numbers)
        or _may_hide_a_date(text)
    )


def _may_end_in_a_year(numbers: np.ndarray) -> bool:
    """As 01.15 and 10115 may."""
    for scale, digits in ((100, 2), (1, 2), (10_000, 4), (1, 4)):
        whole = (numbers * scale).round()
        parts, years = np.divmod(whole, 10**digits)
        years = np.where(years < 50, years + 100, years)  # 00 follows 99
        first, second = np.divmod(parts, 100)
        is_day = (first >= 1) & (second >= 1) & (np.maximum(first, second) <= 31)
        distinct = np.unique(years)
        if (
            np.allclose(whole, numbers * scale, rtol=1e-7)
            and (((parts >= 1) & (parts <= 53)).all() or is_day.all())
            and (digits == 2 or 1900 <= distinct[0] <= distinct[-1] < 2100)
            and len(distinct) <= 50
            and (np.diff(distinct) == 1).sum() >= max(1, len(distinct) - 2)
            and (np.diff(years) < 0).any()
            and not (scale == 1 and np.ptp(numbers) < 2 * len(numbers))  # as years and counts run
        ):
            return True
    return False


def _may_be_days_of_one_year(numbers: np.ndarray) -> bool:
    """As 10200 and 30100 may, which have the day first and are out of order as numbers."""
    days, months, years = numbers // 10_000, numbers // 100 % 100, numbers % 100
    are_dates = (days >= 1) & (days <= 31) & (months >= 1) & (months <= 12) & (years == years[0])
    return bool(len(numbers) > 3 and are_dates.all() and (np.diff(months) < 0).any())


def _may_be_dates_out_of_order(numbers: np.ndarray) -> bool:
    """Whether sorted numbers spell a day and perhaps a clock, as 20193101 and 3101192359 may."""
    if not 10**5 <= numbers[-1] < 10**14 or numbers[0] < 0 or (numbers % 1).any():
        return False
    if len(numbers) > 3 and not np.ptp(np.diff(numbers)):  # as counts run
        return False
    whole = numbers[:: 1 + len(numbers) // _SAMPLE].astype(np.int64)
    pairs = (len(str(whole[-1])) + 1) // 2
    is_out_of_order = False
    for day in ("Cymd", "Cydm", "dmCy", "mdCy", "ymd", "ydm", "dmy", "mdy"):
        if not 0 <= pairs - len(day) <= 3:
            continue
        names = (day + "HMS")[:pairs]
        fields = {name: whole // 100**place % 100 for place, name in enumerate(reversed(names))}
        fits = np.all([np.isin(each, _FIELDS[name]) for name, each in fields.items()], axis=0)
        if fits.mean() > 0.95:  # a typing error does not make numbers of them
            if day == "Cymd":  # as ISO 8601 has it
                return False
            years = 100 * fields.get("C", fields["y"] < 69) + fields["y"]
            days = 10_000 * years + 100 * fields["m"] + fields["d"]
            is_out_of_order |= bool((np.diff(days[fits]) < 0).any())
    return is_out_of_order


def _may_hide_a_date(text: pd.Series) -> bool:
    """As 2018115, 3092018 and 311220182359 may, and 15.2 beside 15.11."""
    after_a_day = text.str.fullmatch(r"\d{1,4}\.?(19|20)\d\d(\d\d){0,3}").all()
    months = text.str.fullmatch(r"\d\d\.([1-9]|1[0-2])").all() and text.str.endswith(".11").any()
    return bool(
        dates.is_unpadded(text)
        or (after_a_day and text.str[:2].nunique() > 1)
        or (months and text.str.contains(r"\.[2-9]").any())
    )


def _may_cross_2000(numbers: np.ndarray) -> bool:
    """As 9912 and 0001 may."""
    leads = (np.unique(numbers // scale) for scale in (1, 100, 10_000))
    return any(each[0] == 0 and each[-1] == 99 and np.diff(each).max() > 20 for each in leads)
