"""A Recipe as a Python module.

The user's names and text reach it in two ways only: as the ``ascii`` of a string, and escaped in
its docstring. Every identifier is our own.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Mapping, Set
from functools import cache
from types import ModuleType
from typing import Any

from xlsmodel.blocks import Key, error_key
from xlsmodel.export.description import description
from xlsmodel.export.expressions import as_python
from xlsmodel.export.parts import band, curves, estimator, given, levels, rows, solver, starts
from xlsmodel.export.recipe import Recipe, make_recipe
from xlsmodel.problem.options import Options
from xlsmodel.symbolic.graph.nodes import Node, computed
from xlsmodel.symbolic.names import split_name
from xlsmodel.symbolic.printing import Prose
from xlsmodel.symbolic.spec import Spec

_WIDTH = 100
_POLYNOMIAL = {"argument", "constant", "add", "multiply"}
_DECORATORS = {given.with_limits.__name__}


def export(spec: Spec, options: Options) -> str:
    """See ``Model.export``."""
    recipe = make_recipe(spec, options)
    model = [_equation(recipe, number) for number in range(len(spec.equations))]
    functions, tables = _parts(recipe), _tables(recipe)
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
    kernel, spec = recipe.kernel, recipe.kernel.spec
    modules = [given, rows] if recipe.has_closed_rows else [given, band]
    modules += [curves] * (not kernel.linear_in_data) + [solver] + [levels] * bool(recipe.levels)
    search = "relaxed" if recipe.has_many_minima else "direct"
    search = search if kernel.linear_in_parameters else "survey"
    chosen = {"search": search, "starts": "sensed"} if spec.latent else {"starts": search}
    texts = {name: text for module in modules for name, text in _read(module)[1].items()}
    texts |= {role: _read(starts)[1][name].replace(name, role, 1) for role, name in chosen.items()}
    return texts | _read(estimator)[1]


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
    modules = (given, rows, band, curves, solver, levels, starts, estimator)
    lines = {
        ast.unparse(each)
        for module in modules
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
    lines, (value, *derivatives) = as_python(nodes, names)
    lines.append(f"g = {value}")
    texts = iter(derivatives)
    for name, table in tables.items():
        lines += _listing(name, "{}", [f"{key}: {next(texts)}" for key in table], _WIDTH - 4)
    lines.append(f"return g, {', '.join(tables)}")
    head = f"def equation_{number}(x: np.ndarray, p: np.ndarray, t: np.ndarray) -> tuple[Any, ...]:"
    if {node.operation for node in computed(nodes)} - _POLYNOMIAL:
        head = f"@with_limits\n{head}"
    return "\n    ".join([head, *lines])


def _tables(recipe: Recipe) -> dict[str, str]:
    """The assignment of each constant that the runtime declares."""
    kernel, sigma, spec = recipe.kernel, recipe.sigma, recipe.kernel.spec
    place = {name: k for k, name in enumerate(spec.variables)}

    def source(name: str) -> str:
        base, entry = split_name(name)
        if name in spec.latent:
            return "np.nan"
        return ascii((base, *entry) if base in spec.variable_shapes else name)

    def items(values: Mapping[str, float]) -> list[str]:
        return [f"{name!a}: {value!r}" for name, value in values.items()]

    variables = [f"({source(n)}, {sigma.get(n, 0.0)!a}, {recipe.gaps[n]!a})" for n in place]
    equations = [
        f"(equation_{number}, {[(place[slot.variable], slot.offset) for slot in equation.slots]}, "
        f"{sigma.get(error_key(number), 0.0)!a})"
        for number, equation in enumerate(spec.equations)
    ]
    curved = sorted(place[name] for name in kernel.curved_in if name in sigma)
    titles: dict[Key, str] = {error_key(n): spec.title(n) for n in range(len(spec.equations))}
    keys = [*place, *titles]
    scaled = [
        f"{', '.join(titles.get(key, str(key)) for key in level)!a}: {[*map(keys.index, level)]}"
        for level in recipe.levels
    ]
    tables = {
        "PARAMETERS": ("[]", map(ascii, kernel.free), None),
        "FIXED": ("{}", items(recipe.fixed), None),
        "START": ("{}", items(recipe.start), None),
        "LINEAR": (
            "[]",
            map(str, kernel.linear_parameters()),
            "The parameters that enter linearly.",
        ),
        "VARIABLES": (
            "[]",
            variables,
            "Each one's column and sigma, and what becomes of its gaps.",
        ),
        "LEVELS": ("{}", scaled, "The variables, and after them the equations, of each level."),
        "CURVED": ("[]", map(str, curved), "The noisy variables that enter nonlinearly."),
        "EQUATIONS": ("[]", equations, "Each one's function, x as (variable, shift), and sigma."),
    }
    return {
        name: "\n".join([f"# {note}"] * bool(note) + _listing(name, brackets, entries, _WIDTH))
        for name, (brackets, entries, note) in tables.items()
    } | {"SCALE_IS_UNKNOWN": f"SCALE_IS_UNKNOWN = {recipe.is_scale_unknown}"}


def _listing(name: str, brackets: str, entries: Iterable[str], width: int) -> list[str]:
    """The lines of an assignment: one if the entries fit on it, and otherwise one for each."""
    entries = [*entries]
    line = f"{name} = {brackets[0]}{', '.join(entries)}{brackets[1]}"
    if len(line) <= width:
        return [line]
    return [f"{name} = {brackets[0]}", *(f"    {entry}," for entry in entries), brackets[1]]
