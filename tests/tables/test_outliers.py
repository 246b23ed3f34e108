import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from support import command, shop


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ranked(frame, *options):
    frame.to_csv("table.csv", index=False)
    printed = command("outliers", "table.csv", "-o", "out.csv", *options).out
    return pd.read_csv("out.csv", keep_default_na=False), printed


@pytest.mark.parametrize(
    ("column", "cell"), [("weight", 950), ("unit price", -99), ("weight", 1e300), ("colour", "rde")]
)
def test_a_wrong_cell_is_first_and_is_named(column, cell):
    frame = shop(200).assign(id=range(200))
    frame.loc[17, column] = cell
    found, printed = ranked(frame)
    assert found.iloc[0][["row", "odd_columns", "id"]].tolist() == [17, column, 17]
    assert sorted(found["row"]) == [*range(200)]
    assert found["outlier_factor"].is_monotonic_decreasing
    assert "17 (17)" in printed


def test_a_row_that_is_odd_only_in_combination_beside_a_wild_one():
    x = np.random.default_rng(0).uniform(0, 10, 300)
    frame = pd.DataFrame({"height": x, "span": x + np.sin(99 * x) / 5})
    frame.iloc[5], frame.iloc[6] = (2, 8), (1e9, 3)
    found = ranked(frame)[0].set_index("row")
    assert found.index[:2].tolist() == [6, 5]
    assert sorted(found.loc[5, "odd_columns"].split(" | ")) == ["height", "span"]
    nearest = frame.loc[[*map(int, found.loc[5, "nearest_ordinary_rows"].split(" | "))]]
    assert np.abs(nearest - 5).max(axis=None) < 1


def test_order_units_and_blanks_change_nothing_much():
    frame = shop(200)
    expected = ranked(frame)[0].sort_values("row")["outlier_factor"].to_numpy()
    dressed = frame[::-1].assign(weight=lambda f: [f"{1000 * kg:.0f} g" for kg in f["weight"]])
    found = ranked(dressed)[0].sort_values("row")["outlier_factor"]
    np.testing.assert_allclose(found[::-1], expected, rtol=1e-4)
    frame.loc[frame["weight"].idxmax(), "weight"] = frame.loc[3, "colour"] = None
    assert ranked(frame)[0]["outlier_factor"].max() < 1.1 * expected.max()


@pytest.mark.parametrize("others", [[], ["weight"]])
def test_an_odd_text(others):
    notes = [f"the parcel number {i} was left at the door" for i in range(100, 200)]
    notes[40] = "=HYPERLINK(1) \x1b[2J click now to win big money"
    found, printed = ranked(shop(100)[others].assign(note=notes), "--delimiter", ",")
    assert found.iloc[0][["row", "odd_columns", "note"]].tolist() == [40, "note", "'" + notes[40]]
    assert "\x1b" not in printed


def test_a_file_in_libsvms_format():
    X = np.random.default_rng(0).uniform(size=(100, 3))
    X[8, 2] = 30
    X[:, 1] = X[:, 0] = X[:, 0] / 100 + (np.arange(100) % 2)
    dump_svmlight_file(X, np.ones(100), "rows.libsvm", zero_based=False)
    command("outliers", "rows.libsvm", "-o", "out.csv")
    assert pd.read_csv("out.csv").iloc[0, [0, 2]].astype(str).tolist() == ["8", "3"]


def test_refusals():
    shop(9).to_csv("few.csv", index=False)
    assert "9 rows, but 10 are needed" in command("outliers", "few.csv", fails=True).err
    assert "overwritten" in command("outliers", "few.csv", "-o", "few.csv", fails=True).err


def test_a_tight_knot_makes_no_outliers_of_the_rows_about_it():
    X = np.random.default_rng(0).uniform(size=(300, 2))
    X[:40], X[-1] = 0.5 + X[:40] / 1000, (1.5, 1.5)
    found = ranked(pd.DataFrame(X, columns=["a", "b"]))[0]
    assert found.loc[found["outlier_factor"] > 1.6, "row"].tolist() == [299]


def test_a_survey():
    frame = pd.DataFrame({"sex": ["M", "F"] * 300, "rating": [1, 2, 3, 4, 5] * 120})
    frame.loc[4, "rating"], frame.loc[9, "sex"] = 99, "Q"
    found = ranked(frame)[0].query("outlier_factor > 1.5")
    assert found[["row", "odd_columns"]].to_numpy().tolist() == [[4, "rating"], [9, "sex"]]


def test_a_slip_among_amounts_of_very_different_sizes():
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 4, 400)
    price = np.array([4.5, 12, 60, 1100])[kind] * rng.uniform(0.95, 1.05, 400)
    price[row := kind.argmin()] *= 10
    frame = pd.DataFrame({"kind": np.array([*"abcd"])[kind], "price": price})
    assert ranked(frame.assign(noise=rng.uniform(size=400)))[0].iloc[0]["row"] == row


def test_a_common_placeholder_is_pointed_out():
    frame = shop(200)
    frame.loc[:30, "weight"] = -999
    frame.to_csv("table.csv", index=False)
    assert "-999 in 31 rows" in command("outliers", "table.csv").err
    assert "-999" not in command("outliers", "table.csv", "--missing=-999").err
