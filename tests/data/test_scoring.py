import numpy as np
import pytest
from reference import SMALL_BUDGET, make_xor_dataset
from sklearn import metrics
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from evometric import EvoMetric, register_scoring
from evometric.data.scoring import CONFUSION_SCORES, compute_confusion_matrix, resolve_scoring
from evometric.estimators.validation import attach_scorer, make_target


@register_scoring("class_recall")
def compute_class_recall(y_true, y_pred, label=0):
    return np.mean(y_pred[y_true == label] == label)


def compute_mean_cost(y, predicted):
    return (metrics.confusion_matrix(y, predicted) * [[0, 1], [5, 0]]).sum() / len(y)


# Each case is a scoring, and its expected loss as a function of (y_true, y_pred).
SCORING_CASES = {
    "name": ("f1", lambda y, p: 1 - metrics.f1_score(y, p, pos_label="yes")),
    "scorer": (
        metrics.make_scorer(metrics.precision_score, pos_label="no"),
        lambda y, p: 1 - metrics.precision_score(y, p, pos_label="no"),
    ),
    "function": (metrics.matthews_corrcoef, lambda y, p: 1 - metrics.matthews_corrcoef(y, p)),
    "plugin": (
        {"class_recall": {"label": "no"}},
        lambda y, p: 1 - compute_class_recall(y, p, "no"),
    ),
    "cost_matrix": ([[0, 1], [5, 0]], compute_mean_cost),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", SCORING_CASES)
def test_history_matches_scoring_loss(case, rng):
    scoring, loss = SCORING_CASES[case]
    X, y = make_xor_dataset(rng, 80, 3)
    y = np.where(y == y[0], "yes", "no")  # Classes appear in reverse sorted order.
    metric = EvoMetric(preset="classic", scoring=scoring, **SMALL_BUDGET).fit(X, y)
    y_pred = cross_val_predict(KNeighborsClassifier(3), metric.transform(X), y, cv=LeaveOneOut())
    assert metric.history_["best"].iloc[-1] == pytest.approx(loss(y, y_pred))
    assert metric.loo_error_ == pytest.approx(np.mean(y_pred != y))


@pytest.mark.parametrize("name", CONFUSION_SCORES)
@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_confusion_score_matches_sklearn(name, rng):
    """Class 0 is never predicted, class 3 never occurs, and class 4 does neither."""
    y_true, y_pred, weights = (
        rng.integers(3, size=90),
        rng.integers(1, 4, size=90),
        rng.random(90),
    )
    scorer = metrics.get_scorer(name)
    expected = scorer._score_func(y_true, y_pred, sample_weight=weights, **scorer._kwargs)
    assert CONFUSION_SCORES[name](
        compute_confusion_matrix(y_true, y_pred, weights, 5)
    ) == pytest.approx(expected)


@pytest.mark.parametrize("labels", [("a", "b"), (0, 1), ("2", "1"), (2, 4), ("9", "10")], ids=str)
def test_positive_class_is_1_or_last_label(labels):
    y = np.array(labels)[[0, 1, 1, 1, 1, 0]]
    target = attach_scorer(make_target(y, "classification"), resolve_scoring("recall"), y)
    assert target.score(np.eye(2)[[0, 1, 0, 0, 0, 0]]) == 0.25


def test_regression_scoring_matches_sklearn(rng):
    X = rng.normal(size=(60, 3))
    y = X[:, 0] + rng.normal(size=60)
    metric = EvoMetric(preset="classic", scoring="neg_mean_absolute_error", **SMALL_BUDGET).fit(
        X, y
    )
    y_pred = cross_val_predict(KNeighborsRegressor(3), metric.transform(X), y, cv=LeaveOneOut())
    assert metric.history_["best"].iloc[-1] == pytest.approx(np.abs(y_pred - y).mean())


def test_scorer_receives_probabilities_and_weights(rng):
    y, probabilities, weights = np.r_[1, rng.integers(2, size=49)], rng.random(50), rng.random(50)
    target = attach_scorer(
        make_target(y, None, sample_weight=weights), resolve_scoring("roc_auc"), y
    )
    loss = target.compute_error(np.column_stack([probabilities, 1 - probabilities]))
    assert loss == pytest.approx(1 - metrics.roc_auc_score(y, probabilities, sample_weight=weights))


@pytest.mark.parametrize("preset", ["islands", "classic"])
@pytest.mark.parametrize("costly_class", [0, 1])
def test_rank_one_metric_separates_costly_class(preset, costly_class, rng):
    """Class 0 is separated along the first column, and class 1 along the second."""
    y = np.arange(240) % 3
    X = rng.normal(size=(240, 2)) + 3 * np.eye(3, 2)[y]
    cost_matrix = 1 - np.eye(3)
    cost_matrix[costly_class] *= 30
    cost_matrix[:, costly_class] *= 30
    budget = {"population_size": 12, "n_generations": 25, "n_references": 0}
    weights = np.abs(
        EvoMetric(3, 1, preset=preset, scoring=cost_matrix, **budget).fit(X, y).components_[0]
    )
    assert weights[costly_class] > 2 * weights[1 - costly_class]


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ("f1_makro", "Did you mean 'f1_macro'"),
        ("f1", "f1 fails on this target"),
        ({"f1_macro": {"average": "micro"}}, "take no options"),
        (metrics.zero_one_loss, "Higher must be better"),
        ([[0, 1], [1, 0]], "one row and one column per class"),
    ],
)
def test_invalid_scoring_raises(scoring, message, wine):
    with pytest.raises(ValueError, match=message):
        EvoMetric(scoring=scoring, **SMALL_BUDGET).fit(*wine)
