"""scikit-learn's own checks of the estimator contract."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import mercer

ESTIMATORS = [
    mercer.SVC(),
    mercer.NuSVC(),
    mercer.SVR(),
    mercer.NuSVR(),
    mercer.OneClassSVM(),
    mercer.KernelRidge(),
    mercer.KernelRidge(0.1, kernel="rbf", n_centers=150, fit_intercept=True),
    mercer.KernelLogisticRegression(),
    mercer.RepresenterRegressor(),
    mercer.KernelPCA(),
    mercer.RBFNetworkRegressor(),
    mercer.RBFNetworkClassifier(),
    mercer.Nystroem(),
    mercer.RandomFourierFeatures(),
    mercer.KNeighborsClassifier(),
    mercer.KNeighborsRegressor(),
    mercer.RadiusNeighborsClassifier(),
    mercer.RadiusNeighborsRegressor(),
    mercer.NearestNeighbors(),
    mercer.KNeighborsTransformer(),
    mercer.LocalOutlierFactor(),
    mercer.LocalOutlierFactor(novelty=True),
    mercer.KernelDensity(),
    mercer.KNNImputer(),
    mercer.NadarayaWatson(),
    mercer.NadarayaWatson(1.0),
    mercer.GaussianProcessRegressor(),
    mercer.TableClassifier(tune_rows=0),
    mercer.TableRegressor(tune_rows=0),
]


def expected_failures(estimator):
    """A default that holds rows out is checked for weights with that choice fixed.

    A table model always holds rows out. Its weights are tested in `tables`.
    """
    is_table = isinstance(estimator, mercer.TableClassifier | mercer.TableRegressor)
    if is_table or (isinstance(estimator, mercer.NadarayaWatson) and estimator.bandwidth == "loo"):
        why = "A weighted row is held out whole, but its copies would be held out one by one."
        return {f"check_sample_weight_equivalence_on_{k}_data": why for k in ("dense", "sparse")}
    return {}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:n_components > n_samples", "ignore:specified nu")
@pytest.mark.filterwarnings(
    "ignore:The optimal value found", "ignore:lbfgs", "ignore:To .* unrelated"
)
# The checks give one row several targets, which a process with next to no noise cannot fit.
@pytest.mark.filterwarnings("ignore:GaussianProcessRegressor did not converge")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_contract(estimator, check):
    check(estimator)
