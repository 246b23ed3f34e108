"""A window in which an SVM responds to points and parameters."""

import warnings
from typing import Any

import numpy as np
from matplotlib.backend_bases import MouseButton
from matplotlib.widgets import Button, RadioButtons, Slider

from mercer._estimators.svm.svc import SVC
from mercer.plot import _models, _style

_KERNELS = "rbf", "linear", "poly", "laplacian", "sigmoid"
_HELP = "Left click adds a blue point and right click an orange one. Middle click removes one."
_REACH = 3.2


class Explorer:
    """Points `X` of about unit spread, in the classes `y` of 0 and 1, and the machine for them."""

    def __init__(
        self, figure: Any, X: np.ndarray, y: np.ndarray, names: Any = ("x1", "x2")
    ) -> None:
        self.figure, self.X, self.y, self.names = figure, X, y, names
        self.reach, self.model = max(_REACH, 1.05 * np.abs(X).max(initial=0)), SVC()
        self.ax = figure.add_axes((0.08, 0.2, 0.7, 0.7))
        self.kernel = RadioButtons(
            figure.add_axes((0.81, 0.62, 0.17, 0.28), title="kernel"), _KERNELS
        )
        self.C = Slider(figure.add_axes((0.1, 0.075, 0.62, 0.03)), "C", -2, 4, valinit=0)
        self.gamma = Slider(figure.add_axes((0.1, 0.035, 0.62, 0.03)), "gamma", -2, 2, valinit=0)
        self.clear = Button(figure.add_axes((0.81, 0.52, 0.17, 0.06)), "Clear")
        self.status = figure.text(0.81, 0.48, "", va="top", size=9, linespacing=1.6)
        figure.text(0.08, 0.94, _HELP, size=9)
        for connect in self.kernel.on_clicked, self.C.on_changed, self.gamma.on_changed:
            connect(lambda _: self.redraw())
        self.clear.on_clicked(lambda _: self.keep(np.zeros(len(self.y), bool)))
        figure.canvas.mpl_connect("button_press_event", self.click)
        self.redraw()

    def click(self, event: Any) -> None:
        if event.inaxes is not self.ax or self.figure.canvas.widgetlock.locked():
            return
        point = np.array([event.xdata, event.ydata])
        if event.button != MouseButton.MIDDLE:
            self.X, self.y = (
                np.vstack([self.X, point]),
                np.append(self.y, event.button == MouseButton.RIGHT),
            )
            self.redraw()
        elif len(self.y):
            self.keep(np.arange(len(self.y)) != ((self.X - point) ** 2).sum(axis=1).argmin())

    def keep(self, kept: np.ndarray) -> None:
        self.X, self.y = self.X[kept], self.y[kept]
        self.redraw()

    def redraw(self) -> None:
        C, gamma = 10.0**self.C.val, 10.0**self.gamma.val
        self.C.valtext.set_text(f"{C:.3g}")
        self.gamma.valtext.set_text(f"{gamma:.3g}")
        self.ax.clear()
        self.ax.set(xlim=(-self.reach, self.reach), ylim=(-self.reach, self.reach))
        if len(np.unique(self.y)) < 2:
            _style.scatter_classes(self.ax, self.X, self.y, (0, 1))
            self.status.set_text("Add a point\nof each colour.")
        else:
            self.model = SVC(C=C, gamma=gamma, kernel=self.kernel.value_selected, coef0=1.0)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The status says whether it converged.
                _models.boundary(self.model.fit(self.X, self.y), self.X, self.y, ax=self.ax)
            self.status.set_text(self._describe())
        self.ax.set(xlabel=_style.literal(self.names[0]), ylabel=_style.literal(self.names[1]))
        self.figure.canvas.draw_idle()

    def _describe(self) -> str:
        certificate, gap = self.model.certificate_, self.model.certificate_.duality_gap
        lines = [
            f"{len(self.model.support_)} support vectors",
            f"{np.count_nonzero(self.model.predict(self.X) != self.y)} of {len(self.y)} wrong",
            f"margin {self.model.margin_:.3g}",
            f"primal {certificate.primal:.6g}",
            f"dual {certificate.dual:.6g}",
            "indefinite: no gap" if gap is None else f"duality gap {abs(gap):.1e}",
        ]
        return "\n".join(lines + ["not converged"] * (not certificate.converged))
