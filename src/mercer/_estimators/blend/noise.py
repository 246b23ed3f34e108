"""How large a regression's error is apt to be, from place to place."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from mercer._estimators.blend import members
from mercer._estimators.blend.members import Member, Trainer
from mercer._estimators.blend.scales import NumberScale
from mercer._operators.operator import Operator
from mercer._records.record import require, stored
from mercer._records.storable import Value

# The rows that it rests on, and those that its widths are learnt from.
_ROWS, _LEARNING_ROWS = 2800, 1400
# The penalties on the two slopes. With few rows, they keep the sizes equal.
_PENALTIES = np.array([1.0, 20.0])


@dataclass(frozen=True, eq=False)
class Noise(Value):
    """Kernel ridge of the logarithms of the first rows' leave-one-out errors.

    It sees their ranks and what was `predicted` of them, since errors often grow with the target.
    Ridge shrinks, so a size's logarithm is a multiple of its answer plus one of the prediction's
    rank. Those two `slopes` make the errors likeliest under Laplace's distribution.
    """

    predicted: np.ndarray = stored("dense[_]")
    scale: NumberScale = stored("NumberScale")
    member: Member = stored("Member")
    slopes: np.ndarray = stored("dense[2]")

    @classmethod
    def of(
        cls,
        ranks: np.ndarray,
        groups: np.ndarray,
        predicted: np.ndarray,
        errors: np.ndarray,
        blend: Trainer,
    ) -> "Noise":
        sizes, predicted = np.abs(errors[:_ROWS]), predicted[:_ROWS]
        scale = NumberScale.of(predicted)
        logs = np.log(sizes + (np.median(sizes) / 4 or sizes.mean() / 4 or 1.0))[:, None]
        weights, most = blend.weights[:_ROWS], min(blend.most, _LEARNING_ROWS)
        logs -= np.average(logs, axis=0, weights=weights)
        trainer = Trainer(logs, weights, blend.units[:_ROWS], slice(1), most)
        X = _patterns(ranks[:_ROWS], scale, predicted)
        learnt = members.of_ranks(trainer, X, np.append(groups, groups.max(initial=-1) + 1))
        member, left_out, _ = trainer.train("steps", learnt, X)
        return cls(predicted, scale, member, _slopes(np.c_[left_out, X[:, -1]], sizes, weights))

    def _check(self) -> None:
        require(self.member.patches.coef.shape == (len(self.predicted), 1), "the noise is damaged")

    def queried(self, trained_ranks: np.ndarray) -> Operator:
        X = _patterns(trained_ranks[: len(self.predicted)], self.scale, self.predicted)
        return self.member.kernel._operator(X)

    def sizes(self, rows: Operator, ranks: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Numbers that are in proportion to the errors. `rows` come from `queried`."""
        queries = _patterns(ranks, self.scale, predicted)
        answers = self.member.patches.values(rows.against(queries))
        typical = _patterns(np.zeros((1, 0)), self.scale, np.median(self.predicted)[None])[0, 0]
        return np.exp(np.c_[answers, queries[:, -1] - typical] @ self.slopes)


def _slopes(A: np.ndarray, sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    A = A - np.average(A, axis=0, weights=weights)
    sizes = weights * np.minimum(sizes, np.quantile(sizes, 0.99))

    def loss(slopes: np.ndarray) -> float:
        # The common factor is profiled out.
        factor = np.mean(sizes * np.exp(-A @ slopes))
        return len(A) * np.log(factor + 1e-300) + _PENALTIES @ slopes**2

    return optimize.minimize(loss, np.zeros(2), bounds=[(0, 2), (-1, 1)]).x


def _patterns(ranks: np.ndarray, scale: NumberScale, predicted: np.ndarray) -> np.ndarray:
    return np.hstack([ranks, 2 * scale.views(predicted)[0]])
