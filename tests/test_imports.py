"""Imports run one way, and heavy packages wait until they are needed."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "xlsmodel"
FILES = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))

# A part may import itself and the layers before its own.
LAYERS = [
    {"errors", "arrays", "blocks", "caching"},
    {"symbolic", "linalg"},
    {"problem"},
    {"arguments"},
    {"estimation"},
    {"simulation"},
    {"results"},
    {"form", "export", "bounds"},
    {"continuous"},
    {"model"},
    {"models", "linear", "studies", "comparison"},
    {"__init__"},
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
HEAVY = {"cvxpy", "joblib", "matplotlib", "narwhals", "numba", "pandas", "polars", "scipy.stats"}
HEAVY |= {"pint", "pyarrow", "uncertainties", "xarray"}


def imports(file, for_types=True):
    """The dotted name of everything that a file imports, inside functions too."""
    package = ".".join(["xlsmodel", *Path(file).parent.parts])
    tree = ast.parse((PACKAGE / file).read_text(encoding="utf-8"))
    if not for_types:
        tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING:")]
    for node in ast.walk(tree):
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


def test_no_module_imports_itself_through_others():
    modules = {
        ".".join(["xlsmodel", *Path(file).with_suffix("").parts]).removesuffix(".__init__"): file
        for file in FILES
    }
    needs = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(file)}
        for module, file in modules.items()
    }
    order = [*TopologicalSorter(needs).static_order()]  # which raises at a cycle, and names it
    assert set(order) >= modules.keys()


def test_only_the_convex_solver_imports_cvxpy():
    users = [f for f in FILES if "cvxpy" in {n.split(".")[0] for n in imports(f, for_types=False)}]
    assert [file for file in users if not file.startswith("estimation/solvers/convex/")] == []


def test_importing_the_package_loads_nothing_heavy():
    command = [sys.executable, "-c", "import sys, xlsmodel; print(*sys.modules)"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "xlsmodel" in loaded
    assert loaded & HEAVY == set()
