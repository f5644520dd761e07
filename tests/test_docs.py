"""Runs the code examples of the README, the manual and the public docstrings."""

import doctest
import re
from pathlib import Path

import pytest
from sklearn.datasets import load_wine

import evometric
from evometric.experiment import plan_experiment

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page_examples_run_and_links_resolve(page, run_command, disable_figures):
    wine_table = load_wine(as_frame=True).frame.rename(columns={"target": "cultivar"})
    for name in ("wines.csv", "new_wines.csv"):
        wine_table.to_csv(name, index=False)
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, namespace)
        elif language == "yaml":
            Path("study.yaml").write_text(code)
            assert plan_experiment("study.yaml").runs
            # One seed keeps the commands that read this file fast.
            Path("study.yaml").write_text(code.replace("seeds: 10", "seeds: 1"))
        elif language == "console":
            for line in re.findall(r"^\$ evometric (.*?)(?: +#.*)?$", code, re.MULTILINE):
                exit_code, _, stderr = run_command(*line.split())
                assert exit_code == 0, stderr
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), f"{link}#{anchor}"


# The example of `save` covers `load`.
@pytest.mark.parametrize("name", sorted(set(evometric.__all__) - {"load"}))
def test_public_name_has_passing_doctest(name, run_command, disable_figures):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(evometric, name)):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0
