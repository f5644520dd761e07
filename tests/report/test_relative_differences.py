from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from evometric import run_experiment
from evometric.study.conclusions import compare_variants
from evometric.study.samples import Sample


def test_difference_across_datasets_is_relative(tmp_path, disable_figures):
    config = {"data": ["wine", "diabetes"], "preset": "classic", "n_references": 0, "n_jobs": 1}
    config |= {"population_size": 4, "n_generations": 1, "seeds": 2, "output": tmp_path}
    results = run_experiment(config | {"baselines": ["euclidean", "tuned_knn"]})
    mean_errors = results.pivot_table("test_error", "dataset", "method")
    statistics_table = pd.read_csv(tmp_path / "statistics.csv")
    statistics_table = statistics_table.query("group == 'all data sets'")
    assert statistics_table["difference"].isna().all()
    assert len(statistics_table) == 2
    for row in statistics_table.itertuples():
        first_errors, second_errors = mean_errors[row.first], mean_errors[row.second]
        expected = (2 * (first_errors - second_errors) / (first_errors + second_errors)).mean()
        assert row.relative_difference == pytest.approx(expected)
    assert "<th>relative_difference</th>" in (tmp_path / "report.html").read_text()


def test_friedman_does_not_mix_unpaired_variants(rng):
    """Two equal strategies under two values of `search_weight`, whose fitness differs."""
    scores = pd.DataFrame(rng.normal(np.array([0, 0, 9, 9]), 1, (10, 4)), columns=list("abcd"))
    assert (
        "Friedman" not in compare_variants("", "", Sample(scores), [("a", "b"), ("c", "d")]).summary
    )
    assert (
        "Friedman"
        in compare_variants("", "", Sample(scores), list(combinations("abcd", 2))).summary
    )
