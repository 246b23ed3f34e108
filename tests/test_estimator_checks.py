"""scikit-learn's own checks of the estimator contract, with no expected failure."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import mercer

ESTIMATORS = [mercer.SVC(), mercer.NuSVC(), mercer.SVR(), mercer.NuSVR(), mercer.OneClassSVM()]


@parametrize_with_checks(ESTIMATORS)
def test_contract(estimator, check):
    check(estimator)
