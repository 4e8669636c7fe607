"""Every Python sample in the README and the manual runs, a page at a time."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import xlsmodel as xm

ROOT = Path(__file__).parent.parent
RECIPES = ROOT / "docs/recipes.md"
PAGES = [ROOT / "README.md", *sorted({*ROOT.glob("docs/*.md")} - {RECIPES})]
SAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run_and_print_what_the_page_shows(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for code, shown in SAMPLE.findall(page.read_text(encoding="utf-8")):
        exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not shown or printed.split() == shown.split()
    plt.close("all")


def recipes():
    """Each heading's sample, after the page's opening one."""
    opening, *sections = RECIPES.read_text(encoding="utf-8").split("\n### ")
    for section in sections:
        code = "".join(code for code, _ in SAMPLE.findall(opening + section))
        yield pytest.param(code, id=section.partition("\n")[0])


@pytest.mark.parametrize("code", list(recipes()))
def test_a_recipe_finds_the_truth_that_it_drew_from(code):
    namespace = {}
    exec(code, namespace)
    fit = namespace["fit"]
    values, errors = fit.params, fit.stderr
    if not fit.params:
        values, errors = fit.presumed, fit.presumed_stderr
    found = [(true, values[name], errors[name]) for name, true in namespace["true"].items()]
    for name, true in namespace.get("levels", {}).items():
        found.append((true, fit.sigma[name], fit.sigma_stderr[name]))
    for true, value, error in found:
        true = np.array([*true.values()] if isinstance(true, dict) else true)
        assert np.all(abs(value - true) <= 3.5 * error)
        assert np.max(error) < 0.5 * abs(true).max()  # or any value would pass


def test_the_examples_in_docstrings_hold():
    names = (module.name for module in pkgutil.walk_packages(xm.__path__, "xlsmodel."))
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in xm.__all__ if not re.search(rf"xlsmodel\.{name}\b", reference)] == []
