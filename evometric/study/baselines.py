"""The baselines that evolved methods are compared against. Each is a scikit-learn estimator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from evometric.arrays import Array
from evometric.data.scaling import ColumnScaler
from evometric.data.splits import TrainTestSplit
from evometric.data.task import Task
from evometric.estimators.base import Estimator
from evometric.estimators.baselines import NCA, Cosine, Standardized
from evometric.estimators.index import IDistanceIndex
from evometric.estimators.initial_metrics import set_default_seed
from evometric.estimators.lmnn import LMNN, MultiMetricLMNN
from evometric.estimators.tuned_knn import TunedKNN
from evometric.estimators.validation import make_target
from evometric.evolution.registry import Registry, get_plugin_name, validate_options
from evometric.exceptions import ParameterError
from evometric.suggestions import format_suggestion

NO_SELECTION = "random"  # The baseline that is the study's estimator with random selection.
CLASSIFICATION_BASELINES = ("lmnn", "nca", "multi_lmnn")
# The baselines of an index, each with its value of `reference_points`.
PLACEMENT_BASELINES = {
    "kmeans": "kmeans",
    "random_rows": "random",
    "half_points": "half_points",
    "external_points": "external_points",
    "cluster_edges": "cluster_edges",
}
BOX_BASELINES = ("half_points", "external_points")  # They have 2 reference points per column.
N_TREES = 200


class BaselineSettings(NamedTuple):
    """The parameters that a built-in baseline shares with the method it is compared against."""

    task: Task = "classification"
    k: int = 3
    p: float = 2.0
    n_components: int | None = None
    seed: int = 0
    n_references: int | None = None
    n_jobs: int | None = None
    standardize: bool = True

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], task: Task, seed: int) -> Self:
        k, p, n_components = (parameters[name] for name in ("n_neighbors", "p", "n_components"))
        standardize = parameters.get("standardize", True)  # An index has no such parameter.
        return cls(task, k, p, n_components, seed, parameters["n_references"], None, standardize)


def _build_index(name: str, settings: BaselineSettings) -> IDistanceIndex:
    return IDistanceIndex(
        PLACEMENT_BASELINES[name],
        None if name in BOX_BASELINES else settings.n_references,
        n_neighbors=settings.k,
        p=settings.p,
        random_state=settings.seed,
        n_jobs=settings.n_jobs,
    )


def _build_forest(settings: BaselineSettings) -> Any:
    is_regression = settings.task == "regression"
    return (RandomForestRegressor if is_regression else RandomForestClassifier)(N_TREES)


_BUILT_IN: dict[str, Callable[[BaselineSettings], Any]] = {
    "euclidean": lambda settings: Standardized(settings.p, settings.task),
    "cosine": lambda settings: Cosine(),
    "lmnn": lambda settings: LMNN(settings.k, settings.n_components, n_jobs=settings.n_jobs),
    "nca": lambda settings: NCA(settings.n_components, random_state=settings.seed),
    "multi_lmnn": lambda settings: MultiMetricLMNN(
        settings.k, settings.n_components, n_jobs=settings.n_jobs
    ),
    "tuned_knn": lambda settings: TunedKNN(settings.task),
    "forest": _build_forest,
    NO_SELECTION: lambda settings: BaseEstimator(),  # Reserves the name, and accepts no options.
}
_FACTORIES = _BUILT_IN | {name: partial(_build_index, name) for name in PLACEMENT_BASELINES}
BASELINES = Registry("baseline", 0, _BUILT_IN)
BASELINES.entries |= _FACTORIES  # A placement's name is not reserved: a plug-in may be `kmeans`.


def register_baseline(name: str, baseline: Any = None) -> Any:
    """Register an estimator under a name that a config can list in `baselines`.

    Parameters
    ----------
    name : str
        Any name except that of a built-in baseline of a metric.
    baseline : estimator, type or callable, default=None
        A scikit-learn estimator, its class, or a function of the options that returns one. It
        receives standardized columns, unless the config has `standardize: false`. A predictor's
        predictions are scored, and a transformer is followed by the study's k-nearest-neighbor
        vote. Omit it to get a decorator.

    Returns
    -------
    baseline : estimator, type or callable
        The argument `baseline`, or a decorator if it is None.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> @register_baseline("svm")
    ... def svm(C=1.0):
    ...     return SVC(C=C)
    """
    return BASELINES.register(name, baseline)


@dataclass(frozen=True)
class Baseline:
    name: str
    plugin: Any  # The registered object, or None for a built-in baseline.
    options: Mapping[str, Any]
    standardize: bool = True  # Whether a plug-in gets standardized columns.

    @classmethod
    def from_spec(cls, spec: Any) -> "Baseline":
        """Return the baseline for a name, `{name: options}` or an estimator."""
        if callable(spec) or hasattr(spec, "fit"):
            baseline = cls(get_plugin_name(spec), spec, {})
        else:
            name, options = BASELINES.parse_spec(spec)
            entry = BASELINES.get_entry(name)
            plugin = None if entry is _FACTORIES.get(name.lower()) else entry
            baseline = cls(name.lower(), plugin, options)
        baseline.build_estimator(BaselineSettings())  # Validates the options before any run.
        return baseline

    @property
    def is_placement(self) -> bool:
        return self.plugin is None and self.name in PLACEMENT_BASELINES

    def build_estimator(self, settings: BaselineSettings) -> Any:
        if self.plugin is None:
            estimator = self._apply_options(_FACTORIES[self.name](settings))
        elif isinstance(self.plugin, BaseEstimator):
            estimator = self._apply_options(clone(self.plugin))
        else:
            validate_options(self.name, self.plugin, self.options, 0)
            estimator = self.plugin(**self.options)
        if self.plugin is not None and not _is_estimator(estimator):
            raise ParameterError(
                f"The baseline {self.name} must be an estimator with `fit` and either "
                f"`predict` or `transform`, got {estimator!r}."
            )
        # evometric's estimators scale columns internally. A baseline's own option has priority.
        scales_columns = isinstance(estimator, Estimator | TunedKNN)
        if scales_columns and not settings.standardize and "standardize" not in self.options:
            names = estimator.get_params().keys() & {"standardize"}
            estimator.set_params(**dict.fromkeys(names, False))
        is_clonable = hasattr(estimator, "get_params")
        return set_default_seed(estimator, settings.seed) if is_clonable else estimator

    def fit(self, settings: BaselineSettings, data: TrainTestSplit) -> Any:
        estimator = self.build_estimator(settings)
        if self.plugin is not None and self.standardize and not _requires_raw_columns(estimator):
            estimator = StandardizedEstimator(estimator, data.task)
        _fit_estimator(estimator, data.X, data.y, data.groups)
        return estimator

    def _apply_options(self, estimator: Any) -> Any:
        valid_options = list(estimator.get_params())
        if self.is_placement:  # Its other parameters would change the queries, or have no effect.
            valid_options = [] if self.name in BOX_BASELINES else ["n_references"]
        for option in self.options:
            if option not in valid_options:
                suggestion = format_suggestion(option, valid_options)
                raise ParameterError(f"{self.name} has no option {option!r}. {suggestion}")
        return estimator.set_params(**self.options)


def _requires_raw_columns(estimator: Any) -> bool:
    """evometric's estimators scale columns internally, and some others reject negatives."""
    if isinstance(estimator, Estimator):
        return True
    return isinstance(estimator, BaseEstimator) and get_tags(estimator).input_tags.positive_only


def _is_estimator(candidate: Any) -> bool:
    has_output = hasattr(candidate, "predict") or hasattr(candidate, "transform")
    return hasattr(candidate, "fit") and has_output


def _fit_estimator(estimator: Any, X: Array, y: Array, groups: Array | None) -> None:
    """Fit an estimator, with `groups` if its `fit` has that parameter."""
    estimator.fit(X, y, **({"groups": groups} if has_fit_parameter(estimator, "groups") else {}))


def _make_method_check(method_name: str) -> Callable[[Any], bool]:
    return lambda wrapper: hasattr(wrapper.estimator, method_name)


class StandardizedEstimator(BaseEstimator):
    """Applies the built-in methods' `ColumnScaler` before `estimator`, which it fits in place.

    Unlike a Pipeline, it accepts an estimator that has no scikit-learn tags.
    """

    def __init__(self, estimator: Any, task: Task) -> None:
        self.estimator = estimator
        self.task = task

    def fit(self, X: Array, y: Array, groups: Array | None = None) -> Self:
        self.scaling_ = ColumnScaler.from_data(X, make_target(y, self.task))
        _fit_estimator(self.estimator, self.scaling_(X), y, groups)
        return self

    @available_if(_make_method_check("predict"))  # type: ignore[untyped-decorator]
    def predict(self, X: Array) -> Any:
        return self.estimator.predict(self.scaling_(X))

    @available_if(_make_method_check("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Array) -> Any:
        return self.estimator.predict_proba(self.scaling_(X))

    @available_if(_make_method_check("transform"))  # type: ignore[untyped-decorator]
    def transform(self, X: Array) -> Any:
        return self.estimator.transform(self.scaling_(X))
