import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import thalweg as tw

from .support import ESTIMATORS, sample


def expected_failures(model):
    # The check's regression problem is so small that the exact method finishes it.
    if not isinstance(model, tw.SGDClassifier):
        return {}
    reason = "stochastic steps on copies of a row are not those on one weighted row"
    return {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([kind() for kind in ESTIMATORS], expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_feature_names_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())


def test_a_parallel_grid_search_over_a_pipeline():
    X, _ = sample(400, 2)
    frame, y = pd.DataFrame(X, columns=["a", "b"]), X[:, 0] * X[:, 1] > 0
    pipeline = make_pipeline(
        PolynomialFeatures(), tw.LogisticRegression(random_state=0)
    ).set_output(transform="pandas")
    grid = {
        "polynomialfeatures__degree": [1, 2],
        "logisticregression__solver": ["auto", tw.optim.Adam(0.05)],
    }
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=3).fit(frame, y)
    assert search.best_score_ > 0.9
    assert_array_equal(
        search.best_estimator_[-1].feature_names_in_, ["1", "a", "b", "a^2", "a b", "b^2"]
    )
