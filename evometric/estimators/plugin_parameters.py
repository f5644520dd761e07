"""The types of the parameters that take a plug-in. Only a fit needs the modules behind them."""

from typing import Annotated, Any

from pydantic import AfterValidator

from evometric.data.scoring import resolve_scoring
from evometric.estimators.initial_metrics import parse_init
from evometric.evolution.plugins import CROSSOVERS, MUTATIONS, OPTIMIZERS, SELECTORS, SURVIVALS

Selection = Annotated[Any, AfterValidator(SELECTORS.resolve)]
Crossover = Annotated[Any, AfterValidator(CROSSOVERS.resolve)]
Mutation = Annotated[Any, AfterValidator(MUTATIONS.resolve)]
Optimizer = Annotated[Any, AfterValidator(OPTIMIZERS.resolve)]
Survival = Annotated[Any, AfterValidator(SURVIVALS.resolve)]
ScoringSpec = Annotated[Any, AfterValidator(resolve_scoring)]
InitSpec = Annotated[Any, AfterValidator(parse_init)]
