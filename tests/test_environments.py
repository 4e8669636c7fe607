"""Read-only disks, every kind of worker, and consoles that know few characters."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import xlsmodel as xm

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
LINE = xm.Model("y = a + b*x", "a b")
X = np.linspace(0, 5, 30)
NOISE = np.random.default_rng(0).normal(0, 0.3, (4, 30))
DATA = {"x": X, "y": 1 + 2 * X + NOISE[0]}

SMOOTHING = """
import xlsmodel as xm, xlsmodel.linalg.kalman
print(xm.__file__)
print(*xm.models.local_level().fit({"y": [1, 3, 2, 4]}, {"y": 1}, 1, criterion="xls").presumed["y"])
"""


def test_a_lagged_fit_with_nowhere_to_keep_compiled_code(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "xlsmodel", tmp_path / "xlsmodel", ignore=ignored)
    blocked = tmp_path / "xlsmodel" / "linalg" / "__pycache__"
    blocked.touch()  # a file in place of the folder stops even the superuser
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    done = subprocess.run(
        [sys.executable, "-c", SMOOTHING],
        cwd=tmp_path,
        env={**os.environ, **places},
        capture_output=True,
        text=True,
    )
    assert not done.returncode, done.stderr
    source, values = done.stdout.splitlines()
    assert Path(source).resolve().is_relative_to(tmp_path.resolve())
    steps = np.diff(np.eye(4), axis=0)
    smoothed = np.linalg.solve(np.eye(4) + steps.T @ steps, [1, 3, 2, 4])
    assert_allclose(np.array(values.split(), float), smoothed)


def parallel_work(n_jobs):
    gappy = np.where(np.arange(120) == 50, np.nan, NOISE.ravel())
    lagged = xm.models.ar(1).fit({"y": gappy}, {"y": 0.1}, 0.3)
    weighted = LINE.fit(DATA, {"x": 0.1 + X / 50, "y": 0.3})
    study = xm.monte_carlo(LINE, [1, 2], {"x": X}, sigma={"y": 1}, runs=4, rng=1, n_jobs=n_jobs)
    return [
        dict(study.estimates["auto"]),
        dict(lagged.conf_int(method="profile", n_jobs=n_jobs)),
        dict(weighted.conf_int(method="profile", n_jobs=n_jobs)),
        dict(weighted.conf_int(method="bootstrap", n_jobs=n_jobs)),
    ]


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading", "sequential"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_every_back_end_gives_the_same(backend):
    alone, many = parallel_work(1), {"x": X, "y": 1 + 2 * X + NOISE}
    with joblib.parallel_config(backend=backend, max_nbytes=0):  # as if every record were long
        assert_equal(parallel_work(2), alone)
        fits = LINE.fit_many(many, constraints=lambda v: [v["a"] == 0], n_jobs=2)
    assert_allclose(fits.params["b"], many["y"] @ X / (X @ X))


def test_a_fit_whose_arrays_are_mapped_read_only(tmp_path):
    gappy = np.where(np.arange(120) == 50, np.nan, NOISE.ravel())
    fit = xm.models.ar(1).fit({"y": gappy}, {"y": np.linspace(0.1, 0.2, 120)}, 0.3)
    joblib.dump(fit, tmp_path / "fit")
    mapped = joblib.load(tmp_path / "fit", mmap_mode="r")
    for method in ("profile", "bootstrap"):
        assert_equal(dict(mapped.conf_int(method=method)), dict(fit.conf_int(method=method)))


def wording(path):
    """The text in a file, less its docstrings, escaped characters and what it draws on figures."""
    source = path.read_text(encoding="utf-8")
    tree, unprinted = ast.parse(source), set()
    for node in ast.walk(tree):
        match node:
            case ast.Expr(value=ast.Constant()) | ast.keyword(arg="label"):
                unprinted.update(ast.walk(node))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                if name in ("set", "colorbar") or name.endswith(("label", "title")):
                    unprinted.update(ast.walk(node))
    lines = source.split("\n")
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node not in unprinted:
            typed = "".join(lines[node.lineno - 1 : node.end_lineno])
            yield node.lineno, "".join(letter for letter in str(node.value) if letter in typed)


def test_all_that_can_be_printed_is_ascii():
    files = [*ROOT.glob("xlsmodel/**/*.py"), *ROOT.glob("gallery/*.py")]
    found = [(f.name, *place) for f in files for place in wording(f) if not place[1].isascii()]
    assert found == []


def test_results_print_in_ascii():
    fit, form = LINE.fit(DATA, {"x": 0.1, "y": 0.3}), LINE.compile(5)
    results = [
        *(LINE, LINE.explain(), LINE.derive(), form, form.A),
        *(fit, fit.summary(), fit.params, fit.conf_int(), fit.diagnose(), fit.derived("a/b")),
        fit.predict({"x": [1.0, 2.0]}),
        LINE.fit_many({"x": X, "y": NOISE}),
        xm.compare({order: xm.models.ar(order) for order in (1, 2)}, {"y": NOISE.ravel()}),
        xm.monte_carlo(LINE, [1, 2], {"x": X}, sigma={"y": 1}, runs=4, rng=1),
    ]
    assert [
        text for each in results for text in (str(each), repr(each)) if not text.isascii()
    ] == []


@pytest.mark.parametrize("records", [1, 3])
@pytest.mark.parametrize("text", ["y = c + b*x", "c = y - b*x"])
def test_a_plot_with_an_unknown_scalar_in_each_record(text, records):
    tables = [{"x": X, "y": k + 2 * X + NOISE[k], "c": np.nan} for k in range(records)]
    axes = xm.Model(text, "b").fit(tables, {"y": 0.3}).plot(x="x")
    (panel,) = (each for each in axes if each.get_ylabel() == "y")
    design = np.c_[np.kron(np.eye(records), np.ones((30, 1))), np.tile(X, records)]
    *constants, slope = np.linalg.lstsq(design, np.hstack([table["y"] for table in tables]))[0]
    lines = [line.get_xydata().T for line in panel.lines if line.get_label() in ("fit", "presumed")]
    for (x, y), constant in zip(lines, constants, strict=True):
        assert_allclose(y, constant + slope * x, atol=1e-7)
    plt.close("all")
