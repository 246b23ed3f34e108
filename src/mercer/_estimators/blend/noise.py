"""How large a regression's error is apt to be, from place to place."""

from dataclasses import dataclass

import numpy as np

from mercer._estimators.blend import members
from mercer._estimators.blend.members import Member, Teacher
from mercer._estimators.blend.scales import NumberScale
from mercer._operators.operator import Operator
from mercer._records.record import require, stored
from mercer._records.storable import Value

# The rows that it rests on, and those that its widths are learnt from.
_ROWS, _LEARNING_ROWS = 2800, 1400


@dataclass(frozen=True, eq=False)
class Noise(Value):
    """Kernel ridge of the logarithms of the first rows' leave-one-out errors.

    It sees their ranks and what was `predicted` of them, since errors often grow with the target.
    """

    predicted: np.ndarray = stored("dense[_]")
    scale: NumberScale = stored("NumberScale")
    member: Member = stored("Member")

    @classmethod
    def of(
        cls,
        ranks: np.ndarray,
        groups: np.ndarray,
        predicted: np.ndarray,
        errors: np.ndarray,
        most: int,
    ) -> "Noise":
        sizes, scale = np.abs(errors[:_ROWS]), NumberScale.of(predicted := predicted[:_ROWS])
        logs = np.log(sizes + (np.median(sizes) / 4 or sizes.mean() / 4 or 1.0))[:, None]
        teacher = Teacher(
            logs - logs.mean(), np.ones(len(logs)), slice(1), min(most, _LEARNING_ROWS)
        )
        X = _patterns(ranks[:_ROWS], scale, predicted)
        learnt = members.of_ranks(teacher, X, np.append(groups, groups.max(initial=-1) + 1))
        return cls(predicted, scale, teacher.train("steps", learnt, X).member)

    def _check(self) -> None:
        require(self.member.patches.coef.shape == (len(self.predicted), 1), "the noise is damaged")

    def operator(self, trained_ranks: np.ndarray) -> Operator:
        X = _patterns(trained_ranks[: len(self.predicted)], self.scale, self.predicted)
        return self.member.kernel._operator(X)

    def sizes(self, K: Operator, ranks: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Numbers that are in proportion to the errors. K is this one's `operator`."""
        queries = _patterns(ranks, self.scale, predicted)
        return np.exp(self.member.patches.values(K.against(queries))[:, 0])


def _patterns(ranks: np.ndarray, scale: NumberScale, predicted: np.ndarray) -> np.ndarray:
    return np.hstack([ranks, 2 * scale.views(predicted)[0]])
