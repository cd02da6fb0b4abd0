"""Cells mean in an ONNX file what they mean to `predict`."""

import numpy as np
import pandas as pd
import pytest
import spox

from tests.helpers import column_of
from tests.test_onnx import run
from wildtab_jax.data.encoding import columns
from wildtab_jax.data.encoding.calendar import Calendar, Gap
from wildtab_jax.data.encoding.context import Bin, Label, Moment
from wildtab_jax.data.encoding.inputs import Category, Number
from wildtab_jax.data.encoding.labels import Spelling
from wildtab_jax.data.encoding.quantity import Quantity
from wildtab_jax.data.encoding.times import Time
from wildtab_jax.onnx.encoding import encode
from wildtab_jax.onnx.labels import MOST_MATCHED
from wildtab_jax.onnx.tensor import Graph

CYCLES = "hour", "weekday", "season"


def build(graph, **outputs):
    inputs = {name: each.var for name, each in graph.inputs.items()}
    return spox.build(inputs, {name: graph.for_each_row(x).var for name, x in outputs.items()})


def assert_encodes_alike(encodings, rows, given=None, tolerance=0):
    """`given` are the same rows as the file takes them, if `predict` takes them otherwise."""
    encoded = encode(graph := Graph(), encodings)
    model = build(graph, inputs=encoded.inputs, flags=encoded.unfamiliar)
    got = run(model, rows if given is None else given)
    inputs, flags = columns.encode(
        encodings, lambda name: column_of(rows[name], name), np.arange(len(rows))
    )
    differs = ~np.isclose(got["inputs"], inputs, tolerance, tolerance).all(axis=1)
    assert not differs.any(), rows[differs]
    assert got["flags"].any(axis=1).tolist() == flags.any(axis=0).tolist()
    return inputs


LABELS = [
    *("North Sea", "a.b", "a|b", "(x)*", "\\d", "$[", "Acme Inc.", "7", "10", "1.5", "-2", "1.500"),
    *("Straße", "İzmir", "Zoë", "ΟΔΌΣ", "Киев", "東京", "ｶﾞｽ"),
    *("\uff21\uff11", "m²", "µg", "½", "ﬁn", "🙂"),
]
OTHERS = [
    *("north\t sea", " NORTH\xa0SEA\n", "\ufeffnorth sea.", "northsea", "north sea..", "axb", "a"),
    *("007", "7.0", "7,00", "7.000", "70", "10,000", "1,5", "1,500", "1.50", "-2.0", "acme inc"),
    *("STRASSE", "strase", "Zoe\u0308", "zoe", "οδός", "КИЕВ", "ガス", "a1", "M2", "fin"),
    *("", " ", ".", "unknown", "UNKNOWN.", "N/A", None),
]


@pytest.mark.parametrize("spelling", [Spelling(), Spelling(False), Spelling(True, ["unknown"])])
def test_labels_in_other_spellings(spelling):
    levels = list(map(spelling.key, LABELS))
    with_blank = Category("x", ["", *levels], np.linspace(0, 0.1, len(levels) + 1), spelling)
    rows = pd.DataFrame({"x": LABELS + OTHERS})
    inputs = assert_encodes_alike([Label("x", levels, spelling), with_blank], rows)
    assert inputs[: len(LABELS), 0].tolist() == list(range(1, len(LABELS) + 1))


@pytest.mark.parametrize("spelling", [Spelling(), Spelling(False)])
def test_a_column_of_very_many_labels(spelling):
    known = ["Acme Inc.", "Hauptstraße", "00123", "Zoë", *(f"Id {n}" for n in range(MOST_MATCHED))]
    others = [" id 7 ", "ID 8.", "123.0", "ZOË", "Id", "Łódź", "9" * 30, "", " ", None]
    label = Label("x", list(map(spelling.key, known)), spelling)
    for cells in (known + others, ["", " "], ["Id 1"]):
        assert_encodes_alike([label], pd.DataFrame({"x": cells}))


@pytest.mark.parametrize("count", [MOST_MATCHED // 3, MOST_MATCHED])
def test_many_long_labels_beyond_ascii(count, capfd):
    known = ["Ростов-на-Дону", "Οδός", *(f"Saint-Étienne du Rouvray {n}" for n in range(count))]
    label = Label("x", list(map(Spelling().key, known)), Spelling())
    assert_encodes_alike([label], pd.DataFrame({"x": [*known, known[9].upper(), "Étienne"]}))
    assert not capfd.readouterr().err  # RE2 complains for every cell if a pattern is too long


@pytest.mark.parametrize("levels", [["0", "1"], ["", "false", "true"]])
def test_true_and_false_are_one_and_zero(levels):
    category = Category("x", levels, [0.2] * len(levels), Spelling())
    assert_encodes_alike([category], pd.DataFrame({"x": ["True", "0", "1.0", "FALSE", "2", ""]}))


def test_numbers_with_codes_blanks_and_outliers():
    cells = [
        0,
        1,
        5,
        5 + 1e-7,
        5.1,
        -1e300,
        40,
        np.nan,
        -np.inf,
        -1,
        999.9,
        float(np.float32(999.9)),
    ]
    encodings = [
        Number("x", 2, 1.5, True, (0, 5), Quantity(codes=(-1, 999.9))),
        Bin("x", [1, 5], [2, 0, 1], ["high", "low"], Quantity(codes=(-1,))),
        Number("x", 1, 3, False, (-1, 5), Quantity()),
        Moment("x", 4, 1e300, Time(number=Quantity(codes=(40,)))),
    ]
    assert_encodes_alike(encodings, pd.DataFrame({"x": cells}), tolerance=1e-6)


@pytest.mark.parametrize(
    ("reading", "number"),
    [(Quantity("%"), 45), (Quantity("%", "fraction"), 0.45), (Quantity("kg"), 45)],
)
def test_a_number_comes_without_its_unit(reading, number):
    written, given = (pd.DataFrame({"x": [each]}) for each in (f"45 {reading.unit}", number))
    assert_encodes_alike([Number("x", 0.5, 9, False, (0, 1), reading)], written, given)


@pytest.mark.parametrize("zone", [None, "America/New_York", "Australia/Lord_Howe"])
def test_the_calendar_through_leap_years_and_changes_of_the_clocks(zone):
    times = pd.date_range("2023-12-30", "2025-01-02", freq="30min", unit="s")
    times = times.append(pd.date_range("1970-06-01", "2099-12-01", freq="1013h", unit="s"))
    rows = pd.DataFrame({"x": [*times, pd.NaT]})
    if zone:
        rows["x"] = rows["x"].dt.tz_localize("UTC")
    encodings = [Calendar("x", CYCLES, zone, Time(is_zoned=bool(zone)))]
    assert_encodes_alike(encodings, rows)  # to the last bit
    assert_encodes_alike(encodings, rows - pd.Timedelta(1, "s"), tolerance=1e-6)


def test_dates_before_1970_and_around_centuries():
    days = ["1969-12-31 23:59", "1900-03-01", "1900-12-31", "2000-12-31", "2100-03-01", None]
    rows = pd.DataFrame({"x": pd.to_datetime(days, format="ISO8601")})
    assert_encodes_alike([Calendar("x", CYCLES, None, Time()), Moment("x", 9, 1e9, Time())], rows)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_a_spreadsheets_serial_numbers_stay_numbers(zone):
    reading, due = Time(zone=zone), pd.Timestamp("2024-01-01", tz=zone)
    rows = pd.DataFrame({"x": [45_000.25, 45_100.5, 45_228.125, np.nan], "due": due})
    encodings = [
        Calendar("x", CYCLES, zone, reading),
        Gap("due", "x", [reading, reading], Number("days", 0, 100, False, (0, 250), Quantity())),
        Moment("x", 45_000, 100, Time(number=Quantity())),
    ]
    assert_encodes_alike(encodings, rows, tolerance=1e-6)


@pytest.mark.parametrize("knots", [[1.0], [0.0, 1.0, 3.0], [0.0, 1.0, 1.0, 3.0]])
def test_interpolation_is_numpys(knots):
    x, values = (graph := Graph()).input("x", np.float64), [2.0, 5.0, -1.0, 4.0][: len(knots)]
    rows = pd.DataFrame({"x": [-9, 0, 0.5, 1, 2, 3, 1e30]})
    got = run(build(graph, y=np.interp(x, knots, values)), rows)["y"]
    np.testing.assert_allclose(got, np.interp(rows["x"], knots, values))
