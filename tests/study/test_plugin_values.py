"""A plug-in's fingerprint depends on every value that it uses, and not on the process."""

import os
import sys
import textwrap

import numpy as np
import pytest

from evometric import run_experiment
from evometric.experiment import plan_experiment

IMPORTS = """
import abc, collections, dataclasses, datetime, decimal, enum, fractions, functools, logging
import operator, pathlib, re, threading
import numpy as np, pandas as pd, scipy.sparse, scipy.stats
"""
# Each defines VALUE, and is edited by replacing the placeholder `$` with 2 or 3.
DEFINITIONS = {
    "range": "VALUE = range($)",
    "path": "VALUE = pathlib.Path('weights$.npy')",
    "data frame": "VALUE = pd.DataFrame({'a': [1, $], 'b': ['x', None]})",
    "series index": "VALUE = pd.Series([1.0], index=['a$'])",
    "slice": "VALUE = slice($)",
    "slice constant": "def VALUE(x): return x[:$]",
    "bytes constant": "def VALUE(): return b'$'",
    "complex constant": "def VALUE(): return $j",
    "date": "VALUE = datetime.date(2020, 1, $)",
    "decimal": "VALUE = decimal.Decimal($)",
    "fraction": "VALUE = fractions.Fraction(1, $)",
    "pattern": "VALUE = re.compile('$')",
    "deque": "VALUE = collections.deque([$])",
    "default factory": "VALUE = collections.defaultdict(lambda: $)",
    "item getter": "VALUE = operator.itemgetter($)",
    "built-in method": "VALUE = {'a': $}.get",
    "ufunc": "VALUE = {2: np.minimum, 3: np.maximum}[$]",
    "object array": "VALUE = np.array([range($), None], object)",
    "date array": "VALUE = np.array(['2020-01-0$'], 'datetime64[D]')",
    "large array": "VALUE = np.zeros(300_000); VALUE[150_000] = $",
    "sparse matrix": "VALUE = scipy.sparse.csr_array([[0, $]])",
    "distribution": "VALUE = scipy.stats.norm($)",
    "seeded generator": "VALUE = np.random.default_rng($)",
    "set of functions": "VALUE = {lambda: 1, lambda: $}",
    "function attribute": "def VALUE(): pass\nVALUE.size = $",
    "cyclic list": "VALUE = [$]; VALUE.append(VALUE)",
    "enum": "class Size(enum.Enum):\n    SMALL = $\nVALUE = Size.SMALL",
    "slots": "@dataclasses.dataclass(slots=True)\nclass Options:\n    n: int\nVALUE = Options($)",
    "cached property": (
        "class VALUE(abc.ABC):\n    @functools.cached_property\n    def size(self): return $"
    ),
    "named tuple method": (
        "class Pair(collections.namedtuple('Pair', 'a b')):\n    def size(self): return $\n"
        "VALUE = Pair(0, 1)"
    ),
    "lookup by name": "SIZE = $\ndef VALUE(): return globals()['SIZE']",
    "stateless values": (
        "from random import choice\nfrom numpy.random import normal\n"
        "VALUE = [$, choice, normal, threading.Lock(), logging.getLogger('a'), {'a', 'b', 'c'}]"
    ),
}
CONFIG = {"data": "iris", "baselines": [], "seeds": 1}


def compute_run_key(name, number):
    namespace = {"__name__": "plugin"}
    source_code = IMPORTS + DEFINITIONS[name].replace("$", str(number))
    exec(source_code + "\ndef select(errors, n_parents, rng): return VALUE", namespace)
    return plan_experiment(CONFIG | {"selection": [namespace["select"]]}).runs[0].key


@pytest.mark.parametrize("name", DEFINITIONS)
def test_edited_value_changes_run_key(name):
    assert compute_run_key(name, 2) != compute_run_key(name, 3)


@pytest.mark.slow
def test_run_keys_are_equal_in_another_process(run_python):
    code = f"""
        import runpy
        module = runpy.run_path({__file__!r})
        print(*(module["compute_run_key"](name, 2) for name in module["DEFINITIONS"]))
    """
    keys = run_python(textwrap.dedent(code), env=os.environ | {"PYTHONHASHSEED": "1"}).split()
    expected = {name: compute_run_key(name, 2) for name in DEFINITIONS}
    assert dict(zip(DEFINITIONS, keys, strict=True)) == expected


@pytest.mark.parametrize(
    "body",
    [
        "from .sizes import SIZE; return SIZE",
        "from . import sizes; return sizes.SIZE",
        "from edited_package import sizes; return getattr(sizes, 'SI' + 'ZE')",
    ],
)
def test_edited_submodule_changes_run_key(body, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (package_directory := tmp_path / "edited_package").mkdir()
    (package_directory / "__init__.py").write_text(f"def select(errors, n_parents, rng): {body}")
    keys = []
    for size in (2, 2, 3):
        (package_directory / "sizes.py").write_text(f"SIZE = {size}")
        selector = __import__("edited_package").select
        keys.append(plan_experiment(CONFIG | {"selection": [selector]}).runs[0].key)
        for name in ("edited_package", "edited_package.sizes"):
            sys.modules.pop(name, None)
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.usefixtures("disable_figures")
def test_scorer_with_mutable_state_resumes_from_checkpoints(tmp_path):
    scorer_calls = []

    def score(y_true, y_pred):
        scorer_calls.append(None)
        assert len(scorer_calls) < 1000, "the run restarts at each checkpoint"
        return np.mean(y_true == y_pred)

    options = {"preset": "classic", "population_size": 4, "n_generations": 3, "n_jobs": 1}
    options |= {"scoring": score, "checkpoint_seconds": 0, "output": tmp_path}
    assert list(run_experiment(CONFIG | options)["stopped_by"]) == ["n_generations"]
