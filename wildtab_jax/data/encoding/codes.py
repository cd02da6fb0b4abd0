"""Numbers that stand for "no value", such as -9999."""

from collections.abc import Sequence

import numpy as np

# Loggers and exports write these where they have no reading.
_NINES = [999, 999.9, 9999, 9999.9, 99999, 999999, 9999999]
_USUAL = np.array(
    [
        *_NINES,
        *np.negative([99, 99.9, 99.99, 999.99, 9999.99, *_NINES]),
        *(-32768, 32767, 65535, -(2**31), 2**31, 1e20),
    ]
)
FAR = 3  # times the spread of the other values
MANY_VALUES = 20  # a measurement has more, and a rating or a price list fewer
_SAMPLE_ROWS, _MOST_PILES = 100_000, 3


def usual_codes(numbers: np.ndarray, far: float = FAR) -> list[float]:
    """The usual codes that lie far from these finite numbers, or alone below zero."""
    ordinary = numbers[~is_among(numbers, _USUAL)]
    low, high = (ordinary.min(), ordinary.max()) if len(ordinary) else (0, 0)
    outside = np.maximum(low - _USUAL, _USUAL - high)
    is_code = (outside > far * (high - low)) | ((_USUAL < 0) & (low >= 0))
    return _USUAL[is_code & (high > low)].tolist()


def find_codes(training: np.ndarray, every: np.ndarray) -> list[float]:
    """The codes in a column: a usual one far from the training rows, or a negative pile in them."""
    training = training[np.isfinite(training)]
    # Among a few values, as in a price list, one may well be several times the others.
    is_few = len(np.unique(_sample(training))) <= MANY_VALUES
    far = np.array(usual_codes(training, far=FAR**2 if is_few else FAR))
    codes = far[is_among(far, np.unique(every[is_among(every, far)]))].tolist()
    if codes:  # one that only held-out rows have may be among real values there
        apart = usual_codes(every[np.isfinite(every)])
        codes = [each for each in codes if each in apart or is_among(training, [each]).any()]
    piled = [each for each in find_piles(training) if each < 0 or (is_usual(each) and not is_few)]
    return sorted({*codes, *piled})


def find_piles(numbers: np.ndarray, gap: float = 0.1, or_negative: bool = False) -> list[float]:
    """Values at either end that many rows share, and that stand apart from the others.

    Args:
        gap: How far apart, as a share of the others' range. Below 1, they must also be round.
        or_negative: Whether it is enough to be alone below zero, and they need not be round.
    """
    sample = _sample(numbers)
    values, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    is_many, piles = len(values) > MANY_VALUES, []
    typical = np.sort(counts)[len(counts) // 2] if is_many else 0
    is_heavy = counts >= max(5, len(sample) / 200, 2 * typical)
    for ends, heavy in ((values, is_heavy), (values[::-1], is_heavy[::-1])):
        for count in range(min(_MOST_PILES if is_many else 1, len(ends) - 3), 0, -1):
            if heavy[:count].all():
                last, nearest = ends[count - 1 : count + 1]
                others = abs(ends[-1 - _MOST_PILES * is_many] - nearest)
                is_alone = or_negative and last < 0 <= nearest and (is_many or -last > others)
                if is_alone or abs(nearest - last) > others * (gap if is_many else FAR):
                    any_value = is_many and (gap >= 1 or or_negative)
                    piles += [
                        each for each in ends[:count].tolist() if any_value or _is_round(each)
                    ]
                    break
    return piles


def _is_round(value: float) -> bool:
    """As 200 and 888.8 are. A pile at -1.5 is more often an instrument's floor."""
    return value % 1 == 0 or is_usual(value) or len(set(f"{abs(value):g}") - {"."}) == 1


def is_usual(code: float) -> bool:
    return bool(is_among(np.array([code]), _USUAL)[0])


def is_among(numbers: np.ndarray, codes: Sequence[float] | np.ndarray) -> np.ndarray:
    """Also where a code has been through single precision, as 999.9 often has."""
    if not len(codes):
        return np.zeros(len(numbers), np.bool_)
    both = np.concatenate([codes, np.asarray(codes, np.float32)])
    among = np.abs(numbers) >= np.abs(both).min()  # spares most values the search
    if among.any():
        among[among] = np.isin(numbers[among], both)
    return among


def _sample(numbers: np.ndarray) -> np.ndarray:
    return numbers[:: 1 + len(numbers) // _SAMPLE_ROWS]
