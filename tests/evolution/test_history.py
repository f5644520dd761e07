import math

import numpy as np
import pytest

from evometric.evolution.history import summarize_errors, summarize_genes


@pytest.mark.parametrize("population_size", [1, 2, 19, 20, 64, 101])
@pytest.mark.parametrize("dtype", [np.float32, float, int])
def test_gene_statistics_match_a_sort(population_size, dtype, rng):
    genomes = (1000 + rng.standard_t(2, (population_size, 37)) * rng.uniform(0, 3, 37)).astype(
        dtype
    )
    genes, size = np.sort(genomes.astype(float), axis=0), math.ceil(0.95 * population_size)
    ranges = (genes[size - 1 :] - genes[: population_size - size + 1]).min(axis=0)
    expected = {"diversity": genes.std(axis=0).mean(), "converged": np.mean(ranges <= 5)}
    assert summarize_genes(genomes, 5) == pytest.approx(expected)


@pytest.mark.parametrize("errors", [[3, 1, np.nan, 5, np.inf], [1, 0, 4, 8], [0.0]])
def test_error_statistics_are_clipped_at_the_best_error(errors):
    values = np.maximum(np.array(errors)[np.isfinite(errors)], 2)
    expected = {"best": 2, "median": np.median(values), "worst": values.max()}
    assert summarize_errors(np.array(errors, float), 2) == expected
