"""The default model, on tables whose right answers are known."""

import numpy as np
import pandas as pd
import polars
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from support import read_csv, rmse, shop

import mercer
from mercer import TableClassifier, TableRegressor, fit_table
from mercer._estimators.blend.estimators import BlendRegressor
from mercer._solvers.linear import patches

pytestmark = pytest.mark.filterwarnings("ignore:Column .* alone", "ignore:The model is no better")


def fitted(frame, count, **options):
    """The model of the first rows, scored on the rest; and those."""
    return fit_table(frame[:count], "y", test=frame[count:], **options), frame[count:]


def numbers(count, width, seed=0):
    random = np.random.default_rng(seed)
    return random, pd.DataFrame(random.normal(size=(count, width))).add_prefix("x")


@pytest.mark.slow
@pytest.mark.parametrize("most_exact", [1000, 0], ids=["exact", "by patches"])
def test_steps_and_slanted_ridges_among_idle_columns(most_exact, monkeypatch):
    for name, value in {"MOST_EXACT": most_exact, "_PATCH": 200, "_LANDMARKS": 150}.items():
        monkeypatch.setattr(patches, name, value)
    random, X = numbers(1100, 10)
    truth = 2 * (X.x0 > 0.5) + np.sin(X.x1 + X.x2 - X.x3)
    frame = X.assign(x0=np.exp(3 * X.x0), y=truth + random.normal(0, 0.1, 1100))
    model, new = fitted(frame, 600)
    boosted = HistGradientBoostingRegressor().fit(frame.iloc[:600, :-1], frame.y[:600])
    assert rmse(model.predict(new), new.y) < 0.7 * rmse(boosted.predict(new.iloc[:, :-1]), new.y)
    assert set(model.importances_.index[:4]) == {"x0", "x1", "x2", "x3"}
    assert model.summary_["certificate"]["converged"]
    np.testing.assert_allclose(model.explain(new[:9]).score, model.predict(new[:9]))
    np.testing.assert_allclose(model.contributions(new[:2]).sum(axis=1), model.predict(new[:2]))


def test_repeated_rows_give_their_shares():
    bits = np.tile((np.arange(8)[:, None] >> np.arange(3)) & 1, (50, 1))
    frame = pd.DataFrame(bits).assign(y=bits[:, 0] ^ (np.arange(400) < 80))
    chances = fit_table(frame, "y", test=frame).predict_proba(frame[:8])[:, 1]
    np.testing.assert_allclose(chances, np.where(bits[:8, 0], 0.8, 0.2), atol=0.03)


@pytest.mark.slow
def test_a_rare_class_gets_its_true_probabilities():
    random, X = numbers(3000, 4)
    truth = expit(1.5 * X.x0 - 3.7)
    model, new = fitted(X.assign(y=random.random(3000) < truth), 1000)
    chances = model.predict_proba(new)
    assert rmse(chances[:, 1], truth[1000:]) < 0.4 * truth.std()
    odds = np.log(chances[:5, 1] / chances[:5, 0])
    np.testing.assert_allclose(model.explain(new[:5]).score, odds)
    even = fitted(X.assign(y=truth > random.random(3000)), 1000, metric="balanced_accuracy")[0]
    assert even.summary_["score"]["value"] > 0.7  # The best possible is 0.76.


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_shuffled_target_teaches_nothing(task):
    random, X = numbers(700, 15)
    frame = X.assign(
        place=random.integers(90, size=700).astype(str) + "x y", y=random.permutation(700) % 2
    )
    model, new = fitted(frame, 300, task=task, categorical="place")
    said = model.predict(new) if task == "regression" else model.predict_proba(new)[:, 1]
    assert "no better than the baseline" in model.summary_["warnings"][0]
    assert rmse(said, new.y) < 0.53


def test_intervals_follow_the_noise():
    random, X = numbers(4600, 3)
    noise = np.exp(0.8 * X.x1)
    frame = X.assign(y=3 * X.x0 + noise * random.normal(size=4600))
    model, new = fitted(frame[:2300], 800)[0], frame[2300:]  # The rows between set the width.
    low, high = model.predict_interval(new, 0.9)
    covered = new.y.between(low, high).groupby(pd.qcut(noise[2300:], 5), observed=True).mean()
    # The two samples' standard errors come to 0.01.
    assert covered.between(0.82, 0.97).all() and covered.mean() == pytest.approx(0.9, abs=0.03)


def test_a_timestamp_gives_its_hour_and_weekday():
    when = pd.Series(pd.date_range("2024-01-01", periods=700, freq="h"))
    y = 10 * when.dt.hour.between(8, 17) * (when.dt.day_of_week < 5)
    frame = pd.DataFrame(
        {"when": when.dt.strftime("%d %b %Y %H:%M"), "y": y + np.arange(700) % 5 / 9}
    )
    model, new = fitted(frame, 504)
    assert rmse(model.predict(new), new.y) < 0.2 * new.y.std()


def test_missing_cells_and_rare_categories_say_something():
    random, X = numbers(1000, 2)
    gaps, shops = random.random(1000) < 0.3, random.integers(60, size=1000)
    y = 2 * gaps + random.normal(size=60)[shops] + random.normal(0, 0.1, 1000)
    frame = X.assign(x0=X.x0.mask(gaps), shop=shops, y=y)
    model, new = fitted(frame, 700, categorical="shop", max_categories=5)
    assert rmse(model.predict(new), new.y) < 0.4
    with pytest.warns(UserWarning, match="unseen in training"):
        assert abs(model.predict(new.assign(shop=99)).mean() - new.y.mean()) < 0.5


def test_text_beside_numbers_adds_to_them():
    random, X = numbers(400, 1)
    good = random.random(400) < 0.5
    notes = [
        f"visit {i} was really {['awful', 'lovely'][int(g)]} they said" for i, g in enumerate(good)
    ]
    model, new = fitted(X.assign(note=notes, y=X.x0 + 2 * good), 200)
    assert rmse(model.predict(new), new.y) < 0.4
    np.testing.assert_allclose(model.explain(new[:3]).score, model.predict(new[:3]))


def test_units_do_not_matter_and_weights_do():
    frame = shop(150).drop(columns="sold").rename(columns={"weight": "y"})
    plain = fitted(frame, 100)[0].predict(frame)
    other = frame.assign(y=frame.y * 1e6 - 3e9, **{"unit price": frame["unit price"] / 1e5 + 7})
    np.testing.assert_allclose((fitted(other, 100)[0].predict(other) + 3e9) / 1e6, plain, atol=1e-3)
    mixed = pd.concat([frame.assign(w=99), frame.assign(y=frame.y + 5, w=1)])
    weighted = fit_table(mixed, "y", weight="w", test=frame)
    assert abs(weighted.predict(frame).mean() - frame.y.mean()) < 0.2


def test_mae_aims_at_the_median():
    random, X = numbers(1500, 2)
    frame = X.assign(y=X.x0 + np.exp(1.2 * random.normal(size=1500)))
    model, new = fitted(frame, 400, metric="mae")
    assert (new.y > model.predict(new)).mean() == pytest.approx(0.5, abs=0.08)


def test_near_copies_in_a_group_do_not_make_it_overconfident():
    random, X = numbers(560, 3)
    subjects = X.assign(y=X.x0 + random.normal(size=560) > 0, who=np.arange(560))
    visits = subjects[:60].loc[np.arange(60).repeat(4)].assign(ward=lambda v: v.who // 2)
    visits[X.columns] += random.normal(0, 0.02, (240, 3))
    new = subjects[60:].assign(ward=np.arange(500) % 30)
    options = {"group": "who", "categorical": "ward", "metric": "log_loss"}
    assert fit_table(visits, "y", test=new, **options).summary_["score"]["value"] < 0.65


def test_wild_cells_and_rows_without_weight_do_no_harm():
    random, X = numbers(400, 2)
    frame = X.assign(y=X.x0 + random.normal(0, 0.3, 400), w=1.0)
    frame.loc[0, "x0"], frame.loc[1, "y"] = 1e20, 1e4
    model, new = fitted(frame.drop(columns="w"), 200, metric="mae")
    assert rmse(model.predict(new), new.y) < 0.45
    noisy = frame[2:].assign(w=np.where(np.arange(398) % 2, 1, 1e-9))
    noisy["y"] += (noisy.w < 1) * random.normal(0, 20, 398)
    low, high = fitted(noisy, 200, weight="w")[0].predict_interval(new, 0.9)
    assert 0.8 < np.median(high - low) < 1.5  # 90% of the noise lies within 0.99.


def test_a_constant_target_is_predicted():
    frame = shop(30).assign(y=0.1)
    model = fit_table(frame, "y", task="regression", test=frame)
    np.testing.assert_allclose(model.predict_interval(frame, 0.5), 0.1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"kernel": "rbf"}, "`kernel`"),
        ({"params": {"C": 2}}, "`params`"),
        ({"scale": False}, "`scale=False`"),
        ({"exact": True}, "`exact=True`"),
    ],
)
def test_a_single_machines_option_needs_its_model_named(options, reason):
    with pytest.raises(ValueError, match=f"{reason} is for a single machine.*model='svm'"):
        fit_table(shop(), "sold", **options)
    assert fit_table(shop(), "sold", model="svm", tune_rows=0, **options).summary_["model"] == "SVC"


@pytest.mark.slow
def test_bad_loans_are_ranked():
    frame = read_csv("tables/lending.csv.xz").rename(columns={"Class": "y"})
    model, new = fitted(frame, 2000, tune_rows=700)
    assert roc_auc_score(new.y == "good", model.predict_proba(new)[:, 1]) > 0.68


def test_the_estimators_take_raw_frames(tmp_path):
    X, y = shop(90).drop(columns="sold"), shop(90).sold
    quick = {"model": "knn", "tune_rows": 0}
    scores = [
        cross_val_score(TableClassifier(**quick), F, y, cv=3)
        for F in (X, polars.DataFrame(X.to_dict("list")))
    ]
    assert scores[0].mean() > 0.85 and (scores[0] == scores[1]).all()
    model = TableRegressor(**quick).fit(X.drop(columns="weight"), X.weight)
    np.testing.assert_array_equal(
        model.predict(X.iloc[:, ::-1]), fit_table(X, "weight", **quick).predict(X)
    )
    mercer.save(model, tmp_path / "m")
    assert mercer.load(tmp_path / "m").model_.summary_["target"] == "weight"


def test_classes_are_in_scikit_learns_order():
    X = shop(90).drop(columns="sold")
    y = np.where(X.colour == "red", "10", "9")
    model = TableClassifier(model="knn", tune_rows=0).fit(X, y)
    assert model.classes_.tolist() == ["10", "9"] and (model.predict(X) == y).all()
    assert (model.classes_[model.predict_proba(X).argmax(axis=1)] == y).all()
    with pytest.raises(ValueError, match="some mean missing"):
        model.fit(X, np.where(np.arange(90) < 5, "?", y))


@pytest.mark.parametrize("options", [{}, {"group": "shop", "weight": "w"}], ids=["plain", "groups"])
def test_no_answer_depends_on_the_order_of_the_rows(options):
    random, X = numbers(90, 2)
    shops = np.where(np.arange(90) % 9, random.integers(12, size=90).astype(str) + "s", None)
    frame = X.round(1).assign(shop=shops, w=random.integers(1, 4, 90), y=(X.x0**2).round())
    frame = pd.concat([frame, frame[:10]], ignore_index=True)
    options |= {"task": "regression", "tune_rows": 60}
    first, second = (
        fit_table(F, "y", **options) for F in (frame, frame.sample(frac=1, random_state=1))
    )
    np.testing.assert_array_equal(
        *(model.predict_interval(frame, 0.8) for model in (first, second))
    )
    assert first.summary_["scores"] == second.summary_["scores"]


def test_a_pair_of_categories_is_matched_exactly():
    random = np.random.default_rng(0)
    a, b = random.integers(25, size=(2, 3500))
    y = random.normal(size=(25, 25))[a, b] + random.normal(0, 0.3, 3500)
    frame = pd.DataFrame({"a": a, "b": b, "y": y})
    model, new = fitted(frame, 3000, categorical=["a", "b"], max_categories=3)
    assert rmse(model.predict(new), new.y) < 0.55
    with pytest.warns(UserWarning, match="unseen"):
        assert abs(model.predict(new.assign(a=99)).mean()) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("count", [250, 900, 2500])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_score_of_noise_is_the_baseline(task, count):
    random, X = numbers(count, 12)
    codes = {name: random.integers(size, size=count) for name, size in (("u", 30), ("v", 120))}
    frame = X.assign(**codes, y=random.permutation(count) % 2)
    summary = fit_table(frame, "y", task=task, categorical=[*codes]).summary_
    assert "no better than the baseline" in summary["warnings"][0]
    score = next(s for s in summary["scores"] if s["metric"] in ("rmse", "log_loss"))
    assert 0.99 < score["value"] / score["baseline"] < 1.06


def test_a_large_table_is_fitted_once_and_scored_honestly(monkeypatch):
    random, X = numbers(8000, 8)
    frame = X.assign(y=np.sin(2 * X.x0) * X.x1 + (X.x2 > 0) + random.normal(0, 0.5, 8000))
    fits, fit = [], BlendRegressor._fit
    monkeypatch.setattr(BlendRegressor, "_fit", lambda *given: fits.append(1) or fit(*given))
    model, new = fit_table(frame[:2000], "y"), frame[2000:]
    score, (low, high) = model.summary_["score"], model.predict_interval(new, 0.9)
    assert len(fits) == 1 and abs(score["value"] - rmse(model.predict(new), new.y)) < 0.05
    assert new.y.between(low, high).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("model", ["auto", "knn"])
def test_a_few_rows_get_the_answers_that_they_get_among_many(model):
    random, X = numbers(120, 2)
    frame = X.assign(
        gaps=X.x0.round(1).mask(X.x1 > 1),
        town=random.choice(["Oslo", " oslo", "Bodø", "NA", "Aa"], 120),
        when=pd.date_range("2024-01-01", periods=120, freq="31h"),
        day=pd.date_range("2024-01-01", periods=120).strftime("%d/%m/%Y"),
        flag=X.x1 > 0,
        code=random.integers(3, size=120),
        y=X.x0 + X.x1,
    )
    for table in frame, frame.drop(columns="day"):
        fit = fit_table(table, "y", model=model, categorical="code", test=table[:9], tune_rows=0)
        each = [fit.predict(table[at : at + 2]) for at in range(0, 40, 2) if table.gaps[at] < 9]
        kept = table.gaps[:40:2].notna().repeat(2)
        np.testing.assert_allclose(np.ravel(each), fit.predict(table)[:40][kept], atol=1e-10)
    with pytest.warns(UserWarning, match="far beyond"):
        fit.predict(table[:1].assign(x0=1e3))


@pytest.mark.parametrize("classifies", [False, True])
def test_two_groups_are_scored_on_each_other(classifies):
    random, X = numbers(200, 2)
    y = 2 * X.x0 + random.normal(0, 0.3, 200)
    frame = X.assign(y=y > 0 if classifies else y, site=np.arange(200) % 2)
    value = fit_table(frame, "y", group="site").summary_["score"]["value"]
    assert value > 0.88 if classifies else value < 0.4
