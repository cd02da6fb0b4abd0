import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import assert_same_run, make_config, make_table, plan_for, train
from wildtab_jax.config import load_config
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.load import load_folds
from wildtab_jax.data.splitting.domains import MIN_DOMAIN_ROWS, pool

TABLE = make_table()


def prepare(table=TABLE, **fields):
    config = make_config({f"data.{name}": value for name, value in fields.items()})
    return load_folds(config.data, table)[0]


def parts(table=TABLE, **fields):
    return {name: table.iloc[split.rows] for name, split in prepare(table, **fields).splits.items()}


def assert_later_and_elsewhere(part):
    early = pd.concat([part["train"], part["valid_in"], part["test_in"]])
    assert early["day"].max() < part["valid_out"]["day"].min()
    assert part["valid_out"]["day"].max() < part["test_out"]["day"].min()
    assert set(early["site"]).isdisjoint(pd.concat([part["valid_out"], part["test_out"]])["site"])
    assert pd.concat(part).index.get_level_values(1).is_unique


@given(sites=st.integers(3, 1000), skew=st.floats(0, 1.5), seed=st.integers(0, 99))
def test_any_sources_split_without_overlap_and_with_no_tiny_domain(sites, skew, seed):
    shares = np.arange(1, sites + 1) ** -skew
    table = TABLE.assign(
        site=np.random.default_rng(seed).choice(sites, len(TABLE), p=shares / shares.sum())
    )
    dataset = prepare(table, split_seed=seed)
    part = {name: table.iloc[split.rows] for name, split in dataset.splits.items()}
    assert_later_and_elsewhere(part)
    assert set(part["valid_out"]["site"]).isdisjoint(part["test_out"]["site"])
    assert len(dataset.splits["train"].domains.categories) >= 2
    for split in dataset.splits.values():
        assert split.domains.value_counts().min() >= min(MIN_DOMAIN_ROWS, len(split.rows))
        assert (np.diff(split.domains.codes) >= 0).all()


def test_the_bundled_table_splits_about_60_20_20_both_ways():
    dataset = load_folds(load_config("configs/flights.py", {})[1].data)[0]
    shares = [len(split.rows) / 100_000 for split in dataset.splits.values()]
    np.testing.assert_allclose(shares, [0.288, 0.036, 0.04, 0.036, 0.04], rtol=0.2)
    assert {each.column for each in dataset.columns}.isdisjoint(["air_time", "dest"])


@pytest.mark.parametrize("sites", [3, 5, 40])
def test_300_rows_are_enough(sites):
    plan = plan_for({"objectives": "erm,coral"}, make_table(rows=300, sites=sites))
    assert list(plan.draws) == ["erm", "coral"]


def test_the_seed_chooses_the_held_out_sources():
    assert len({frozenset(parts(split_seed=seed)["test_out"]["site"]) for seed in range(5)}) > 2


def test_small_sources_are_pooled_smallest_first():
    pooled = pool(pd.Categorical(np.repeat(list("abcde"), [100, 1, 20, 15, 3])))
    assert pooled.value_counts().to_dict() == {"a": 100, "c + d + e + 1 more": 39}


def test_time_alone_gives_blocks_of_time():
    dataset = prepare(source="")
    assert sum(len(split.rows) for split in dataset.splits.values()) == len(TABLE)
    training = dataset.splits["train"]
    spans = TABLE["day"].iloc[training.rows].groupby(training.domains).agg(["min", "max"])
    assert len(spans) == 4
    assert (spans["min"].iloc[1:].to_numpy() > spans["max"].iloc[:-1].to_numpy()).all()


def test_source_alone_uses_every_row_and_keeps_dates_out_of_the_inputs():
    dataset = prepare(time="")
    assert sum(len(split.rows) for split in dataset.splits.values()) == len(TABLE)
    assert "Not used as inputs (dates): 'day'." in dataset.notes


def test_row_order_can_be_time():
    part = parts(time="", source="", time_from_row_order=True)
    assert list(np.sort(part["test_out"].index)) == list(range(2400, 3000))


def test_two_sources_share_the_held_out_one():
    table = make_table(sites=2)
    assert_later_and_elsewhere(parts(table))
    notes = " ".join(prepare(table).notes)
    assert "share sources" in notes
    assert "blocks of time" in notes


def test_objectives_that_lack_domains_are_named_before_training():
    table = make_table(sites=3)
    plan = plan_for({"data.time": "", "objectives": "erm,coral,vrex"}, table)
    assert list(plan.draws) == ["erm"]
    assert "Not trained: coral, vrex" in " ".join(plan.notes)
    with pytest.raises(UserError, match=r"coral.* only 1"):
        plan_for({"data.time": "", "objectives": "coral"}, table)


def test_a_binned_source_stays_an_input():
    dataset = prepare(
        source="a", source_bins="-1,0,0.5,1", valid_sources="0.5 to 1", test_sources=7, drop="site"
    )
    assert dataset.splits["train"].sources == ["below -1", "-1 to 0", "0 to 0.5"]
    assert TABLE["a"].iloc[dataset.splits["test_out"].rows].min() >= 1
    assert [each.width for each in dataset.columns if each.column == "a"] == [1]


def test_sources_and_dates_set_by_hand():
    part = parts(
        valid_sources="Site 1, site 2",
        test_sources="site 3",
        valid_from="2020-06-01",
        test_from="15 Sep 2020",
    )
    expected = TABLE.query("site == 'site 3' and day >= '2020-09-15'")
    assert sorted(part["test_out"].index) == list(expected.index)
    expected = TABLE.query("site in ['site 1', 'site 2'] and '2020-06-01' <= day < '2020-09-15'")
    assert sorted(part["valid_out"].index) == list(expected.index)
    assert part["train"]["site"].nunique() == 7


@pytest.mark.parametrize(
    "fields",
    [
        {"valid_sources": "site 1"},
        {"test_sources": "site 1"},
        {"valid_from": "2020-05-01"},
        {"test_from": 2021},
    ],
)
def test_what_is_not_set_by_hand_is_filled_in(fields):
    assert_later_and_elsewhere(parts(**fields))
    assert prepare(**fields).fingerprint != prepare().fingerprint


def test_a_ready_split_column_is_followed():
    table = TABLE.assign(part=np.resize(["Train", "train", "train", "val", "TEST", ""], len(TABLE)))
    found = {
        name: set(rows["part"].str.lower())
        for name, rows in parts(table, split_column="part").items()
    }
    assert found == {"valid_out": {"val"}, "test_out": {"test"}} | {
        name: {"train"} for name in ("train", "valid_in", "test_in")
    }
    assert "part" not in [each.column for each in prepare(table, split_column="part").columns]


def test_a_training_fraction_thins_only_the_training_rows():
    whole, half, tenth = (parts(train_fraction=fraction) for fraction in (1, 0.5, 0.1))
    assert len(half["train"]) == round(len(whole["train"]) / 2)
    assert set(tenth["train"].index) < set(half["train"].index) < set(whole["train"].index)
    assert all(set(half[name].index) == set(whole[name].index) for name in list(whole)[1:])


def test_rows_without_a_target_source_or_time_are_dropped_and_counted():
    table = TABLE.copy()
    table.loc[:4, "y"], table.loc[10:12, "site"], table.loc[20:21, "day"] = np.nan, " ", pd.NaT
    table.loc[100::100, "y"] = -9999
    dataset = prepare(table)
    for expected in (
        "5 rows with no target",
        "3 rows with no source",
        "2 rows with no time",
        "code for missing",
    ):
        assert expected in " ".join(dataset.notes)
    assert all(split.targets.min() > 0 for split in dataset.splits.values())


@pytest.mark.parametrize(
    ("table", "fields", "message"),
    [
        (TABLE[:60], {}, "cannot be divided"),
        (TABLE[:30], {"source": ""}, "split would have"),
        (TABLE.assign(site="only"), {}, "split by time alone"),
        (TABLE.assign(day=TABLE["day"].dt.year), {}, "2 distinct values"),
        (TABLE.assign(y=1), {}, "same in every training row"),
        (TABLE.assign(y=np.resize([0.3] * 70 + [0.1 + 0.2], 3000)), {}, "same in every training"),
        (TABLE, {"source": "a"}, "source_bins"),
        (TABLE, {"source_bins": 3}, "must hold numbers"),
        (TABLE, {"source": "", "time": ""}, "Nothing defines a shift"),
        (TABLE, {"source": "y"}, "must differ"),
        (TABLE, {"drop": "a,b,kind", "calendar": False}, "No column is left"),
        (TABLE, {"drop": "knid"}, "Did you mean 'kind'"),
        (TABLE, {"test_sources": "site 77"}, "'site 77'"),
        (TABLE, {"test_from": "2031-01-01"}, "table runs from 2020-01-01"),
        (TABLE, {"test_from": "soon"}, "test_from must be a date"),
        (
            TABLE,
            {"valid_from": "2020-09-01", "test_from": "2020-06-01"},
            "valid_out would be empty",
        ),
        (TABLE, {"time": "", "test_from": "2020-06-01"}, "test_from needs data.time"),
        (TABLE, {"time": "", "valid_sources": "site 1", "test_sources": "site 1"}, "in both"),
        (TABLE, {"time_from_row_order": True}, "cannot both be set"),
        (TABLE, {"split_column": "kind"}, "Unknown split"),
        (
            TABLE.assign(kind=np.resize(["train", "test"], 3000)),
            {"split_column": "kind"},
            "no valid_out rows",
        ),
        (
            TABLE.assign(site=TABLE["site"].mask(TABLE["site"].duplicated())),
            {},
            "Dropped 2,990 rows",
        ),
        (TABLE, {"task": "classification"}, "regression target"),
    ],
)
def test_a_split_that_cannot_work_says_why(table, fields, message):
    with pytest.raises(UserError, match=message):
        prepare(table, **fields)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    fields=st.sampled_from([{}, {"data.time": ""}, {"data.source": "", "data.drop": "site"}]),
    junk=st.sampled_from([1e9, -9999.0, np.nan, "n.d."]),
)
def test_changing_held_out_rows_changes_no_trained_weight(seed, fields, junk):
    # With one evaluation, validation has no choice of checkpoint to make.
    fields = fields | {"data.split_seed": seed, "train.evaluations": 1, "search.seeds": 1}
    plan = plan_for(fields)
    random, changed = np.random.default_rng(seed), TABLE.astype({"a": str})
    held_out = TABLE.index.difference(plan.dataset.splits["train"].rows)
    changed.loc[held_out, "y"] = random.normal(50, 9, len(held_out))
    changed.loc[held_out, "b"] = random.normal(1, 3, len(held_out))
    changed.loc[held_out, "kind"] = random.choice(["red", "new", None], len(held_out))
    changed.loc[held_out[::3], "a"] = str(junk)
    other = plan_for(fields, changed)
    assert other.dataset.fingerprint != plan.dataset.fingerprint
    for before, after in zip(plan.dataset.columns, other.dataset.columns, strict=True):
        # A code that only held-out rows have is known for one, which changes no training row.
        assert vars(before) | {"reading": None} == vars(after) | {"reading": None}
    for before, after in zip(train(plan).values(), train(other).values(), strict=True):
        assert before.weights
        np.testing.assert_equal(after.weights, before.weights)


def twin_splits(dataset, table):
    """For each distinct row, how many splits hold it."""
    rows = pd.concat(
        table.iloc[each.rows].assign(split=name) for name, each in dataset.splits.items()
    )
    return rows.groupby(list(TABLE))["split"].nunique()


@pytest.mark.parametrize("fields", [{}, {"time": ""}, {"source": ""}, {"train_fraction": 0.5}])
def test_a_table_saved_twice_has_no_twins_across_splits(fields):
    table = pd.concat([TABLE, TABLE], ignore_index=True).rename_axis("order_id").reset_index()
    dataset = prepare(table, **fields)
    assert twin_splits(dataset, table).max() == 1
    assert "rows repeat another" in " ".join(dataset.notes)
    assert 0.08 < len(dataset.splits["test_in"].rows) / len(dataset.splits["train"].rows) < 0.3
    assert twin_splits(prepare(table, duplicates="apart", **fields), table).max() > 1


def test_a_copy_in_another_spelling_or_precision_is_a_twin():
    copy = TABLE.astype(dict.fromkeys("aby", np.float32)).assign(kind=TABLE["kind"].str.upper())
    both, same = (prepare(pd.concat([TABLE, each], ignore_index=True)) for each in (copy, TABLE))
    np.testing.assert_array_equal(both.splits["test_in"].rows, same.splits["test_in"].rows)


@pytest.mark.parametrize(
    ("days", "code"),
    [
        (TABLE["day"], pd.Timestamp("1900-01-01")),
        (TABLE["day"].astype(str), "9999-12-31"),
        (TABLE["day"].dt.day_of_year, -999),
    ],
)
def test_a_placeholder_in_the_time_needs_the_users_word(days, code):
    table = TABLE.assign(day=days.mask(TABLE.index < 7, code))
    with pytest.raises(UserError, match=f"data.missing.day={str(code)[:10]} "):
        prepare(table)
    assert "7 rows with no time" in prepare(table, missing=str(code)[:10]).notes[0]


def test_a_copy_of_a_training_row_in_a_later_period_is_left_out():
    table = pd.concat([TABLE, TABLE[:100]], ignore_index=True)
    dataset = prepare(table, time="", source="", time_from_row_order=True)
    assert twin_splits(dataset, table).max() == 1
    assert "by leaving out 100" in " ".join(dataset.notes)


def test_rows_that_agree_by_chance_are_split_as_any_others():
    coarse = TABLE[["site", "kind"]].assign(y=(TABLE["a"] > 0) * 1)
    dataset = prepare(coarse, time="")
    assert dataset.fingerprint == prepare(coarse, time="", duplicates="apart").fingerprint
    assert "chance" in " ".join(dataset.notes)


def test_later_rows_do_not_move_the_bins():
    changed = TABLE.assign(a=TABLE["a"].where(TABLE["day"] < "2020-10-01", 1.1 * TABLE["a"]))
    fields = {"source": "a", "source_bins": 5}
    np.testing.assert_array_equal(
        prepare(changed, **fields).splits["train"].inputs, prepare(**fields).splits["train"].inputs
    )


def test_test_rows_choose_nothing():
    plan = plan_for()
    rows = np.concatenate([plan.dataset.splits[name].rows for name in ("test_in", "test_out")])
    changed = TABLE.copy()
    changed.loc[rows, ["a", "y"]] *= -3
    for before, after in zip(
        train(plan).values(), train(plan_for(table=changed)).values(), strict=True
    ):
        after.record.metrics.update(
            {name: before.record.metrics[name] for name in ("test_in", "test_out")}
        )
        after.record.cells.update(before.record.cells)
        assert_same_run(after, before)
