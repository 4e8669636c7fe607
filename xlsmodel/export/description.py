"""The docstring of an exported estimator: its model, its errors and its formulas."""

from __future__ import annotations

import textwrap

from xlsmodel.blocks import Key, error_key
from xlsmodel.export.expressions import as_python
from xlsmodel.export.recipe import Recipe
from xlsmodel.symbolic.printing import as_text, slot_text

# Formulas of more lines than this are left to the code, which has the same.
_MOST_LINES = 24

_COST = """\
With g = left - right, the estimate minimises over the parameters p and the true values x

    cost = sum((g / equation sigma)**2) + sum(u**2),    u = (x - reading) / sigma,

where a sigma of zero holds its term at zero. Its covariance is inv(H) M inv(H), which allows for
noisy inputs."""
_ROWS = """\
With g and T = dg/dx at a row's readings, J = dg/dp at its true values, and sums over the rows:

    gamma = equation sigma**2 + T' diag(sigma**2) T,    u = -sigma T g / gamma,
    cost = sum(g**2 / gamma),    S = sigma dT/dp g / gamma,    Z = J - S' (sigma T),
    M = sum(J J' / gamma),    H = sum(Z Z' / gamma - S' S)."""
_BAND = """\
For each p, the adjustments u and a multiplier m for each row, together z, make this stationary:

    L = sum(u**2) / 2 + sum(m g) - sum((equation sigma m)**2) / 2.

K, its Hessian in z, is a band, so the work is linear in the number of rows. With B = d2L/dz dp,

    dz/dp = -inv(K) B,    H = -B' inv(K) B,    M = H where m = 0."""
_LEVELS = """\
Each unknown variance makes the squares of its own errors add up to their mean, less the part that
fitting p absorbs. That is restricted likelihood. These equations join those for p in H and M."""
_RELATIVE = """\
A relative sigma is a share of the true value, less any part of that which is its own equation's
error. The fit is repeated until these weights settle, and the covariance takes them as given."""
_COMPLEX = """\
Each complex number is two real ones, and each part has half of the variance of a complex error."""
_CORNERS = """\
Each corner is rounded over a millionth of its argument's range. H is then taken by differences."""
_SCALED = " The sigmas hold up to a common factor, so it is scaled by cost / dof."
_BIAS = (
    "This is xlsmodel's criterion xls. Its default fit also removes the bias that this one has "
    "where a noisy input enters nonlinearly, where equation errors meet noise, gaps or hidden "
    "states in a recursion or a system, or where a parameter acts on an output or a noise term."
)


def description(recipe: Recipe) -> str:
    spec = recipe.model
    blocks = [
        "The extended least squares (XLS) estimator of",
        textwrap.indent(as_text(spec), "    "),
        "Call estimate(data) with a mapping from names to columns, and read its params and stderr."
        + "\nThe rows are one record, evenly spaced and in order." * spec.needs_order,
        _table(_names(recipe)),
        _COST + _SCALED * recipe.is_scale_unknown,
        _ROWS if recipe.has_closed_rows else _BAND,
        *[_LEVELS] * bool(recipe.levels),
        *[_RELATIVE] * bool(recipe.relative),
        *[_COMPLEX] * recipe.is_complex,
        *[_CORNERS] * bool(recipe.kernel.cornered),
        *(_formulas(recipe, number) for number in recipe.titles),
        textwrap.fill(_BIAS, 100),
    ]
    return "\n\n".join(blocks)


def _names(recipe: Recipe) -> list[tuple[str, str]]:
    spec = recipe.kernel.spec

    def error(key: Key) -> str:
        sigma = recipe.sigma.get(key)
        kind = "a noise term that reads 0, " * (key in recipe.noise)
        kind += "relative " * (key in recipe.relative) + "sigma"
        if any(key in level for level in recipe.levels.values()):
            return f"{kind} estimated"
        if isinstance(sigma, str):
            return f"{kind} in the column {sigma}"
        return f"{kind} {sigma:g}" if sigma else "exact"

    rows = [(name, f"parameter p[{k}]") for k, name in enumerate(recipe.kernel.free)]
    rows += [(name, f"fixed at {value:g}") for name, value in recipe.fixed.items()]
    for name in spec.variables:
        rows.append((name, "not measured" if name in recipe.hidden else error(name)))
    return rows + [(title, error(error_key(n))) for n, title in recipe.titles.items()]


def _table(rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"    {name:{width}}  {meaning}" for name, meaning in rows)


def _formulas(recipe: Recipe, number: int) -> str:
    """g and its first derivatives, in the user's names."""
    spec, (template, places, _) = recipe.kernel.spec, recipe.kernel.bindings[number]
    slots = [slot_text(spec, slot) for slot in spec.equations[number].slots]
    parameters = [spec.parameters[place] for place in places]
    names = dict(
        zip(template.graph.arguments, [*slots, *parameters, spec.index or "t"], strict=True)
    )
    wanted = {"g": template.value}
    wanted |= {f"dg/d{slots[k]}": node for k, node in template.data_jacobian.items()}
    wanted |= {f"dg/d{parameters[k]}": node for k, node in template.jacobian.items()}
    head = f"In {recipe.titles[number]}, the code's x is ({', '.join(slots)})"
    lines, texts = as_python([*map(template.taken, wanted.values())], names)
    lines += [f"{name} = {text}" for name, text in zip(wanted, texts, strict=True)]
    if len(lines) > _MOST_LINES:
        return textwrap.fill(f"{head}.", 100)
    return "\n".join([f"{head}, and", "", *(f"    {line}" for line in lines)])
