"""Shortcuts that bypass an estimator's methods are wrong for a subclass that changes them."""

import inspect

from sklearn.base import BaseEstimator

_LIBRARIES = "mercer", "sklearn"


def overridden(estimator: BaseEstimator) -> list[str]:
    """The methods of mercer's or scikit-learn's classes that the user's class defines anew."""
    bases = type(estimator).__mro__[:-1]
    theirs = [base for base in bases if base.__module__.partition(".")[0] in _LIBRARIES]
    inherited = {name for base in theirs for name in vars(base)}
    return [
        name
        for base in bases
        if base not in theirs
        for name, member in vars(base).items()
        if name in inherited and inspect.isroutine(member) and not _is_harmless(name)
    ]


def _is_harmless(name: str) -> bool:
    # scikit-learn writes the `set_*_request` methods into every subclass.
    return name.startswith("__") or name.endswith("_request")
