"""The report, in a real browser. The tests skip without Chromium and its driver."""

import re

import numpy as np
import pandas as pd
import pytest
from support import command, shop

import mercer

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
ANSWERS = [
    "強くそう思う",
    "<b>no</b>",
    *(f"I somewhat disagree with the statement {n}" for n in "ABC"),
]
KNN = "--model", "knn", "--tune-rows", 0
# Numbers that take more than one line, and a chart's texts that overlap or are cut off.
FAULTS = """
const faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
while (walker.nextNode())
  for (const found of walker.currentNode.data.matchAll(/\\d[\\d,.]*\\d/g)) {
    const range = document.createRange();
    range.setStart(walker.currentNode, found.index);
    range.setEnd(walker.currentNode, found.index + found[0].length);
    if (range.getClientRects().length > 1) faults.push(found[0]);
  }
for (const svg of document.querySelectorAll("svg")) {
  const frame = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll("text")];
  const boxes = texts.map(text => text.getBoundingClientRect());
  boxes.forEach((a, i) => {
    const level = b => b !== a && a.top < b.bottom - 2 && b.top < a.bottom - 2;
    const meets = boxes.some(b => level(b) && a.left < b.right && b.left < a.right);
    if (meets || a.left < frame.left || a.right > frame.right) faults.push(texts[i].textContent);
  });
}
return faults;
"""


@pytest.fixture
def report(browser, tmp_path):
    """Fits, checks the layout at three widths, and returns the model and a way to read the page."""

    def run(frame, target, *flags):
        frame.to_csv(data := tmp_path / "t.csv", index=False)
        page, model = tmp_path / "r.html", tmp_path / "m"
        command("fit", data, "--target", target, "--report", page, "-o", model, *flags)
        browser.get(page.as_uri())
        for width in 320, 390, 1100:
            screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            assert browser.execute_script("return document.documentElement.scrollWidth") == width
            assert browser.execute_script(FAULTS) == []
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)"
        return mercer.load(model), lambda selector: browser.execute_script(script, selector)

    return run


def test_prices_are_in_their_own_units(report):
    X = pd.DataFrame(
        {f"kind of thing {j}": RANDOM.choice([f"a{j}", "b", "c"], 90) for j in range(12)}
    )
    X["area"], X["sold on"] = (
        RANDOM.normal(9, 1, 90),
        pd.date_range("2023-01-01", periods=90, freq="31h"),
    )
    model, read = report(X.assign(price=2e5 * X.area + RANDOM.normal(0, 2e4, 90)), "price")
    assert read("h1 + p + section")[0].startswith("The model beats the baseline")
    assert read("#importances th")[0] == model.importances_.index[0] == "area"
    shown = re.fullmatch(r"(\d\d),(\d\d0)", read(".scores b")[0]).groups()
    assert int("".join(shown)) == pytest.approx(model.summary_["score"]["value"], abs=5)
    assert len(read("#decisions tr")) < 9 and "area" in read("#effects figcaption")
    assert not re.search(r"\de\+\d|\.\d{8}", read("body")[0])


def test_the_search_boxes_what_the_model_has(report):
    model, read = report(shop(), "weight", "--model", "svm", "--param", "epsilon=0.07")
    settings = dict(zip(read("#settings th"), read("#settings td"), strict=True))
    chosen = model.summary_["parameters"]
    assert settings["epsilon"] == "0.07" and float(settings["C"]) == chosen["C"]
    assert read("#search tr:has(.best) th") == [f"{chosen['gamma']:.4g}"]
    assert read("#search tr:has(.best) td").index(read(".best")[0]) == read(
        "#search thead .n"
    ).index(f"{chosen['C']:.4g}")
    assert 0.2 < float(read(".best")[0]) < 0.45  # The noise is 0.3, and the target's spread 1.5.


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_that_stopped_early_says_so_beside_the_score(report):
    _, read = report(shop(), "sold", "--model", "svm", "--param", "max_iter=2", "--tune-rows", 0)
    assert "did not converge" in read("#verdict.doubtful")[0]


@pytest.mark.parametrize("labels", [ANSWERS, [f"{'long ' * 7}{n}" for n in range(35)]], ids=len)
def test_every_class_can_be_told_apart(report, labels):
    codes = np.arange(350) % len(labels)
    frame = pd.DataFrame({"年齢": codes + RANDOM.normal(0, 0.3, 350), "y": np.array(labels)[codes]})
    model, read = report(frame, "y", *KNN)
    assert [text.split("\xa0")[-1] for text in read("#classes tbody th")] == sorted(labels)
    assert read("#classes b") == [] and len(read(".legend")) == min(len(labels), 6)
    row, predicted = re.fullmatch(
        r"Why row (\d+) is predicted as (.*)", read("#example")[0]
    ).groups()
    query = frame.iloc[[int(row)]]
    assert model.predict(query)[0] == predicted and "for" in read("#shares .side")
    assert float(read("#shares td b")[0]) == pytest.approx(model.predict_proba(query).max())
    rows = [*map(int, read("#nearest tbody th"))]
    assert read("#nearest td:nth-child(2)") == frame.y[rows].tolist()


def test_a_scatter_of_sorted_rows_shows_their_noisy_end(report, browser):
    x = np.linspace(0, 1, 25_000) + 1e-6
    frame = pd.DataFrame({"x": x, "y": x + (x > 0.75) * RANDOM.normal(0, 0.2, len(x))})
    _, read = report(frame, "y", *KNN)
    assert read("#sample")[0].startswith("A random 4,000 of the 5,000")
    path = browser.find_element("css selector", "#scatter .dots").get_attribute("d")
    across, up = np.array(re.findall(r"M([\d.]+) ([\d.]+)", path), float).T
    assert len(up) == 4000 and -0.95 < np.corrcoef(across, up)[0, 1] < -0.8
