"""Imports run one way, and heavy packages wait until they are needed."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "xlsmodel"
FILES = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))

# A part may import itself and the layers before its own.
LAYERS = [
    {"errors", "arrays", "caching"},
    {"symbolic", "linalg"},
    {"problem"},
    {"estimation"},
    {"simulation"},
    {"results"},
    {"form"},
    {"model"},
    {"models", "linear", "studies", "comparison"},
    {"__init__"},
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
HEAVY = {"cvxpy", "joblib", "matplotlib", "narwhals", "numba", "pandas", "polars", "scipy.stats"}
HEAVY |= {"pint", "pyarrow", "uncertainties", "xarray"}


def imports(file):
    """The dotted name of everything that a file imports, inside functions too."""
    package = ".".join(["xlsmodel", *Path(file).parent.parts])
    for node in ast.walk(ast.parse((PACKAGE / file).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("file", FILES)
def test_imports_run_one_way(file):
    own = Path(file).parts[0].removesuffix(".py")
    assert own in HEIGHT, f"{own} has no place among the layers"
    for name in imports(file):
        top, part, *_ = f"{name}.__init__".split(".")
        if top == "xlsmodel" and part != own:
            assert HEIGHT.get(part, len(LAYERS)) < HEIGHT[own], f"{file} imports {name}"


def test_only_the_convex_solver_imports_cvxpy():
    users = [file for file in FILES if any(n.split(".")[0] == "cvxpy" for n in imports(file))]
    assert [file for file in users if not file.startswith("estimation/convex/")] == []


def test_importing_the_package_loads_nothing_heavy():
    command = [sys.executable, "-c", "import sys, xlsmodel; print(*sys.modules)"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "xlsmodel" in loaded
    assert loaded & HEAVY == set()
