"""From the blend of format version 2 to today's generic parts.

That version kept some of its formulas in code. They are restated here, and must never change.
"""

from types import SimpleNamespace
from typing import TypeVar

import numpy as np

from mercer._records import schema
from mercer._records.names import Retired
from mercer._records.record import Fields, checked, fields_of, require
from mercer._records.storable import Value
from mercer._rkhs.additive import Additive, Summand
from mercer._rkhs.maps import ColumnMap, interpolated, looked_up, traced
from mercer._spatial.cells import Cells, Piecewise, grouped

Part = TypeVar("Part", bound=Value)

# The fields of each retired class, in the language of `schema`.
_NUMBER_SCALE = {"knots": "dense[knots]", "ranks": "dense[knots]", "centre": "dense[]"}
_NUMBER_SCALE |= {"unit": "positive[]", "softened_unit": "positive[]"}
_CATEGORY_SCALE = {"indicators": "int", "means": "dense[_, targets]", "scales": "list"}
_CATEGORY_SCALE |= {"earlier": "dense[_, targets]"}
_MEMBER = {"name": "str", "kernel": "Kernel", "noise": "positive[]", "patches": "Retired"}
_MEMBER |= {"directions": "?dense[_, _]"}
_PATCHES = {"coef": "dense[rows, outputs]", "landmarks": "index<rows[landmarks]"}
_PATCHES |= {"shared": "dense[patches, landmarks, outputs]", "owner": "index<patches[rows]"}
_PATCHES |= {"normals": "dense[nodes, _]", "cuts": "dense[nodes]"}
_NUMBER_MIX = {"means": "dense[outputs]", "units": "positive[outputs]"}
_NUMBER_MIX |= {"weights": "dense[_, outputs]"}
_NUMBER_MIX |= dict.fromkeys(("bias", "sign", "shift", "ceiling"), "dense[]")
_CLASS_MIX = {"shares": "dense[classes]", "unit": "positive[]", "weights": "dense[_, 2]"}
_CLASS_MIX |= {"bias": "dense[classes]"}
_NOISE = {"predicted": "dense[_]", "scale": "Retired", "member": "Retired", "slopes": "dense[2]"}


def _read(old: Retired, declarations: dict[str, str]) -> SimpleNamespace:
    fields = old.fields or {}
    schema.check("a part of a blend", declarations, fields, {})
    return SimpleNamespace(**fields)


def _sound(part: Part) -> Part:
    """The part, once it has passed the checks that it would get in a file of today."""
    checked(type(part), type(part).__name__, fields_of(part))
    return part


def _views(x: np.ndarray, old: list[Retired]) -> tuple[np.ndarray, np.ndarray]:
    """The ranks and the scores of some columns, each of which has a NumberScale."""
    scales = [_read(scale, _NUMBER_SCALE) for scale in old]
    sizes = [(*s.knots[[0, -1]], s.centre, s.unit, s.softened_unit) for s in scales]
    low, high, centre, unit, softened_unit = np.reshape(sizes, (-1, 5)).T.copy()
    scores = (np.minimum(np.maximum(x, 2 * low - high), 2 * high - low) - centre) / unit
    ranks = interpolated(x, [s.knots for s in scales], [s.ranks for s in scales])
    return (ranks + scores / np.sqrt(1 + np.square(scores / 4)) / softened_unit) / 2, scores


class _Columns:
    """The features of a table: each category's indicators and mean targets, and each number."""

    def __init__(self, scales: list[Retired]) -> None:
        given, entries, self.entered = traced(len(scales)), [], []
        self._quantities: list[tuple[int, Retired]] = []
        self._indicators: list[tuple[int, float]] = []
        is_indicator, self.width = [], len(scales)
        for j, old in enumerate(scales):
            if "knots" in (old.fields or {}):
                self._quantities.append((j, old))
                is_indicator.append(False)
                continue
            scale = _read(old, _CATEGORY_SCALE)
            require(scale.indicators < len(scale.means), "a category's scales are inconsistent")
            self._indicators += [(j, float(code)) for code in range(scale.indicators)]
            self._quantities += enumerate(scale.scales, self.width)
            is_indicator += [True] * scale.indicators + [False] * len(scale.scales)
            self.width += len(scale.scales)
            if scale.scales:
                entries.append(looked_up(given.take([j], axis=1), scale.means))
                self.entered.append(scale.earlier)
        self.entry = ColumnMap.of(np.hstack(entries)) if entries else None
        self._order = np.argsort(np.argsort(is_indicator, kind="stable"))

    def views(self, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ranks and the scores, in the order that the kernels' widths have."""
        codes = np.array([code for _, code in self._indicators])
        indicators = base.take([j for j, _ in self._indicators], axis=1) == codes
        quantities = base.take([j for j, _ in self._quantities], axis=1)
        ranks, scores = _views(quantities, [scale for _, scale in self._quantities])
        ranks, scores = (np.hstack([view, indicators]) for view in (ranks, scores))
        return ranks.take(self._order, axis=1), scores.take(self._order, axis=1)


def _term(
    member: SimpleNamespace, features: np.ndarray | None, link: np.ndarray, share: float
) -> Summand:
    old = _read(member.patches, _PATCHES)
    cells = _sound(Cells(old.landmarks[: old.normals.shape[1]], old.normals, old.cuts + 1e-9))
    members = grouped(old.owner, len(old.shared))
    rows = [np.append(old.landmarks, own) for own in members]
    coef = [np.vstack([part, old.coef[own]]) for part, own in zip(old.shared, members, strict=True)]
    function = _sound(Piecewise.of(cells, rows, coef))
    own = None if features is None else ColumnMap.of(features)
    return _sound(Summand(member.name, own, member.kernel, function, ColumnMap.of(link), share))


def _number_links(mix: SimpleNamespace) -> list[np.ndarray]:
    values = traced(len(mix.means)) * mix.units + mix.means
    if len(mix.means) > 1:
        unlogged = mix.sign * (
            np.exp(np.minimum(values.take([1], axis=1), mix.ceiling)) - mix.shift
        )
        values = np.hstack([values.take([0], axis=1), unlogged])
    return [values * weights for weights in mix.weights]


def _class_links(mix: SimpleNamespace) -> list[np.ndarray]:
    p = traced(len(mix.shares)) * mix.unit + mix.shares
    return [a * p + b * np.arcsinh(10 * p) for a, b in mix.weights.tolist()]


def _noise(old: Retired, columns: _Columns, base: np.ndarray) -> Additive:
    noise = _read(old, _NOISE)
    rows = np.column_stack([base[: len(noise.predicted)], noise.predicted])
    given = traced(columns.width + 1)
    level = 2 * _views(given.take([columns.width], axis=1), [noise.scale])[0]
    features, (stretch, slope) = np.hstack([columns.views(given)[0], level]), noise.slopes.tolist()
    term = _term(_read(noise.member, _MEMBER), features, stretch * traced(1), 1.0)
    trend = ColumnMap.of(slope * level)
    bias = -trend(np.median(rows, axis=0, keepdims=True))[0]
    return _sound(Additive(rows, rows.shape[1], [term], np.ones((1, 1)), bias, trend=trend))


def blend(old: Fields) -> Fields:
    """Today's fields of a `BlendClassifier` or a `BlendRegressor`."""
    fields = dict(old)
    X, scales, members, mix = (fields.pop(key) for key in ("X", "scales", "members", "mix"))
    if fields.get("classes_") is None:
        mix = _read(mix, _NUMBER_MIX)
        links, combine = _number_links(mix), np.ones((len(mix.means), 1))
    else:
        mix = _read(mix, _CLASS_MIX)
        links, combine, fields["shares"] = _class_links(mix), np.eye(len(mix.shares)), mix.shares
    columns, terms = _Columns(scales), []
    ranks, scores = columns.views(traced(columns.width))
    for member, link, weights in zip(members, links, mix.weights, strict=True):
        member = _read(member, _MEMBER)
        features = {"steps": ranks, "strings": None}.get(member.name, scores)
        if member.directions is not None:
            features = np.hstack([ranks, scores @ member.directions])
        terms.append(_term(member, features, link, float(weights.sum())))
    entered = np.hstack(columns.entered) if columns.entered else None
    function = Additive(X, len(scales), terms, combine, np.ravel(mix.bias), columns.entry, entered)
    fields["function"] = _sound(function)
    if fields.get("noise") is not None:
        fields["noise"] = _noise(fields["noise"], columns, function.trained_base)
    return fields
