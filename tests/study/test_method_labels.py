from functools import partial

import pytest
from deap import tools
from sklearn.svm import SVC

from evometric import Rank, Tournament, from_deap
from evometric.experiment import plan_experiment


@pytest.mark.parametrize(
    ("key", "spec", "label"),
    [
        ("selection", "tournament", "tournament"),
        ("selection", {"tournament": {"size": 2}}, "tournament(size=2)"),
        ("selection", Tournament(), "tournament"),
        ("selection", Rank(1.8), "rank(pressure=1.8)"),
        ("selection", from_deap(tools.selTournament, tournsize=2), "selTournament(tournsize=2)"),
        ("selection", partial(tools.selBest, k=2), "selBest(k=2)"),
        ("baselines", {"lmnn": {"max_iter": 7}}, "lmnn(max_iter=7)"),
        ("baselines", SVC(), "svc"),
        ("baselines", SVC(C=5), "svc(C=5)"),
    ],
)
def test_label_shows_options(key, spec, label):
    plan = plan_experiment({"data": "iris", "seeds": 1, key: [spec]})
    assert label in [run.labels["method"] for run in plan.runs]
