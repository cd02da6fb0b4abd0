"""A row's prediction depends on that row alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import ROLES, SMALL, make_table
from wildtab_jax import api
from wildtab_jax.data.reading import limits

ADDED = ["prediction", "lower", "upper", "out_of_range"]
ROW = {"brand": "BP", "a": "0.5", "weight": "80 kg", "hum": "90%", "price": "$5000", "drive": "4WD"}
CELLS = {
    "brand": ["BP", "Total", "Sum", "", "brand", "Source: here"],
    "a": ["0.5", "1.234", "-2", "", "unknown", "off", "999", "1e-1", "(1)"],
    "weight": ["80 kg", "40", "5 KG", "998 kg", "999 kg", "n/a"],
    "hum": ["90%", "5 %", "?"],
    "price": ["$5000", "$1,234", "$1,234.50", "700"],
    "drive": ["4WD", "4wd ", "4x4", "4", "2WD", "AWD", "9E", ""],
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    table, random = make_table(900), np.random.default_rng(0)
    weight, hum, price = random.uniform(1, 99, (3, 900)).round(1)
    table = table.drop(columns=["b", "kind"]).assign(
        weight=[f"{each} kg" for each in weight],
        hum=[f"{each}%" for each in hum],
        price=[f"${100 * each:,.2f}" for each in price],
        drive=random.choice(["2WD", "4WD", "AWD"], 900),
    )
    folder = tmp_path_factory.mktemp("units")
    table.to_csv(folder / "table.csv", index=False)
    settings = SMALL | {f"data.{role}": name for role, name in ROLES.items()}
    api.run(
        "configs/table.py",
        folder / "work",
        settings=settings | {"data.path": folder / "table.csv"},
        quiet=True,
    )
    api.export(folder / "work", folder / "export", seed=0, quiet=True)
    return folder


def predict(folder, rows, separator=",", **settings):
    pd.DataFrame(rows).to_csv(folder / "in.csv", index=False, sep=separator)
    settings = {f"data.{name}": value for name, value in settings.items()}
    api.predict(
        folder / "export", folder / "in.csv", folder / "out.csv", settings=settings, quiet=True
    )
    return pd.read_csv(folder / "out.csv")[ADDED].to_numpy(float).tolist()


@given(
    rows=st.lists(
        st.fixed_dictionaries({name: st.sampled_from(CELLS[name]) for name in CELLS}),
        min_size=2,
        max_size=6,
    ),
    piece=st.integers(1, 4),
)
def test_a_row_gets_the_same_alone_among_any_others_and_at_any_piece_boundary(trained, rows, piece):
    alone = [predict(trained, [row])[0] for row in rows]
    assert predict(trained, rows) == alone
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "PIECE_CELLS", piece * len(ROW))
        assert predict(trained, rows) == alone
    frame = api.load_predictor(trained / "export").predict(pd.DataFrame(rows))
    np.testing.assert_allclose(frame[ADDED].to_numpy(float), alone, rtol=1e-12)


@given(
    cells=st.lists(
        st.sampled_from(["1.234", "1,234", "0.5", "0,5", "1.234,5", "2"]), min_size=2, max_size=4
    ),
    separator=st.sampled_from(",;\t"),
    piece=st.integers(1, 2),
)
def test_other_rows_may_get_a_decimal_mark_refused_but_never_change_it(
    trained, cells, separator, piece
):
    def attempt(cells):
        try:
            return predict(trained, [ROW | {"a": cell} for cell in cells], separator)
        except api.UserError as refusal:
            assert "data.decimal" in str(refusal)
            return [None] * len(cells)

    together = attempt(cells)
    for cell, among in zip(cells, together, strict=True):
        assert len({str(each) for each in (*attempt([cell]), among) if each}) <= 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "PIECE_CELLS", piece * len(ROW))
        assert attempt(cells) == together


def test_semicolons_and_decimal_commas_give_the_same(trained):
    rows = [ROW | {"a": "1.234", "price": "$1,234"}, ROW | {"weight": "40.5 kg"}]
    swapped = [
        {name: cell.translate(str.maketrans(",.", ".,")) for name, cell in row.items()}
        for row in rows
    ]
    assert predict(trained, swapped, ";") == predict(trained, rows)
    assert predict(trained, swapped[:1], ";", decimal="comma") == predict(trained, rows[:1])


@pytest.mark.parametrize(
    ("name", "cell"),
    [("price", "¥5000"), ("weight", "80 lb"), ("hum", "90"), ("a", "50%"), ("a", "5 kg")],
)
def test_a_cell_on_another_scale_is_refused_by_name_alone_or_among_others(trained, name, cell):
    for others in ([], [ROW] * 30):
        with pytest.raises(api.UserError, match=f"'{name}', '{cell}' is on another scale"):
            predict(trained, [*others, ROW | {name: cell}])


@pytest.mark.parametrize(
    ("name", "cell", "settings", "same_as"),
    [
        ("hum", "90", {"unit.hum": "%"}, "90%"),
        ("hum", "0.9", {"unit.hum": "fraction"}, "90%"),
        ("a", "50%", {"unit.a": "fraction"}, "0.5"),
        ("a", "0.5 m", {"unit.A": "m"}, "0.5"),
        ("a", "-7", {"missing": "-7"}, ""),
        ("weight", "80", {}, "80 kg"),
    ],
)
def test_the_user_can_say_what_a_cell_means(trained, name, cell, settings, same_as):
    assert predict(trained, [ROW | {name: cell}], **settings) == predict(
        trained, [ROW | {name: same_as}]
    )


def test_what_training_never_had_is_flagged(trained):
    odd = [{"drive": "4x4"}, {"drive": "4"}, {"weight": "999 kg"}, {"a": "off"}]
    flags = [row[-1] for row in predict(trained, [ROW, *(ROW | each for each in odd)])]
    assert flags == [False, True, True, True, True]


def test_totals_that_do_not_add_up_are_skipped_only_on_request(trained):
    rows = [ROW, ROW | {"brand": "Total"}, ROW, ROW | {"brand": "Average"}]
    assert len(predict(trained, rows)) == 4
    assert predict(trained, rows, totals="skip") == predict(trained, [ROW, ROW])
    with pytest.raises(api.UserError, match="Drop the totals first"):
        api.load_predictor(trained / "export").predict(pd.DataFrame(rows), {"data.totals": "skip"})


@pytest.mark.parametrize(
    "odd",
    [
        {"a": "off", "weight": "broken", "hum": "", "price": ""},
        {"a": "M", "weight": "T", "hum": "", "price": ""},
        {"a": "(blank)", "weight": "", "hum": "", "price": ""},
        {"a": "", "weight": "", "hum": "", "price": "$"},
        dict.fromkeys(ROW, "") | {"brand": "#1042"},
    ],
)
def test_an_odd_first_row_is_not_taken_for_units_or_a_note(trained, odd):
    first = {"brand": "Esso", "drive": "AWD"} | odd
    rows = [{name: first[name] for name in ROW}, ROW, ROW]
    assert predict(trained, rows) == predict(trained, rows[::-1])[::-1]
    assert api.check(trained / "export", trained / "in.csv", quiet=True).sources["rows"].sum() == 3


@pytest.mark.parametrize("units", [["", "m", "kg", "", "", ""], ["", "-", "", "[%]", "", ""]])
def test_a_row_of_unit_symbols_is_skipped(trained, units):
    assert predict(trained, [dict(zip(ROW, units, strict=True)), ROW]) == predict(trained, [ROW])
