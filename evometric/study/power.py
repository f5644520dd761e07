"""Warnings, before any run, that a study is too small for its tests to find anything."""

from collections.abc import Iterator
from typing import Any

from evometric.study.baselines import NO_SELECTION
from evometric.study.factors import (
    Pair,
    build_variants,
    get_panel_key,
    group_pairs_by_baseline,
    group_pairs_by_factor,
)
from evometric.study.plan import Plan
from evometric.study.ranking import N_RANKINGS
from evometric.study.statistics import MIN_T_TEST_SAMPLES, compute_min_wilcoxon_samples


def find_power_warnings(plan: Plan) -> list[str]:
    """Return a message for each kind of test that cannot be significant, whatever the results."""
    labels_by_panel: dict[str, list[dict[str, Any]]] = {}
    for run in plan.runs:
        key = get_panel_key(plan.config.adapter, run.labels)
        labels_by_panel.setdefault(key, []).append(run.labels)
    # Panels that have the same message, as most do, report it once.
    messages = (
        message for labels in labels_by_panel.values() for message in _check_panel(plan, labels)
    )
    return list(dict.fromkeys(messages))


def _check_panel(plan: Plan, run_labels: list[dict[str, Any]]) -> Iterator[str]:
    config = plan.config
    run_variants, _ = build_variants(config.parameters, run_labels)
    variants = list({variant.label: variant for variant in run_variants}.values())
    families = [*group_pairs_by_factor(variants).values()]
    baseline_families = group_pairs_by_baseline(variants)
    if not families and not baseline_families:
        return
    fitness_families = families + [
        pairs for method, pairs in baseline_families.items() if method == NO_SELECTION
    ]
    min_seeds = _compute_min_samples(fitness_families)
    if fitness_families and len(config.seeds) < min_seeds:
        yield (
            f"Too few seeds ({len(config.seeds)}) for a significant difference in fitness between "
            f"two methods. Set `seeds` to at least {min_seeds}."
        )
    has_fixed_folds = any(
        entry.fold_column for entry in config.data if entry.name == run_labels[0]["dataset"]
    )
    split_count = len({labels["fold"] for labels in run_labels})
    split_count *= 1 if has_fixed_folds else len(config.seeds)
    if config.adapter.has_data and split_count < MIN_T_TEST_SAMPLES:
        hint = "`fold_column` needs" if has_fixed_folds else "Add `seeds` or `folds`, for"
        yield (
            f"Too few splits ({split_count}) to test one data set's held-out results. {hint} at "
            f"least {MIN_T_TEST_SAMPLES}."
        )
    min_datasets = _compute_min_samples([*families, *baseline_families.values()])
    if 1 < len(plan.datasets) < min_datasets:
        noun = config.adapter.dataset_noun
        yield (
            f"Too few {noun} ({len(plan.datasets)}) for a significant difference between two "
            f"methods across them. Use at least {min_datasets}."
        )


def _compute_min_samples(families: list[list[Pair]]) -> int:
    """Return the rows that the largest family needs, or that a ranking needs for one winner."""
    return compute_min_wilcoxon_samples(max([N_RANKINGS, *map(len, families)]))
