"""The leading score is the one that fresh rows give, and intervals cover those."""

import numpy as np
import pandas as pd
import pytest
from support import rmse

from mercer import fit_table
from mercer._tables.evaluate.wild import wild

pytestmark = pytest.mark.filterwarnings("ignore:The model is no better", "ignore:Column .* alone")
KNN = {"model": "knn", "params": {"n_neighbors": 1}}


def answers(count, seed, width=10):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(1, 6, (count, width))).add_prefix("q")
    return X.assign(y=np.where(X.q0 + X.q1 + random.normal(0, 2, count) > 6, "yes", "no"))


@pytest.mark.parametrize("width", [4, 10])
def test_copies_stay_in_one_fold(width):
    frame = answers(150, 0, width)
    model = fit_table(pd.concat([frame, frame]).assign(id=range(300)), "y", **KNN)
    fresh, score = answers(2000, 1, width), model.summary_["score"]
    assert abs(score["value"] - model.score(fresh, fresh.y)) < 3 * score["error"] < 0.16
    assert "copies together" in score["method"]


def test_rows_that_repeat_by_chance_are_scored_one_by_one():
    assert "copies" not in fit_table(answers(900, 0, 3), "y", **KNN).summary_["score"]["method"]


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("subject", int, {}),
        ("who", "w{}x".format, {}),
        ("code", int, {}),
        ("who", str, {"drop": "who"}),
    ],
)
def test_new_subjects_lead(name, write, options):
    random, who = np.random.default_rng(0), np.arange(40).repeat(8)
    X = pd.DataFrame(random.normal(size=(40, 3))[who] + random.normal(0, 0.01, (320, 3)))
    frame = X.assign(y=random.integers(2, size=40)[who], **{name: [*map(write, who)]})
    with pytest.warns(UserWarning, match=f"`group='{name}'`"):
        summary = fit_table(frame, "y", **KNN, **options).summary_
    assert summary["score"]["value"] < 0.7 and summary["score"]["for"] == f"a new '{name}'"
    assert summary["other_scores"][0]["value"] > 0.97
    assert not any("drop" in warning for warning in summary["warnings"])


def test_a_later_time_leads_only_where_it_is_harder():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"date": pd.date_range("2020-01-01", periods=400), "x": random.normal(size=400)}
    )
    with pytest.warns(UserWarning, match="`time='date'`"):
        summary = fit_table(frame.assign(y=frame.x.cumsum()).drop(columns="x"), "y", **KNN).summary_
    assert summary["score"]["value"] > 3 * summary["other_scores"][0]["value"]
    steady = frame.assign(y=frame.x + random.normal(size=400))
    summary = fit_table(steady, "y", model="ridge", kernel="linear", tune_rows=0).summary_
    assert [score["for"] for score in summary["other_scores"]] == ["a later 'date'"]


def test_an_ordinary_category_is_no_subject():
    frame = answers(300, 0, 2).assign(town=lambda f: "t" + (f.q0 * 5 + f.q1 % 2).astype(str))
    frame = frame.assign(town=frame.town.where(frame.index % 3 > 0, "capital"))
    assert not fit_table(frame, "y", **KNN).summary_["other_scores"]


def test_a_group_with_a_time_holds_out_new_groups_later():
    who, day = np.tile(np.arange(30), 20), np.arange(20).repeat(30)
    noise = np.random.default_rng(0).normal(size=50)
    frame = pd.DataFrame({"who": who, "a": who, "day": day, "y": noise[who]})
    for y in noise[who], noise[30 + day]:  # Either alone would let the model look one of these up.
        score = fit_table(frame.assign(y=y), "y", group="who", time="day", **KNN).summary_["score"]
        assert score["rows"] == 120 and score["value"] > 0.5


def line(count, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 10, count)
    return pd.DataFrame({"x": x, "y": 3 * x + 1 + random.normal(size=count)})


@pytest.mark.parametrize(
    "values", [[99999], [99999, 99999], [-999] * 3, [-999] * 40, [123456.7, -5e4]]
)
def test_wild_targets_are_left_out_and_named(values):
    frame, fresh = line(300), line(500, 1)
    frame.loc[7 : 6 + len(values), "y"] = values
    with pytest.warns(UserWarning, match="far from all the others: row 7 has"):
        model = fit_table(frame, "y", model="ridge", tune_rows=0)
    assert rmse(model.predict(fresh), fresh.y) < 1.4 and model.summary_["score"]["value"] < 1.4
    assert model.summary_["rows"] == 300 - len(values)


def test_long_tails_rare_events_and_explained_values_are_not_wild():
    random = np.random.default_rng(0)
    for _ in range(100):
        tails = random.lognormal(0, 2, 300), random.pareto(1.5, 300), random.standard_t(2, 300)
        claims = (random.random(300) < 0.02) * random.lognormal(8, 1, 300)
        assert not any(wild(y).any() for y in (*tails, claims, random.integers(0, 100, 300) * 1.0))
    frame = line(100)
    frame.loc[0] = 1e4, 3e4
    assert wild(frame.y.to_numpy())[0] and not wild(frame.y.to_numpy(), frame[["x"]]).any()


def test_a_line_goes_on_and_its_interval_widens():
    frame = line(120).assign(y=lambda f: 3 * f.x + 1)
    model, new = fit_table(frame[:80], "y", test=frame[80:]), pd.DataFrame({"x": [12, 15, 19.5]})
    np.testing.assert_allclose(model.predict(new), [37, 46, 59.5], rtol=1e-4)
    low, high = model.predict_interval(new, 0.9)
    assert (
        (np.diff(high - low) > 0).all()
        and (low <= 3 * new.x + 1).all()
        and (3 * new.x + 1 <= high).all()
    )


@pytest.mark.parametrize("model", ["auto", "svm"])
@pytest.mark.parametrize("curve", [np.sin, np.square, np.sqrt])
def test_intervals_cover_beyond_the_data_and_in_its_gaps(curve, model):
    random = np.random.default_rng(0)
    x = np.append(random.uniform(0, 4, 150), random.uniform(7, 10, 150))
    frame = pd.DataFrame({"x": x, "y": curve(x) + random.normal(0, 0.05, 300)})
    fitted = fit_table(frame[::2], "y", test=frame[1::2], model=model)
    for ends in (4, 7), (10, 12):
        new = pd.DataFrame({"x": np.linspace(*ends, 40)})
        truth = curve(new.x) + random.normal(0, 0.05, 40)
        assert truth.between(*fitted.predict_interval(new, 0.9)).mean() >= 0.75


def test_the_difference_of_two_close_columns():
    random = np.random.default_rng(0)
    start = random.uniform(0, 1000, 600)
    frame = pd.DataFrame({"start": start, "end": start + random.normal(1, 0.2, 600)})
    frame["y"] = 10 * (frame.end - start) + random.normal(0, 0.2, 600)
    assert fit_table(frame[:300], "y", test=frame[300:]).summary_["score"]["value"] < 0.23
    frame["y"] = frame.y > 10
    assert fit_table(frame[:300], "y", test=frame[300:]).summary_["score"]["value"] > 0.9


def test_office_hours_follow_the_local_clock():
    random = np.random.default_rng(0)
    local = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 24 * 90, 600), "h")
    offsets = random.choice(["-08:00", "+00:00", "+05:30", "+09:00"], 600)
    y = 10 * ((local.hour >= 9) & (local.hour < 17)) + random.normal(0, 0.3, 600)
    frame = pd.DataFrame({"when": local.strftime("%Y-%m-%dT%H:%M") + offsets, "y": y})
    assert fit_table(frame[:400], "y", test=frame[400:]).summary_["score"]["value"] < 0.4


def measured(count, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(count, 3)), columns=[*"abc"])
    return X.assign(y=X.a + random.normal(size=count))


@pytest.mark.parametrize("make", [measured, answers])
def test_exports_of_the_same_rows_stay_in_one_fold(make):
    frame = pd.concat([make(120, 0).assign(export=day) for day in ("mon", "tue", "wed")])
    model, fresh = fit_table(frame, "y", **KNN), make(1500, 1).assign(export="wed")
    score, said = model.summary_["score"], model.predict(fresh)
    truth = np.mean(said == fresh.y) if make is answers else rmse(said, fresh.y)
    assert abs(score["value"] - truth) < 3 * score["error"] and "copies" in score["method"]


def test_rounded_copies_stay_in_one_fold_and_other_rows_do_not():
    frame = measured(120, 0)
    both = pd.concat([frame, frame.round(dict.fromkeys("abc", 2))])
    assert fit_table(both, "y", **KNN).summary_["score"]["value"] > 1.2
    for plain in measured(900, 0), measured(900, 0).assign(y=lambda f: f.a + f.b > 0):
        assert "copies" not in fit_table(plain, "y", **KNN).summary_["score"]["method"]


def test_subjects_of_uneven_sizes_need_no_telling_name():
    random = np.random.default_rng(0)
    who = np.arange(60).repeat(random.geometric(0.2, 60))
    frame = measured(60, 0).iloc[who].assign(athlete=[f"P{n}" for n in who])
    frame["y"] += random.normal(0, 0.2, len(who))
    with pytest.warns(UserWarning, match="`group='athlete'`"):
        assert fit_table(frame, "y", **KNN).summary_["score"]["value"] > 1


def test_daily_shocks_do_not_widen_next_months_intervals_without_end():
    random = np.random.default_rng(0)
    day, x = np.sort(random.integers(0, 59, 900)), random.normal(size=900)
    y = 3 * x + random.normal(0, 0.6, 59)[day] + random.normal(size=900)
    frame = pd.DataFrame({"when": pd.to_datetime(19_723 + day, unit="D"), "x": x, "y": y})
    low, high = fit_table(frame[day < 31], "y", time="when").predict_interval(frame[day >= 31], 0.9)
    needed = 2 * 1.645 * np.hypot(0.6, 1)
    assert frame.y[day >= 31].between(low, high).mean() > 0.85
    assert np.median(high - low) < 1.8 * needed


def test_a_metric_that_is_asked_for_keeps_rare_large_targets():
    frame = line(300)
    frame.loc[:2, "y"] = 5e3, 9e3, 2e4
    assert fit_table(frame, "y", metric="rmse", **KNN).summary_["rows"] == 300
