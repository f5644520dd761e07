import numpy as np
import pandas as pd
import pytest
from reference import SMALL_BUDGET, find_misclassified, make_xor_dataset

from evometric import EvoMetric, IDistanceIndex, ParetoMetric, load, save
from evometric.learning.metric.subsets.front import Front, FrontPoint

BUDGET = {"population_size": 16, "n_generations": 10}
OBJECTIVES = [("error", "n_features"), ("rank", "error"), ("error", "search_cost", "n_features")]


@pytest.mark.parametrize("objectives", OBJECTIVES, ids="-".join)
def test_front_points_are_nondominated_and_match_their_metrics(objectives, wine, tmp_path):
    X, y = wine
    save(ParetoMetric(objectives, **BUDGET).fit(X, y), tmp_path / "front")
    pareto_metric = load(tmp_path / "front")
    front = pareto_metric.front_
    assert set(front) == set(objectives)
    assert len(front) > 1
    for _, row in front.iterrows():
        assert (front <= row).all(axis=1).sum() == 1
        metric = pareto_metric.choose(**row.drop("error"))
        L = metric.components_
        assert (
            metric.loo_error_ == row["error"] == pytest.approx(find_misclassified(X, y, L).mean())
        )
        measured_objectives = {"n_features": L.any(axis=0).sum(), "rank": np.linalg.matrix_rank(L)}
        if "search_cost" in row:
            Z = metric.transform(X)
            search_cost = IDistanceIndex(metric.reference_points_).fit(Z).search_cost(Z, 4)
            measured_objectives["search_cost"] = pytest.approx(search_cost, rel=0.02)
        assert all(row[name] == measured_objectives[name] for name in row.index[1:])
        save(metric, tmp_path / "metric")


@pytest.mark.slow
def test_subset_search_selects_interacting_features(rng):
    X, y = make_xor_dataset(rng, 300, 20)
    for metric in (
        ParetoMetric().fit(X, y).choose(n_features=2),
        EvoMetric(max_features=2).fit(X, y),
    ):
        assert list(np.flatnonzero(metric.components_.any(axis=0))) == [0, 1]


def test_rank_one_metric_learns_column_difference(rng):
    y = np.arange(300) % 2
    X = rng.normal(size=(300, 1)) * 10 + rng.normal(size=(300, 4)) + np.outer(y, [3, -3, 0, 0])
    metric = ParetoMetric(("error", "rank"), **BUDGET).fit(X, y).choose(rank=1)
    assert metric.loo_error_ < 0.05


def test_hypervolume_increases_and_front_is_independent_of_n_jobs(wine):
    serial_metric, parallel_metric = (ParetoMetric(n_jobs=n, **BUDGET).fit(*wine) for n in (1, 2))
    pd.testing.assert_frame_equal(serial_metric.front_, parallel_metric.front_, check_exact=True)
    first_hypervolume, *_, last_hypervolume = 1 - serial_metric.history_["best"]
    assert (
        first_hypervolume < last_hypervolume == pytest.approx(serial_metric.hypervolume_, abs=0.02)
    )


def test_choose_minimizes_feature_count_under_error_bound(wine):
    pareto_metric = ParetoMetric(**BUDGET).fit(*wine)
    front = pareto_metric.front_
    min_features = front.loc[front["error"] <= 0.1, "n_features"].min()
    assert pareto_metric.choose(error=0.1).max_features == min_features < front["n_features"].max()
    with pytest.raises(ValueError, match="The minimum values are n_features=1"):
        pareto_metric.choose(n_features=0)
    with pytest.raises(ValueError, match="'rank' is not an objective"):
        pareto_metric.choose(rank=1)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ParetoMetric(("rank", "n_features")), 'must contain "error"'),
        (ParetoMetric(("error",)), "at least one other objective"),
        (EvoMetric(max_features=3, preset="classic"), "dedicated search"),
    ],
)
def test_invalid_objectives_or_preset_raise(estimator, message, wine):
    with pytest.raises(ValueError, match=message):
        estimator.set_params(**SMALL_BUDGET).fit(*wine)


def test_hypervolume_does_not_select_points_by_held_out_error():
    points = [FrontPoint({"error": e, "rank": r}, e, None, None) for e, r in [(0.1, 3), (0.3, 1)]]
    front = Front(points, {"error": 1, "rank": 4})
    assert front.compute_hypervolume([0.1, 0.3]) == pytest.approx(0.9 / 4 + 0.7 / 2)
    assert front.compute_hypervolume([0.6, 0.2]) == pytest.approx(0.4 / 4 + 0.8 / 2)


def test_chosen_metric_loo_error_ignores_custom_scoring(wine):
    pareto_metric = ParetoMetric(scoring=10 - 10 * np.eye(3), **SMALL_BUDGET).fit(*wine)
    assert pareto_metric.choose(n_features=1).loo_error_ == pytest.approx(
        pareto_metric.front_["error"].max() / 10
    )
