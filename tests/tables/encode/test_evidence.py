"""What the target saves from being dropped or merged, and what it must not."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mercer._tables.encode import kinds, target
from mercer._tables.encode.evidence import Targets
from mercer._tables.options import Options
from mercer._tables.read.cells import category

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=600)


def decided(name, cells, y):
    frame = pd.DataFrame({name: cells, "other": NOISE[: len(y)]})
    return kinds.decide(frame, Options(), Targets(np.asarray(y, float), False))[0]


def test_it_is_the_analysis_of_variance_of_the_ranks():
    keys = np.arange(600) % 7
    y = np.exp(NOISE + 0.1 * (keys == 3))
    expected = stats.f_oneway(*(stats.rankdata(y)[keys == key] for key in range(7))).pvalue
    assert Targets(y, False).by_category(keys).chance == pytest.approx(expected)
    expected = stats.f_oneway(*(1.0 * (y > 1)[keys == key] for key in range(7))).pvalue
    assert Targets(1.0 * (y > 1), True).by_category(keys).chance == pytest.approx(expected)


@pytest.mark.parametrize(
    "values",
    [["AA", "Aa", "aa"], ["mW", "MW", "kW"], ["NA", "EU", ""], ["+", "-", "."], ["-", "."]],
)
def test_spellings_that_the_target_tells_apart(values):
    codes = np.arange(600) % len(values)
    column = decided("x", np.array(values)[codes], codes + NOISE)
    assert column.kind == "categorical"
    assert len({category(value, (), column.apart) for value in values}) == len(values)


def test_spellings_that_it_does_not_are_merged():
    codes = np.arange(600) % 4
    assert not decided(
        "x", np.array(["Oslo", "oslo", "Rome", "ROME "])[codes], codes // 2 + NOISE
    ).apart


def test_what_predicts_is_kept():
    shops = np.append(np.arange(520), np.arange(80))
    names = [f"s{n}" for n in shops]
    assert decided("shop", names, NOISE[shops]).kind == "categorical"
    assert decided("shop", names, NOISE).kind == "dropped"
    assert decided("age", np.arange(600), np.arange(600) / 300 + NOISE).kind == "numeric"
    assert decided("age", np.arange(600), NOISE).kind == "dropped"
    makes = np.array(["Audi", "Fiat", "Kia"])[np.arange(600) % 3]
    cars = [f"{make} v{n}" for n, make in enumerate(makes)]
    assert decided("car", cars, (makes == "Audi") + NOISE / 2).kind == "text"


@pytest.mark.parametrize(
    ("name", "write"), [("id", int), ("Unnamed: 0", int), ("sample", "P{:03}".format)]
)
def test_row_numbers_of_a_sorted_file_are_not(name, write):
    assert decided(name, [*map(write, range(600))], np.sort(NOISE)).kind == "dropped"


def test_a_categorical_target_has_classes():
    labels = pd.Series(pd.Categorical(np.arange(600) % 25), name="y")
    assert target.decide(labels, Options()).labels.tolist() == list(range(25))
