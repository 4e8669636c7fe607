"""A Recipe as a Python module.

The user's names and text reach it in two ways only: as the ``ascii`` of a string, and escaped in
its docstring. Every identifier is our own.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Mapping, Set
from functools import cache
from itertools import pairwise
from types import ModuleType
from typing import Any

from xlsmodel.export.description import description
from xlsmodel.export.expressions import as_python
from xlsmodel.export.parts import (
    band,
    corners,
    curves,
    estimator,
    given,
    levels,
    pairs,
    relative,
    rows,
    solver,
    starts,
)
from xlsmodel.export.recipe import Recipe, make_recipe
from xlsmodel.export.tables import assignment, tables_of
from xlsmodel.problem.options import Options
from xlsmodel.symbolic.graph.nodes import Node, computed
from xlsmodel.symbolic.printing import Prose
from xlsmodel.symbolic.spec import Spec

_MODULES = (given, rows, band, curves, corners, solver, levels, starts, relative, estimator, pairs)
_POLYNOMIAL = {"argument", "constant", "add", "multiply", "imaginary_unit"}
_DECORATORS = {given.with_limits.__name__}


def export(spec: Spec, options: Options, complex_data: object) -> str:
    """See ``Model.export``."""
    recipe = make_recipe(spec, options, complex_data)
    model = [_equation(recipe, number) for number in recipe.titles]
    functions, tables = _parts(recipe), tables_of(recipe)
    used = _names_reached([*model, "estimate"], functions)
    parts = [
        f"{_docstring(description(recipe))}\n\n{_imports(used)}",
        *(text for name, text in functions.items() if name in used and name in _DECORATORS),
        *model,
        "\n".join(text for name, text in tables.items() if name in used),
        *(text for name, text in functions.items() if name in used and name not in _DECORATORS),
    ]
    return Prose("\n\n\n".join(parts) + "\n")


def _docstring(text: str) -> str:
    lines = (line.encode("unicode_escape").decode("ascii") for line in text.split("\n"))
    return '"""{}\n"""'.format("\n".join(lines).replace('"', r"\""))


def _parts(recipe: Recipe) -> dict[str, str]:
    """The text of each function that suits the model, by the name that it is to have."""
    kernel = recipe.kernel
    modules = [given, rows if recipe.has_closed_rows else band]
    modules += [curves] * (not kernel.linear_in_data) + [corners] * bool(kernel.cornered)
    modules += [solver, *[levels] * bool(recipe.levels), starts, relative, estimator]
    texts = {name: text for module in modules for name, text in _read(module)[1].items()}

    search = "relaxed" if recipe.has_many_minima else "direct"
    stages = ["estimate", *["reweighted"] * bool(recipe.relative), "best_fit"]
    stages += ["screened"] * (not kernel.linear_in_data) + ["sensed"] * bool(recipe.hidden)
    stages += [search if kernel.linear_in_parameters else "survey"]
    if recipe.is_complex:
        stages.insert(1, "estimate_parts")
        texts["estimate_parts"] = texts.pop("estimate").replace("estimate", "estimate_parts", 1)
        texts |= _read(pairs)[1]
    for stage, following in pairwise(stages):
        texts[stage] = texts[stage].replace("following(", f"{following}(")
    return texts


@cache
def _read(module: ModuleType) -> tuple[list[ast.Import | ast.ImportFrom], dict[str, str]]:
    """A module's imports from other packages, and the text of its functions and classes."""
    body = ast.parse(inspect.getsource(module)).body
    imports = [each for each in body if isinstance(each, ast.Import | ast.ImportFrom)]
    names = (each.name for each in body if isinstance(each, ast.FunctionDef | ast.ClassDef))
    return [each for each in imports if "xlsmodel" not in ast.unparse(each)], {
        name: inspect.getsource(getattr(module, name)).rstrip() for name in names
    }


def _names_reached(callers: Iterable[str], texts: Mapping[str, str]) -> set[str]:
    waiting, found = [*callers], set[str]()
    while waiting:
        names = {n.id for n in ast.walk(ast.parse(waiting.pop())) if isinstance(n, ast.Name)}
        waiting += [texts[name] for name in names - found if name in texts]
        found |= names
    return found


def _imports(used: Set[str]) -> str:
    lines = {
        ast.unparse(each)
        for module in _MODULES
        for each in _read(module)[0]
        if {alias.asname or alias.name for alias in each.names} <= used
    }
    own = sorted(line for line in lines if "numpy" not in line and "scipy" not in line)
    # Of two lines from one module, the longer holds the names of the other.
    own = [line for line in own if not any(o.startswith(f"{line},") for o in own)]
    return "\n".join([*own, "", "import numpy as np", *sorted(s for s in lines if "scipy" in s)])


def _equation(recipe: Recipe, number: int) -> str:
    """A function that gives g and its derivatives in x, in p, in both, and twice in x."""
    kernel = recipe.kernel
    template, places, columns = kernel.bindings[number]
    names = {node: f"x[{k}]" for k, node in enumerate(template.slot_nodes)}
    names[template.graph.arguments[-1]] = "t"
    for node, place, column in zip(template.parameter_nodes, places, columns, strict=True):
        held = recipe.fixed.get(kernel.spec.parameters[place])
        names[node] = f"p[{column}]" if column >= 0 else f"np.float64({held!r})"
    tables: dict[str, Mapping[Any, Node]] = {
        "in_x": template.data_jacobian,
        "in_p": {columns[k]: node for k, node in template.jacobian.items()},
        "in_xp": {(slot, columns[k]): node for (slot, k), node in template.mixed.items()},
        "in_xx": template.data_hessian,
    }
    nodes = [template.value, *(node for table in tables.values() for node in table.values())]
    lines, (value, *derivatives) = as_python(
        [*map(template.taken, nodes)], names, bool(kernel.cornered)
    )
    lines.append(f"g = {value}")
    texts = iter(derivatives)
    for name, table in tables.items():
        lines += assignment(name, "{}", [f"{key}: {next(texts)}" for key in table], indent=4)
    lines.append(f"return g, {', '.join(tables)}")
    head = f"def equation_{number}(x: np.ndarray, p: np.ndarray, t: np.ndarray) -> tuple[Any, ...]:"
    if {node.operation for node in computed(nodes)} - _POLYNOMIAL:
        head = f"@with_limits\n{head}"
    return "\n    ".join([head, *lines])
