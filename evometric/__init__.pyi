from .estimators.index import IDistanceIndex as IDistanceIndex
from .estimators.lmnn import LMNN as LMNN
from .estimators.lmnn import MultiMetricLMNN as MultiMetricLMNN
from .estimators.metric import EvoMetric as EvoMetric
from .estimators.pareto import ParetoMetric as ParetoMetric
from .estimators.predictors import EvoKNNClassifier as EvoKNNClassifier
from .estimators.predictors import EvoKNNRegressor as EvoKNNRegressor
from .estimators.scoring import loo_error as loo_error
from .evolution.deap_adapter import from_deap as from_deap
from .evolution.plugins import register_crossover as register_crossover
from .evolution.plugins import register_mutation as register_mutation
from .evolution.plugins import register_selector as register_selector
from .evolution.selection import SUS as SUS
from .evolution.selection import Rank as Rank
from .evolution.selection import Roulette as Roulette
from .evolution.selection import Tournament as Tournament
from .evolution.selection import Truncation as Truncation
from .experiment import run_experiment as run_experiment
from .report.convergence import plot_convergence as plot_convergence
from .storage.models import load as load
from .storage.models import save as save
from .study.results import load_results as load_results
from .tables.frame_estimator import TableEncoder as TableEncoder
from .tables.model import TableModel as TableModel
from .training.scoring import register_scoring as register_scoring

__version__: str
