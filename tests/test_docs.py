"""Every Python sample in the README and the manual runs, a page at a time."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import xlsmodel as xm

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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


def test_the_examples_in_docstrings_hold():
    names = (module.name for module in pkgutil.walk_packages(xm.__path__, "xlsmodel."))
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in xm.__all__ if not re.search(rf"xlsmodel\.{name}\b", reference)] == []
