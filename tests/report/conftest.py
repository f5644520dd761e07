import json

import numpy as np
import pytest

from evometric.experiment import plan_experiment
from evometric.study.manifest import get_record_path
from evometric.study.store import Store


@pytest.fixture
def write_study(tmp_path):
    """Return a function that stores invented runs for a config, and returns their directory.

    `get_errors` maps a run's labels to its training error in each generation, and to its held-out
    error. A generation has 10 evaluations.
    """

    def write_study(config, get_errors, **baseline_results):
        plan = plan_experiment(config | {"output": tmp_path / "study", "n_jobs": 1})
        Store(plan.config.output, plan, overwrite=True)
        for run in plan.runs:
            errors, test_error = get_errors(run.labels)
            results = {"test_error": test_error, "n_train": 700, "n_test": 300, "seconds": 1.0}
            record = {"measures": results | baseline_results}
            if not run.method.baseline:
                generations = np.arange(len(errors))
                history = dict.fromkeys(("best", "fitness", "training"), errors)
                history |= {"generation": generations.tolist()}
                history |= {"evaluations": (10 * generations + 10).tolist()}
                results |= {"final_best": errors[-1], "measure": "smooth leave-one-out error"}
                record = {"measures": results, "history": history}
            get_record_path(plan.config.output, run.key).write_text(json.dumps(record))
        return plan.config.output

    return write_study
