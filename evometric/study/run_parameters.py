"""Run parameters: everything that determines a run's result, except its method and its split."""

from typing import Any

from evometric import __version__
from evometric.data.scoring import RETRIEVAL_SCORES, resolve_scoring
from evometric.estimators.parameters import validate_arguments
from evometric.fingerprint import describe_value
from evometric.study.adapters import Adapter, get_adapter
from evometric.study.config import PLUGIN_PARAMETERS, Config
from evometric.study.datasets import Dataset, Source
from evometric.study.digests import compute_digest, to_jsonable

RunParameters = dict[str, Any]
# Keys that may change when a run resumes from its final state.
_RESUMABLE_KEYS = ("n_generations", "scores", "code of scores")


def build_run_parameters(
    config: Config, dataset: Source, parameters: dict[str, Any]
) -> RunParameters:
    defaults = config.adapter.estimator_class().get_params()
    non_default = {name: value for name, value in parameters.items() if value != defaults[name]}
    plugins = resolve_plugins(
        config.adapter,
        {name: non_default[name] for name in PLUGIN_PARAMETERS if name in non_default},
    )
    if config.split == "classes":
        non_default["split"] = config.split
    non_default |= {key: getattr(config, key) for key in config.adapter.config_keys}
    if not config.standardize:
        non_default["standardize"] = False
    if config.scores:
        non_default["scores"] = config.scores
        plugins["scores"] = list(map(resolve_scoring, config.scores))
    folds = get_fold_count(config, dataset)
    split_parameters = {"folds": folds} if folds else {"test_size": config.test_size}
    source_parameters = (
        {"data": dataset.compute_digest(), "task": dataset.task, **split_parameters}
        if config.adapter.has_data
        else {"code of the problem": dataset.compute_digest()}
    )
    run_parameters: RunParameters = to_jsonable(
        {
            "dataset": dataset.name,
            "estimator": config.estimator,
            **source_parameters,
            **non_default,
            **{
                f"code of {name}": compute_digest(describe_value(value))
                for name, value in plugins.items()
            },
            "evometric": __version__,
        }
    )
    return run_parameters


def get_fold_count(config: Config, dataset: Source) -> int | None:
    """Return the number of folds for each seed, or None for a single split."""
    return dataset.get_fold_count(config.folds) if isinstance(dataset, Dataset) else None


def resolve_plugins(adapter: Adapter, parameters: dict[str, Any]) -> dict[str, Any]:
    """Replace plug-in names with the plug-ins, which a worker process has not registered."""
    plugin_specs = {name: value for name, value in parameters.items() if name in PLUGIN_PARAMETERS}
    return parameters | validate_arguments(adapter.estimator_class, plugin_specs)


def can_resume_from(new: RunParameters, old: RunParameters) -> bool:
    """Return whether a run with parameters `old` is a prefix of one with parameters `new`."""
    is_compatible = all(
        old.get(key) == new.get(key) for key in old | new if key not in _RESUMABLE_KEYS
    )
    return is_compatible and get_generation_count(old) <= get_generation_count(new)


def get_generation_count(run_parameters: RunParameters) -> int:
    estimator = get_adapter(run_parameters["estimator"]).build_estimator(run_parameters.get("task"))
    parameters = {
        key: run_parameters[key] for key in run_parameters.keys() & estimator.get_params()
    }
    # A scoring plug-in may no longer be registered, and only retrieval scores affect the budget.
    if parameters.get("scoring") not in RETRIEVAL_SCORES:
        parameters.pop("scoring", None)
    estimator.set_params(**parameters)
    generation_count = estimator.n_generations
    return int(
        estimator.get_default_budget()["n_generations"]
        if generation_count is None
        else generation_count
    )


def describe_difference(old: RunParameters, candidates: list[RunParameters]) -> str:
    """Describe the first difference between `old` and the most similar of `candidates`."""
    differing_keys = [
        [key for key in old | candidate if old.get(key) != candidate.get(key)]
        for candidate in candidates
    ]
    nearest_index = min(range(len(candidates)), key=lambda i: len(differing_keys[i]))
    key = (
        "evometric"
        if "evometric" in differing_keys[nearest_index]
        else differing_keys[nearest_index][0]
    )
    if key == "data":
        return f"different data in {old['dataset']}"
    if key.startswith("code of"):
        return f"different {key}"
    old_value, new_value = (
        values.get(key, "the default") for values in (old, candidates[nearest_index])
    )
    return f"{key}={old_value}, but this config has {new_value}"
