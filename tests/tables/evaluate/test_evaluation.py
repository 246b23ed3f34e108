"""Scores that can be trusted, and explanations by column."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as peer
from support import command, shop

import mercer
from mercer import fit_table
from mercer._tables.evaluate import metrics
from mercer._tables.evaluate.metrics import Guesses, HeldOut

QUICK = {"model": "knn", "tune_rows": 0}


def by_name(scores):
    return {score["metric"]: score for score in scores}


def test_metrics_are_scikit_learns_and_errors_follow_the_closed_form():
    random = np.random.default_rng(0)
    y, w, rows = random.integers(3, size=900), random.random(900), np.arange(900)
    chances = random.integers(1, 5, (900, 3)) + 2.0 * np.eye(3)[y]
    said = Guesses(chances.argmax(axis=1), chances := chances / chances.sum(axis=1, keepdims=True))
    numbers = Guesses(y + random.normal(size=900))
    expected = {
        "accuracy": peer.accuracy_score(y, said.values, sample_weight=w),
        "balanced_accuracy": peer.balanced_accuracy_score(y, said.values, sample_weight=w),
        "f1": peer.f1_score(y, said.values, average="macro", sample_weight=w),
        "average_precision": peer.average_precision_score(np.eye(3)[y], chances, sample_weight=w),
        "auc": peer.roc_auc_score(y, chances, multi_class="ovr", sample_weight=w),
        "log_loss": peer.log_loss(y, chances, sample_weight=w),
        "rmse": peer.root_mean_squared_error(y, numbers.values, sample_weight=w),
        "mae": peer.mean_absolute_error(y, numbers.values, sample_weight=w),
        "r2": peer.r2_score(y, numbers.values, sample_weight=w),
    }
    found = metrics.scores(HeldOut(rows, y, said, said, w, rows), "auc")
    found += metrics.scores(HeldOut(rows, y, numbers, numbers, w, rows), "rmse")
    assert {score["metric"]: score["value"] for score in found} == pytest.approx(expected)
    plain = metrics.scores(HeldOut(rows, y, said, said, 1 + 0 * w, rows), "accuracy")[0]
    assert plain["error"] == pytest.approx(
        (plain["value"] * (1 - plain["value"]) / 900) ** 0.5, rel=0.15
    )


def test_a_shuffled_target_scores_at_its_baseline_and_says_so():
    frame = shop(300).assign(sold=lambda f: f.sold.sample(frac=1, random_state=0).to_numpy())
    with pytest.warns(UserWarning, match="no better than the baseline"):
        summary = fit_table(frame, "sold", model="knn").summary_
    assert not any(score["beats_baseline"] for score in summary["scores"]) and summary["warnings"]


@pytest.mark.parametrize("target", ["sold", "weight"])
def test_a_column_that_gives_the_target_away_is_named(target):
    frame = shop(200).sort_values(target)
    assert not fit_table(frame, target, **QUICK).summary_["warnings"]
    leak = frame.sold.str.upper() + "!" if target == "sold" else np.exp(frame.weight).round(2)
    with pytest.warns(UserWarning, match="'refund' alone"):
        fit_table(frame.assign(refund=leak), target, **QUICK)


@pytest.mark.filterwarnings(
    "ignore:The model is no better", "ignore:Column 'x' alone", "ignore:The R2 is"
)
def test_groups_and_time_keep_a_model_from_remembering():
    random = np.random.default_rng(0)
    who = np.repeat(np.arange(40), 8)
    x = random.normal(size=40)[who] + random.normal(0, 1e-4, 320)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(who, "D")
    frame = pd.DataFrame({"x": x, "who": who, "day": day, "y": random.normal(size=40)[who]})
    r2 = {"model": "knn", "metric": "r2"}
    assert (
        fit_table(frame, "y", drop=["who", "day"], **r2).summary_["other_scores"][0]["value"] > 0.9
    )
    assert fit_table(frame, "y", group="who", drop="day", **r2).summary_["score"]["value"] < 0.2
    late = fit_table(frame.sample(frac=1, random_state=0), "y", time="day", drop="who", **r2)
    assert late.summary_["score"]["value"] < 0.2 and late.summary_["score"]["rows"] == 64


def test_a_test_table_weights_and_a_logarithm(tmp_path):
    frame = shop(260).assign(weight=lambda f: np.exp(f.weight), n=np.arange(260) % 3)
    frame[:200].to_csv(train := tmp_path / "train.csv", index=False)
    frame[200:].to_csv(test := tmp_path / "test.csv", index=False)
    flags = (
        "--target",
        "weight",
        "--model",
        "ridge",
        "--weight",
        "n",
        "--log-target",
        "--metric",
        "mae",
    )
    summary = json.loads(
        command("fit", train, *flags, "--test", test, "-o", tmp_path / "m", "--json").out
    )
    model, new = mercer.load(tmp_path / "m"), frame[200:]
    errors = (model.predict(new.drop(columns="n")) - new.weight).abs()
    assert summary["score"]["value"] == pytest.approx(np.average(errors, weights=new.n))
    assert summary["rows"] == 133 and np.median(errors / new.weight) < 0.3
    low, high = model.predict_interval(new, 0.8)
    np.testing.assert_allclose(high / low, high[0] / low[0])


def test_a_threshold(tmp_path):
    shop().to_csv(data := tmp_path / "t.csv", index=False)
    mercer.save(fit_table(shop(), "sold", **QUICK), path := tmp_path / "m")
    for text, label in ("0.1", "yes"), ("no=0.1", "no"):
        said = command("predict", path, data, "--proba", "--threshold", text).out
        found = pd.read_csv(io.StringIO(said))
        assert ((found.prediction == label) == (found[f"probability_{label}"] >= 0.1)).all()
    assert "no=0.2" in command("predict", path, data, "--threshold", "maybe=1", fails=True).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "rmse"}, "`metric` must be one of accuracy"),
        ({"metric": "auc", "model": "rbf"}, "has probabilities"),
        ({"drop": "colour", "numeric": "colour"}, "cannot be numeric and dropped"),
        ({"time": "colour"}, "`time` holds dates or numbers, but in 'colour', row 0"),
        ({"weight": "signed"}, "from 0 up"),
        ({"group": "same"}, "too few values"),
        ({"log_target": True}, "regression target"),
        ({"test": shop().drop(columns="weight")}, "no column 'weight'"),
        ({"max_categories": 0}, "max_categories"),
    ],
)
def test_bad_choices_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit_table(shop().assign(signed=np.arange(60) % 3 - 1, same=1), "sold", **options)


def test_contributions_of_a_linear_model_are_its_terms():
    frame = shop(200).drop(columns="sold").assign(id=np.arange(200))
    frame["weight"] = 3 * frame["unit price"] + 10 * (frame.colour == "red")
    model = fit_table(frame, "weight", model="ridge", kernel="linear", params={"alpha": 1e-8})
    shares, new = model.contributions(frame[7:27]), frame[7:27]
    assert (
        list(shares.columns) == ["unit price", "colour", "id", "baseline"] and not shares.id.any()
    )
    np.testing.assert_allclose(shares.sum(axis=1), new.weight, 1e-6)
    assert np.ptp(shares["unit price"] - 3 * new["unit price"]) < 1e-5
    assert shares.baseline[7] == pytest.approx(frame.weight.mean(), rel=0.02)
    assert model.importances_.to_dict() == pytest.approx(
        {"unit price": 6, "colour": 5, "id": 0}, rel=0.2
    )


@pytest.mark.parametrize("model", ["svm", "knn", "rbf"])
def test_contributions_sum_to_the_predicted_classes_score(model):
    frame = shop().assign(note=[f"it is the word {n % 45} times over" for n in range(60)])
    fitted = fit_table(frame, "sold", model=model, tune_rows=0, drop=["note"] * (model == "rbf"))
    totals = fitted.contributions(frame[:4]).sum(axis=1)
    if model == "rbf":
        np.testing.assert_allclose(totals, np.abs(fitted.explain(frame[:4]).score))
    else:
        np.testing.assert_allclose(totals, fitted.predict_proba(frame[:4]).max(axis=1))


def noisy_line(count):
    random = np.random.default_rng(0)
    x = random.normal(size=count)
    return pd.DataFrame({"x": x, "y": x + random.normal(size=count)})


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        (lambda f: f, {"test": noisy_line(60)[:20]}, "20 of the 20 test rows are training rows"),
        (lambda f: f.assign(y=f.y.mask(f.index == 7, 30)), {}, "outweighs all the others.*7"),
        (
            lambda f: f.assign(x=np.arange(60) % 6 * (f.y > 0) + (f.y > 0), y=f.y > 0),
            {"categorical": "x"},
            "gives the target away",
        ),
    ],
)
def test_what_makes_a_score_misleading_is_said(change, options, said):
    with pytest.warns(UserWarning, match=said):
        fit_table(change(noisy_line(60)), "y", **QUICK, **options)


@pytest.mark.filterwarnings("error")
def test_rows_that_recur_by_chance_are_no_fault():
    frame = noisy_line(300).round()
    fit_table(frame, "y", task="regression", model="ridge", tune_rows=0)


def test_a_stray_label_or_a_class_without_weight_spoils_nothing():
    frame = noisy_line(100).assign(y=lambda f: np.where(f.y > 0, "p", "n"))
    options = {"model": "logistic", "tune_rows": 0, "metric": "auc"}
    clean = fit_table(frame, "y", **options).summary_["score"]["value"]
    frame.loc[0, "y"] = "a"
    assert fit_table(frame, "y", **options).summary_["score"]["value"] > clean - 0.03
    model = fit_table(frame.assign(w=(frame.y != "a") * 1), "y", weight="w", **options)
    chances = model.predict_proba(frame)
    assert not chances[:, 0].any()
    np.testing.assert_array_equal(model.classes_[chances.argmax(axis=1)], model.predict(frame))


def test_a_few_groups_are_little_evidence():
    frame = noisy_line(4).loc[np.arange(1600) % 4].assign(who=np.arange(1600) % 4)
    score = fit_table(frame, "y", group="who", task="regression", **QUICK).summary_["score"]
    assert score["rows"] == 1600 and not score["beats_baseline"]
    tested = fit_table(noisy_line(50).assign(who=range(50)), "y", group="who", test=frame, **QUICK)
    assert tested.summary_["score"]["error"] > 0.05


def test_years_and_days_are_kept_and_extrapolation_is_said():
    frame = pd.DataFrame({"year": range(1961, 2021), "day": range(60), "y": np.arange(60) / 7})
    model = fit_table(frame, "y", time="day", **QUICK)
    assert (model.importances_ > 0).all()
    with pytest.warns(UserWarning, match="'year' goes far beyond"):
        model.predict(frame.assign(year=2100))


def test_amounts_that_are_often_zero_are_never_negative():
    frame = noisy_line(80).assign(y=lambda f: f.x.clip(0) ** 2)
    for options in {"tune_rows": 0}, {"model": "svm", "log_target": True, "tune_rows": 0}:
        assert fit_table(frame, "y", **options).predict_interval(frame)[0].min() == 0
    with pytest.raises(ValueError, match="cannot take the value 0"):
        fit_table(frame[frame.y > 0], "y", test=frame, log_target=True)
    with pytest.raises(ValueError, match="too large or too small"):
        fit_table(frame.assign(y=frame.y * 1e160), "y")
