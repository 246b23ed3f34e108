"""The explorer, given events as a window would give them."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager, pyplot
from matplotlib.backend_bases import KeyEvent, MouseButton, MouseEvent
from matplotlib.text import Text
from support import blobs, command, shop

import mercer
from mercer.plot import _trials

pytestmark = pytest.mark.slow  # Every event draws the whole figure.


class User:
    def __init__(self, *data):
        self.ax = mercer.plot.explore(*data)
        self.canvas, self.explorer = self.ax.figure.canvas, self.ax.figure.explorer
        self.controls = self.explorer.controls
        self.canvas.draw()

    def mouse(self, name, pixel, button=MouseButton.LEFT, **options):
        event = MouseEvent(name, self.canvas, *pixel, button, **options)
        self.canvas.callbacks.process(name, event)

    def drag(self, *pixels, **options):
        self.mouse("button_press_event", pixels[0], **options)
        for pixel in pixels[1:]:
            self.mouse("motion_notify_event", pixel, buttons=[MouseButton.LEFT])
        self.mouse("button_release_event", pixels[-1], **options)

    def click(self, *places, **options):
        self.drag(*self.ax.transData.transform(places), **options)

    def key(self, key, place=(0, 0)):
        event = KeyEvent("key_press_event", self.canvas, key, *self.ax.transData.transform(place))
        self.canvas.callbacks.process(event.name, event)

    def press(self, artist):
        box = artist.get_window_extent()
        self.drag(((box.x0 + box.x1) / 2, (box.y0 + box.y1) / 2))

    def choose(self, *labels):
        texts = [text for choice in self.controls.options.values() for text in choice.labels]
        for label in labels:
            self.press(next(text for text in texts if text.get_text() == label))

    def slide(self, name, *values):
        transform = self.controls.sliders[name].ax.transData
        self.drag(*transform.transform([(value, 0.5) for value in values]))

    @property
    def model(self):
        return self.explorer.trial.model

    @property
    def said(self):
        return self.explorer.status.get_text()

    @property
    def places(self):
        return self.explorer.points.places.round(1).tolist()

    @property
    def live(self):
        widgets = self.controls.sliders | self.controls.options
        return {name for name, widget in widgets.items() if widget.active} - {"task", "method"}


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


@pytest.fixture
def user():
    user = User()
    user.press(user.controls.clear.ax)
    return user


def test_the_margin_is_half_the_gap_between_the_classes(user):
    user.choose("linear", "hard margin")
    user.click((-1, 0))
    assert "Add a point" in user.said
    user.click((2, 0), button=MouseButton.RIGHT)
    user.choose("orange")
    user.click((1, 0))
    assert user.model.margin_ == pytest.approx(1, abs=0.02) and "2 support vectors" in user.said
    user.click((1, 0), (0.5, 0), (0, 0))
    assert user.model.margin_ == pytest.approx(0.5, abs=0.02)
    user.choose("blue")
    user.click((1, 0))
    assert "cannot be separated" in user.said and user.model is None
    user.choose("rbf")
    assert "0 of 4 points wrong" in user.said
    user.choose("sigmoid")
    assert "no hard margin" in user.said
    user.choose("soft margin")
    assert "no margin and no duality gap" in user.said and "nan" not in user.said


def test_primal_and_dual_meet_on_separable_points_with_a_large_c():
    for seed in range(40):
        X = np.random.default_rng(seed).uniform(-3, 3, (10, 2))
        points = mercer.plot._points.points_of(X, X[:, 0] > np.median(X[:, 0]))
        settings = _trials.Settings(False, "soft margin", "linear", 1e4, 1, 0, 1, 1)
        certificate = _trials.tried(points, settings).model.certificate_
        assert certificate.primal == pytest.approx(certificate.dual, rel=0.011)


def test_adding_removing_and_undoing(user):
    for options in {}, {}, {"dblclick": True}:  # As a browser reports a double click.
        user.click((1, 1), **options)
    for x in -2, -1, 0:
        user.click((x, 0))
    assert user.places == [[1, 1], [-2, 0], [-1, 0], [0, 0]]
    user.click((-2, 0), modifiers=["shift"])
    user.click((2, -2), modifiers=["shift"])
    user.key("backspace", (-1, 0))
    user.click((0, 0), (1, -1), (2, -2))
    user.choose("removes")
    user.click((1, 1))
    assert user.places == [[2, -2]]
    user.key("u")
    user.press(user.controls.undo.ax)
    assert user.places == [[1, 1], [0, 0]]
    for _ in range(20):
        user.key("ctrl+z")
    assert len(user.places) == 60


def test_stray_keys_and_a_zoom_survive():
    user = User()
    for key in "qlLks":
        user.key(key)
    assert pyplot.get_fignums() and user.ax.get_yscale() == user.ax.get_xscale() == "linear"
    user.ax.set(xlim=(0, 1), ylim=(-1, 0))
    user.slide("C", 2)
    assert pytest.approx(100, rel=0.05) == user.model.C
    assert (user.ax.get_xlim(), user.ax.get_ylim()) == ((0, 1), (-1, 0))
    assert list(user.ax.images[0].get_extent()) == [0, 1, -1, 0]


def test_moves_that_come_before_a_frame_are_dropped(monkeypatch):
    user, frames, fits, fit = User(), [], [], _trials.tried
    monkeypatch.setattr(user.canvas, "draw_idle", lambda: frames.append(1))
    monkeypatch.setattr(_trials, "tried", lambda *given: fits.append(1) or fit(*given))
    user.slide("gamma", *np.linspace(0, 1, 30))
    user.canvas.draw()
    assert len(frames) == len(fits) == 1 and user.model.gamma == pytest.approx(10, rel=0.05)


def test_a_control_is_live_exactly_if_it_has_an_effect():
    user = User()
    for labels, live in [
        ((), {"kernel", "C", "gamma", "class"}),
        (("linear", "hard margin"), {"kernel", "class"}),
        (("neighbours",), {"k", "class"}),
        (("Nadaraya-Watson", "removes"), {"bandwidth"}),
        (("a curve", "adds or drags", "soft margin"), {"kernel", "C", "epsilon"}),
    ]:
        user.choose(*labels)
        assert user.live == {"action", *live}
    user.slide("gamma", 1.5)
    assert user.controls.settings.gamma == 1


def test_curves(user):
    user.choose("a curve")
    X, y = (places := user.explorer.points.places)[:, :1], places[:, 1]
    (tube,) = (c for c in user.ax.collections if "Poly" in type(c).__name__)
    outside = ~tube.get_paths()[0].contains_points(places)
    assert outside.any() and set(np.flatnonzero(outside)) <= set(user.model.support_)
    user.choose("hard margin", "linear")
    assert "No tube this narrow" in user.said
    user.choose("neighbours")
    line, curve = user.ax.lines[0].get_data()
    nearest = np.abs(line[:, None] - X.T).argsort(axis=1)[:, :3]
    assert np.isclose(curve, y[nearest].mean(axis=1)).mean() > 0.99  # But for ties.
    user.choose("Nadaraya-Watson")
    q = np.exp(-((line[:, None] - X.T) ** 2) / 0.2)
    np.testing.assert_allclose(user.ax.lines[0].get_ydata(), q @ y / q.sum(axis=1))


def test_a_table_keeps_its_names_units_and_rare_classes():
    X, y = blobs(0, 20_000, 2, 2)
    frame = pd.DataFrame(X * [5, 300] + [40, 4000], columns=["bill $mm$", "mass"])
    labels = np.where(np.arange(len(y)) < 5, "rare", np.array(["Adélie", "_b"])[y])
    with pytest.warns(UserWarning, match="A sample of 1,00"):
        user = User(frame, labels)
    assert [t.get_text() for t in user.controls.options["class"].labels] == ["Adélie", "_b", "rare"]
    assert np.count_nonzero(user.explorer.points.codes == 2) == 5
    assert user.ax.get_xlabel() == r"bill \$mm\$" and 3000 < np.mean(user.ax.get_ylim()) < 5000
    steps = np.diff(user.ax.transData.transform([frame.mean(), frame.mean() + frame.std()]), axis=0)
    assert steps[0, 0] == pytest.approx(steps[0, 1])


def test_a_series_is_one_feature():
    user = User(pd.Series([1.0, 2, 4], name="dose"), pd.Series([1, 3, 2.5], name="effect"))
    assert user.controls.settings.is_curve and user.places == [[1, 1], [2, 3], [4, 2.5]]
    assert (user.ax.get_xlabel(), user.ax.get_ylabel()) == ("dose", "effect")


def test_nothing_is_cut_off_in_a_narrow_window():
    user = User(blobs(0, 80, 2)[0], np.arange(80) % 9)
    user.ax.figure.set_size_inches(6, 5)
    user.choose("sigmoid")
    user.slide("C", 3.99)
    figure = user.ax.figure
    texts = [t for t in figure.findobj(Text) if t.get_text() and t.axes not in (user.ax,)]
    ticks = {t for ax in figure.axes for t in ax.get_xticklabels() + ax.get_yticklabels()}
    assert "4 others" in [t.get_text() for t in texts]
    for text in set(texts) - ticks:
        assert all(figure.bbox.contains(*corner) for corner in text.get_window_extent().corners())


@pytest.mark.parametrize(
    "data, cause",
    [
        (blobs(0, 9, 3), "two features"),
        ((blobs(0, 9, 2)[0], None), "both X and y"),
        ((blobs(0, 9, 2)[0], np.arange(9) / 2), "quantities"),
        (([[0], [1]], ["a", "b"]), "Classes need two"),
        (([[0, np.nan], [1, 1]], [0, 1]), "NaN"),
        (([[0, 0], [1, 1]], ["a", None]), "missing labels"),
    ],
)
def test_data_that_cannot_be_shown(data, cause):
    with pytest.raises(ValueError, match=cause):
        mercer.plot.explore(*data)


@pytest.mark.filterwarnings("ignore:.* deprecated:DeprecationWarning")  # From an old Matplotlib.
def test_the_command(tmp_path, monkeypatch):
    table, picture, given = tmp_path / "t.csv", tmp_path / "p.png", []
    shop().assign(sold=["NA", *shop().sold[1:]]).to_csv(table, index=False)
    explore = mercer.plot.explore
    monkeypatch.setattr(mercer.plot, "explore", lambda *data: given.append(data) or explore(*data))
    assert "use --missing NA" in command("explore", table, "--save", picture).err
    assert set(given.pop()[1]) == {"NA", "no", "yes"}
    said = command("explore", table, "--missing", "NA", "--save", picture).err
    assert said == "1 of 60 rows lack a value, and are left out.\n"
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert list(given[0][0]) == ["unit price", "weight"] and set(given[0][1]) == {"no", "yes"}
    command("explore", table, "--target", "weight", "--task", "regression", "--save", picture)
    assert list(given[1][0]) == ["unit price"] and given[1][1].tolist() == shop().weight.tolist()
    for words, cause in [
        ((), "--save"),
        (("--x", "weight", "--save", picture), "--x is for a table"),
        ((table, "--x", "colour"), "'colour' is categorical"),
        ((table, "--target", "weight"), "holds quantities"),
        ((table, "--x", "weight", "--y", "Weight"), "the same column"),
    ]:
        assert cause in command("explore", *words, fails=True).err


@pytest.mark.filterwarnings("ignore:.* deprecated:DeprecationWarning")
def test_a_curve_from_the_command(tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr(pyplot, "close", shown.append)
    command("explore", "--task", "regression", "--save", tmp_path / "p.png")
    assert shown[0].explorer.trial.model.epsilon == 0.3
    prices = [f"${90_000 * n**2:,}" for n in range(1, 31)]
    pd.DataFrame({"area": np.sqrt(range(30)), "price": prices}).to_csv(
        tmp_path / "t.csv", index=False
    )
    command("explore", tmp_path / "t.csv", "--task", "regression", "--save", tmp_path / "p.png")
    explorer, half = shown[1].explorer, 0.3 * np.std(90_000 * np.arange(1, 31) ** 2)
    assert explorer.ax.get_ylabel() == r"price (\$)" and r"in price (\$): " in explorer.trial.words
    assert f"tube ±{round(half, -4):,.0f}" in explorer.trial.words
    assert explorer.controls.sliders["epsilon"].valtext.get_text() == "0.3 SD"
    days = pd.DataFrame({"day": pd.date_range("1970-01-11", periods=30), "y": np.sqrt(range(30))})
    days.to_csv(tmp_path / "t.csv", index=False)
    flags = "--x", "day", "--task", "regression", "--save", tmp_path / "p.png"
    command("explore", tmp_path / "t.csv", *flags)
    assert shown[2].explorer.ax.get_xlabel() == "day (days since 1970)"
    assert shown[2].explorer.points.places[:, 0].tolist() == [*range(10, 40)]
    monkeypatch.undo()


def test_each_figure_says_what_it_measures(user):
    for x, button in (-2, 1), (-1, 1), (1, 3), (2, 3):
        user.click((x, 0), button=button)
    user.choose("linear", "hard margin")
    assert re.search(r"margin (1|1.0\d|0.9\d+) SD", user.said)
    user.choose("poly")
    assert "in the kernel's feature space" in user.said
    legend, plot = user.ax.get_legend().get_window_extent(), user.ax.get_window_extent()
    assert legend.y0 >= plot.y1
    user.choose("neighbours")
    user.slide("k", 20)
    assert "only 4 points, so k is 4" in user.said


@pytest.mark.parametrize(
    "labels",
    [
        [f"Customers who have left us {when}" for when in ("this year", "last year")],
        [
            f"The answer to the question was {word} in the first round of the survey"
            for word in ("yes", "no")
        ],
        [f"{'x' * 40}{n}{'x' * 40}" for n in range(3)],
    ],
)
def test_long_names_are_told_apart(labels):
    X, y = blobs(0, 30, 2, len(labels))
    frame, y = pd.DataFrame(X, columns=labels[:2]), np.array(labels)[y]
    user = User(frame, y)
    assert len({text.get_text() for text in user.controls.options["class"].labels}) == len(labels)
    assert user.ax.get_xlabel() != user.ax.get_ylabel()
    ax = mercer.plot.boundary(mercer.KNeighborsClassifier().fit(frame, y), frame, y)
    assert len({text.get_text() for text in ax.get_legend().get_texts()}) == len(labels)


@pytest.mark.filterwarnings("error:Glyph")
def test_japanese_is_drawn():
    if not any("CJK" in font for font in font_manager.findSystemFonts()):
        pytest.skip("no font for Japanese is installed")
    X, y = blobs(0, 30, 2)
    frame, y = pd.DataFrame(X, columns=["身長", "体重"]), np.array(["はい", "いいえ" * 7])[y]
    for label in User(frame, y).controls.options["class"].labels:
        assert label.get_window_extent().x1 < label.figure.bbox.x1
    for ax in User(frame, y).ax, mercer.plot.boundary(mercer.SVC().fit(frame, y), frame, y):
        ax.figure.canvas.draw()
        assert ax.get_xlabel() == "身長" and len(ax.xaxis.label.get_fontfamily()) > 1
