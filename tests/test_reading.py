"""A file as people save it gives the clean file's result, or a message that names the cause."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import flags, make_config, make_table
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.load import load_folds
from wildtab_jax.data.reading import limits
from wildtab_jax.data.reading.files import read_table

TABLE = make_table(rows=600, sites=6).assign(
    price=lambda table: (1500 * table["a"]).round(2),
    flag=lambda table: table["b"] > 0,
    site=lambda table: table["site"].replace({"site 0": "NA", "site 1": "Zürich"}),
)
TABLE.loc[::50, "b"] = np.nan
CLEAN = TABLE.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def load(path, **settings):
    fields = {f"data.{name}": value for name, value in {"path": path, **settings}.items()}
    return load_folds(make_config(fields).data)[0]


def load_text(folder, text, **settings):
    (folder / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(folder / "table.csv", **settings)


def respelt(column, spell, **options):
    return TABLE.assign(**{column: TABLE[column].map(spell, na_action="ignore")}).to_csv(
        index=False, **options
    )


@pytest.fixture(scope="module")
def assert_clean(tmp_path_factory):
    clean = load_text(tmp_path_factory.mktemp("clean"), CLEAN)
    assert clean.width == 15  # a, b and its gaps, price, 3 kinds, 2 flags, and 6 for the weekday

    def check(dataset):
        assert dataset.fingerprint == clean.fingerprint
        for name, split in clean.splits.items():
            np.testing.assert_array_equal(dataset.splits[name].rows, split.rows)

    return check


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "bars": TABLE.to_csv(index=False, sep="|"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": 'sep=,\nSales, by site\n"Two\nlines"\n\nTarget:,y\n' + CLEAN,
    "blank rows": HEADER + "\n\n" + BODY.replace("\n", "\n,,,,,,,\n  \n", 3) + "\n\n",
    "units": HEADER + "\n,,m,m/s,,kW,EUR,\n" + BODY,
    "one unit": HEADER + "\n,,-,-,,-,$,\n" + BODY,
    "comment with commas": CLEAN + "# by day, site, kind, flag, and price\n",
    "repeated header": HEADER + "\n" + BODY.replace("\n", f"\n{HEADER}\n", 1),
    "labelled totals": CLEAN + "Total,,1,2,,3,4,\n",
    "unlabelled totals": CLEAN + f",,,,,{TABLE['y'].sum():.2f},{TABLE['price'].sum():.2f},\n",
    "totals first, by site and among statistics": (
        f"{HEADER}\nTotal,,,,,9,9,\nsite 2 Total,,,,,9,9,\n{BODY}Min,,,,,1,1,\nMax:,,,,,9,9,\n"
    ),
    "footnote": CLEAN + "\nSource: our own records\n",
    "footnote with a comma": CLEAN + "Source: our records, 2020\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "quotes after spaces": TABLE.to_csv(index=False, quoting=1).replace('","', '", "'),
    "separator after the header": HEADER + ",\n" + BODY,
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "header case": HEADER.upper() + "\n" + BODY,
    "column order": TABLE.iloc[:, ::-1].to_csv(index=False),
    "saved index": TABLE.to_csv(),
    "label case and spaces": CLEAN.replace("site 2", "Site  2 ", 40).replace("red", "RED.", 9),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 30),
    "yes and no": respelt("flag", {True: "Yes", False: "no"}.get),
    "words for missing": TABLE.to_csv(index=False, na_rep="#N/A"),
    "thousands": respelt("price", "{:,.2f}".format),
    "German thousands": respelt("price", german, sep=";", decimal=","),
    "spaced thousands": respelt("price", lambda x: f"{x:,.2f}".replace(",", "\u202f")),
    "accounting": respelt("price", lambda x: f"${x:,.2f}" if x >= 0 else f"(${-x:,.2f})"),
    "unit in each cell": respelt("y", "{} kW".format),
    "serial dates": respelt("day", lambda day: (day - pd.Timestamp("1899-12-30")).days),
    **{
        spelling: respelt("day", lambda day, spelling=spelling: day.strftime(spelling))
        for spelling in [
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d%m%Y"),
            *(
                "%d-%b-%y",
                "%d%m%y",
                "%y%m%d",
                "%A, %B %d, %Y",
                "%m/%d/%Y %I:%M %p",
                "%Y-%m-%dT%H:%M:%S+00:00",
            ),
        ]
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_everyday_variants(tmp_path, assert_clean, variant):
    assert_clean(load_text(tmp_path, VARIANTS[variant]))


@pytest.mark.parametrize(
    "name", ["t.csv.gz", "t.csv.bz2", "t.tsv.xz", "t.zip", "T.PARQUET", "t.xlsx"]
)
def test_formats(tmp_path, assert_clean, name):
    if name.endswith("PARQUET"):
        TABLE.astype({"kind": "category"}).to_parquet(tmp_path / name)
    elif name.endswith("xlsx"):
        with pd.ExcelWriter(tmp_path / name) as book:
            pd.DataFrame({"About": ["a cover sheet"]}).to_excel(book, sheet_name="cover")
            TABLE.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    else:
        TABLE.to_csv(tmp_path / name, index=False, sep="\t" if "tsv" in name else ",")
    assert_clean(load(tmp_path / name))


def test_zstandard(tmp_path, assert_clean):
    with pa.output_stream(tmp_path / "t.csv.zst") as file:
        file.write(CLEAN.encode())
    assert_clean(load(tmp_path / "t.csv.zst"))


def test_a_folder_or_glob_of_unlike_files_reads_in_name_order(tmp_path, assert_clean):
    folder = tmp_path / "exports [1]"
    folder.mkdir()
    TABLE[:200].to_parquet(folder / "part2.parquet", index=False)
    TABLE[200:400].rename(columns=str.upper).to_excel(folder / "part9.xlsx", index=False)
    TABLE[400:].iloc[:, ::-1].to_csv(folder / "part10.csv", index=False, sep=";", decimal=",")
    (folder / "~$part9.xlsx").write_text("a lock file")
    (folder / "README.txt").write_text("not a table")
    assert_clean(load(folder))
    assert_clean(load(tmp_path / "*" / "part*"))
    TABLE.drop(columns="a").to_csv(folder / "part11.csv", index=False)
    with pytest.raises(UserError, match=r"part11\.csv.* differ .* 'a'"):
        load(folder)


EARLY_DAYS = TABLE.assign(day=TABLE["day"].map(lambda day: day.replace(day=day.day % 12 + 1)))
THOUSANDS = TABLE[["site", "day", "y"]].assign(
    y=TABLE["y"].round().astype(int), n=np.arange(600) % 7
)


@pytest.mark.parametrize(
    ("text", "message", "setting"),
    [
        (
            EARLY_DAYS.to_csv(index=False, date_format="%d/%m/%Y"),
            "ambiguous",
            {"date_format": "%d/%m/%Y"},
        ),
        (
            THOUSANDS.assign(n=(THOUSANDS["n"] + 1).map("{}.250".format)).to_csv(
                index=False, sep=";"
            ),
            "decimals or thousands",
            {"decimal": "comma"},
        ),
        (CLEAN.encode("cp1252"), "not in the encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "not in the encoding", {"encoding": "utf-16"}),
    ],
    ids=["dates", "numbers", "cp1252", "utf-16"],
)
def test_an_ambiguity_names_the_setting_that_settles_it(tmp_path, text, message, setting):
    with pytest.raises(UserError, match=rf"(?s){message}.*data\.{next(iter(setting))}"):
        load_text(tmp_path, text)
    assert len(load_text(tmp_path, text, **setting).splits["train"].rows) > 100


def test_sheets_that_both_fit_need_a_choice(tmp_path, assert_clean):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        TABLE[:99].to_excel(book, sheet_name="old", index=False)
        TABLE.to_excel(book, sheet_name="new", index=False)
    with pytest.raises(UserError, match=r"'old', 'new'.*data\.sheet"):
        load(tmp_path / "t.xlsx")
    assert_clean(load(tmp_path / "t.xlsx", sheet="New"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER + "\n", "no rows"),
        (CLEAN.replace(",a,b,", ",a,a,"), "two columns are called 'a'"),
        (CLEAN.replace("red", "red,ish", 1), "more cells than the header"),
        (HEADER + "\n" + BODY.replace("\n", ",1,2\n"), "more cells than the header"),
        (CLEAN + "x,1,2,3,4,5,6,7,8,9,10\n", "more cells than the header"),
        (CLEAN + 'x,"never closed\n', "stray quotation mark"),
        (CLEAN.replace(",red,", ",", 1), "fewer cells than the header"),
        (CLEAN + "St Mary on the Hill,2020-03-05,1.5\n", "fewer cells than the header"),
        (CLEAN + "17\n", "fewer cells than the header"),
        (
            respelt("a", lambda x: x if x > 0 else german(x)),
            "decimals or thousands",
        ),
        (respelt("y", lambda y: "high" if y > 60 else y), "'y' must hold numbers.*'high'"),
        (CLEAN.replace("red", '"red', 1).replace("green", 'green"', 9), "stray quotation mark"),
        (
            respelt("day", lambda day: day.strftime("%d%m%Y")).replace("05032020", "31022020"),
            "'31022020'",
        ),
        (
            respelt("day", lambda day: day.strftime("%d-%b-") + str(48 + 4 * day.month)),
            "two centuries",
        ),
        (CLEAN.replace("2020-03-05", "soon"), "'soon'"),
        (
            respelt("day", lambda day: day.strftime("%d/%m/%Y" if day.month < 7 else "%m/%d/%Y")),
            "fits the others",
        ),
        (respelt("day", lambda day: day.strftime("%B")), "not a number, or a date"),
        (gzip.compress(CLEAN.encode()), "not in the encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_broken_file_is_explained(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_text(tmp_path, text)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx", "t.zip"])
def test_a_corrupt_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(CLEAN.encode())[:500])
    with pytest.raises(UserError, match=name):
        load(tmp_path / name)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
@pytest.mark.parametrize(("limit", "value"), [("columns", 7), ("cells", 4000), ("size", 10_000)])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, name, limit, value):
    (TABLE.to_parquet if "parquet" in name else TABLE.to_csv)(tmp_path / name, index=False)
    monkeypatch.setitem(limits.LIMITS, limit, (value, limit))
    with pytest.raises(UserError, match=f"limit of {value:,} {limit}"):
        load(tmp_path / name)


def test_a_site_called_total_keeps_its_last_row(tmp_path):
    renamed = TABLE.assign(site=TABLE["site"].replace(TABLE["site"].iloc[-1], "Total"))
    assert not any(
        "Skipped" in note for note in load_text(tmp_path, renamed.to_csv(index=False)).notes
    )


def rows_read(path, **settings):
    fields = {f"data.{name}": value for name, value in {"path": path, **settings}.items()}
    return len(read_table(str(path), make_config(fields).data)[0]["y"])


LABELS = ["Total", "Total nitrogen", "nitrogen", "Sum", "Average", "Max", "site", "#1", "a: b", "-"]


@given(seed=st.integers(0, 999), rows=st.integers(1, 40), first=st.sampled_from(["kind", "site"]))
def test_no_row_with_a_target_source_and_time_is_lost(tmp_path_factory, seed, rows, first):
    random = np.random.default_rng(seed)
    table = TABLE[:rows].assign(
        kind=random.choice([*LABELS, ""], rows),
        site=random.choice(LABELS[:-1], rows),
        a=random.choice(["", "1", "off", "Total"], rows),
    )
    path = tmp_path_factory.mktemp("rows") / "t.csv"
    table[[first, *table.columns.drop(first)]].to_csv(path, index=False)
    assert rows_read(path) == rows


def test_totals_without_a_time_are_known_by_their_sums_or_else_refused(tmp_path):
    table, path = TABLE.drop(columns="day").sort_values("site"), tmp_path / "t.csv"
    parts = [
        pd.concat([rows, pd.DataFrame({"site": [f"{site} Total"], "y": rows["y"].sum()})])
        for site, rows in table.groupby("site")
    ]
    last = pd.DataFrame({"site": ["Grand Total"], "y": table["y"].sum()})
    pd.concat([*parts, last]).to_csv(path, index=False)
    assert rows_read(path, time="") == 600
    assert rows_read(path, time="", totals="keep") == 607
    pd.concat([table, last.assign(site="Average", y=50)]).to_csv(path, index=False)
    with pytest.raises(UserError, match=r"'Average' in column 'site'.*data\.totals"):
        rows_read(path, time="")
    assert rows_read(path, time="", totals="skip") == 600


def test_totals_of_each_time_are_known_wherever_they_stand(tmp_path):
    table = TABLE.assign(day=TABLE["day"].dt.to_period("M").dt.start_time)
    totals = table.groupby("day", as_index=False)["y"].sum().assign(site="Total")
    totals.loc[0, "y"] += 1  # as rounding does
    pd.concat([totals, table]).to_csv(tmp_path / "t.csv", index=False)
    assert rows_read(tmp_path / "t.csv") == 600


def test_prose_with_commas_and_line_breaks_is_one_cell(tmp_path):
    review = "Red, green, blue, pink,\nblack, grey, white, brown, gold, and more."
    TABLE.assign(review=review).to_csv(tmp_path / "t.csv", index=False)
    assert rows_read(tmp_path / "t.csv") == 600


def test_headers_may_be_called_as_unnamed_columns_are(tmp_path):
    names = {name: f"column {letter}" for name, letter in zip(TABLE, "abcdefgh", strict=True)}
    roles = {"target": names["y"], "source": names["site"], "time": names["day"]}
    dataset = load_text(tmp_path, TABLE.rename(columns=names).to_csv(index=False), **roles)
    assert dataset.width == 15


def test_long_names_and_long_cells_are_read(tmp_path, assert_clean):
    notes = TABLE.assign(note=["x" * 150_000, *(f"line {i}\nof, text" for i in range(599))])
    assert_clean(load_text(tmp_path, notes.to_csv(index=False)))
    wide = pd.DataFrame(0, TABLE.index, [f"{'a long name ' * 40}{i}" for i in range(400)])
    assert_clean(load_text(tmp_path, pd.concat([TABLE, wide], axis=1).to_csv(index=False)))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet"])
def test_a_small_file_that_expands_past_the_limit_is_refused_before_it_is_held(tmp_path, name):
    if name.endswith("gz"):
        block = gzip.compress(b"1,2,3\n" * 2_000_000)
        (tmp_path / name).write_bytes(gzip.compress(b"y,site,day\n") + block * 60)
    else:
        cells = pa.DictionaryArray.from_arrays(np.zeros(60_000, np.int32), ["x" * 100_000])
        table = pa.table({"y": np.zeros(60_000), "site": cells, "day": np.zeros(60_000)})
        pq.write_table(table, tmp_path / name, store_schema=False, write_statistics=False)
    script = (
        "import re, sys; from wildtab_jax.main import main; main(sys.argv[1:]);"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    command = [sys.executable, "-c", script, "plan", *flags(tmp_path / name, tmp_path / "work")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "passes the limit" in done.stderr
    assert sys.platform != "linux" or int(done.stdout) < 1e6  # kB


@pytest.mark.parametrize(
    "convert", [pa.table, pl.from_pandas, lambda table: table.set_index("day")]
)
def test_arrow_and_polars_tables_read_as_a_dataframe_does(assert_clean, convert):
    assert_clean(load_folds(make_config().data, convert(TABLE.astype({"kind": "category"})))[0])


@pytest.mark.parametrize("saved", [False, True])
def test_durations_periods_and_bytes_are_what_they_stand_for(tmp_path, saved):
    def prepare(table):
        table.to_parquet(tmp_path / "t.parquet")
        return load(tmp_path / "t.parquet") if saved else load_folds(make_config().data, table)[0]

    weeks = TABLE["day"].dt.to_period("W")
    plain = TABLE.assign(
        day=weeks.dt.start_time, y=(TABLE["y"] * 100).round(), a=TABLE["a"].round()
    )
    typed = plain.assign(
        day=weeks,
        y=pd.to_timedelta(plain["y"], "s"),
        a=pd.to_timedelta(plain["a"], "s"),
        kind=plain["kind"].str.encode("utf-8"),
        blob=b"\xff",
    )
    assert prepare(typed).fingerprint == prepare(plain.assign(a=plain["a"] + 0)).fingerprint
    assert "(neither numbers, dates nor text): 'blob'" in prepare(typed).notes[0]


@pytest.mark.page
def test_the_page_holds_no_row_and_no_folder(project):
    project.table = project.table.with_suffix(".csv")
    table = make_table().assign(patient=lambda table: "record-" + table.index.astype(str))
    text = table.to_csv(index=False) + "Total,,1,2,,3,record-all\n"
    project.table.write_text(text)
    assert "totals (1)" in project.search({"data.drop": "patient"})
    page = (project.workdir / "report.html").read_text()
    assert "totals (1)" in page and "table.csv" in page
    assert "record-" not in page and str(project.table.parent) not in page


def test_a_workbooks_real_numbers_and_dates_ignore_the_settings_for_text(tmp_path, assert_clean):
    mixed = TABLE.astype({"day": object, "price": object})
    mixed.loc[:9, "day"] = TABLE["day"][:10].dt.strftime("%d/%m/%Y")
    mixed.loc[:9, "price"] = TABLE["price"][:10].map(german)
    mixed.to_excel(tmp_path / "t.xlsx", index=False)
    assert_clean(load(tmp_path / "t.xlsx", decimal="comma", date_format="%d/%m/%Y"))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("{} g", "{} kg", "another scale"),
        ("${}", "¥{}", "another scale"),
        ("{}%", "{}", "data.unit"),
    ],
)
@pytest.mark.parametrize("column", ["y", "price"])
def test_files_on_different_scales_are_refused(tmp_path, column, first, second, message):
    for name, spelling in (("1.csv", first), ("2.csv", second)):
        (tmp_path / name).write_text(respelt(column, spelling.format))
    with pytest.raises(UserError, match=rf"'{column}'.*{message}"):
        load(tmp_path)


def test_parquet_as_programs_write_it(tmp_path, assert_clean):
    ids = pd.array(10**18 + pd.factorize(TABLE["site"].str.lower(), sort=True)[0], "Int64")
    odd = pd.concat([TABLE.assign(site=ids), TABLE[:1].assign(site=pd.array([None], "Int64"))])
    odd.assign(blob=b"\xff", tags=[[1]] * len(odd)).to_parquet(tmp_path / "t.parquet")
    assert_clean(load(tmp_path / "t.parquet"))
    TABLE.to_parquet(tmp_path / "parts", partition_cols=["site"])
    assert "Zürich" in [line[0] for line in load(tmp_path / "parts").overview["map"]["lines"]]


@pytest.mark.parametrize(
    "setting", [{"date_format": "%d/%d"}, {"date_format": "%Q"}, {"path": "~nobody-here/t.csv"}]
)
def test_a_bad_setting_is_named(tmp_path, setting):
    (tmp_path / "t.csv").write_text(CLEAN)
    with pytest.raises(UserError, match=next(iter(setting))):
        load(**{"path": tmp_path / "t.csv"} | setting)
