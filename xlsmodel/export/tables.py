"""The constants of exported code. The user's names are the ``ascii`` of strings in them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from xlsmodel.blocks import Key, error_key
from xlsmodel.export.recipe import Recipe
from xlsmodel.symbolic.names import split_name

_WIDTH = 100
_NOTES = {
    "PARTS": "The real parameters of each one that is reported.",
    "REAL_COLUMNS": "Each of these is the real part of a column times a factor.",
    "LINEAR": "The parameters that enter linearly.",
    "VARIABLES": "Each one's column and sigma, and what becomes of its gaps.",
    "LEVELS": "The variables, and after them the equations, of each level.",
    "RELATIVE": "The variables whose sigma is a share of their size.",
    "OUTPUTS": "For each equation that generates one of these, its place in x.",
    "CURVED": "The noisy variables that enter nonlinearly.",
    "CORNERED": "Those that meet a corner, of which no curvature gives warning.",
    "LEAD": "The samples before the record. Only noise terms, whose column is 0, have them.",
    "EQUATIONS": "Each one's function, x as (variable, shift), and sigma.",
}


class _Code(str):
    """Text of our own, which stands in a table without quotes."""

    def __repr__(self) -> str:
        return str(self)


def tables_of(recipe: Recipe) -> dict[str, str]:
    """The assignment of each constant that the parts declare."""
    kernel, spec, pairing = recipe.kernel, recipe.kernel.spec, recipe.pairing
    order: list[Key] = [*spec.variables, *map(error_key, recipe.titles)]
    place = {key: k for k, key in enumerate(order)}
    equations = {number: spec.equations[number] for number in recipe.titles}
    sources, sigmas, real_columns = _sources(recipe)
    pairs = (pairing.of(name) for name in recipe.model.variables)
    values: dict[str, Any] = {
        "PARAMETERS": [*kernel.free],
        "PARTS": {name: [*pairing.of(name)] for name in recipe.model.parameters},
        "FIXED": recipe.fixed,
        "START": recipe.start,
        "LINEAR": kernel.linear_parameters(),
        "REAL_COLUMNS": real_columns,
        "VARIABLES": [(sources[n], sigmas.get(n, 0.0), recipe.gaps[n]) for n in spec.variables],
        "LEVELS": {name: [place[key] for key in keys] for name, keys in recipe.levels.items()},
        "RELATIVE": [[place[n] for n in parts] for parts in pairs if parts[0] in recipe.relative],
        "OUTPUTS": {
            k: each.slots.index(each.output)
            for k, each in enumerate(equations.values())
            if each.output and each.output.variable in recipe.relative and not spec.doubt
        },
        "CURVED": sorted(place[name] for name in kernel.curved_in if name in sigmas),
        "CORNERED": sorted(place[name] for name in kernel.cornered),
        "LEAD": max((spec.depths[name] for name in recipe.noise), default=0),
        "EQUATIONS": [
            (
                _Code(f"equation_{number}"),
                [(place[slot.variable], slot.offset) for slot in equation.slots],
                sigmas.get(error_key(number), 0.0),
            )
            for number, equation in equations.items()
        ],
        "SCALE_IS_UNKNOWN": recipe.is_scale_unknown,
    }
    return {name: _constant(name, value) for name, value in values.items()}


def assignment(name: str, brackets: str, entries: Iterable[str], indent: int = 0) -> list[str]:
    """Its lines: one if the entries fit on it, and otherwise one for each."""
    entries = [*entries]
    line = f"{name} = {brackets[0]}{', '.join(entries)}{brackets[1]}"
    if indent + len(line) <= _WIDTH:
        return [line]
    return [f"{name} = {brackets[0]}", *(f"    {entry}," for entry in entries), brackets[1]]


def _constant(name: str, value: object) -> str:
    lines = [f"# {_NOTES[name]}"] if name in _NOTES else []
    if isinstance(value, Mapping):
        lines += assignment(name, "{}", (f"{key!a}: {each!a}" for key, each in value.items()))
    elif isinstance(value, list):
        lines += assignment(name, "[]", map(ascii, value))
    else:
        lines.append(f"{name} = {value!a}")
    return "\n".join(lines)


def _sources(recipe: Recipe) -> tuple[dict[str, object], dict[Key, object], dict[str, object]]:
    """Where each real variable and each sigma is read, and the columns that must first be made."""
    sources: dict[str, object] = dict.fromkeys(recipe.noise, 0.0)
    sources |= dict.fromkeys(recipe.hidden, _Code("np.nan"))
    made: dict[str, object] = {}
    for name in sorted(recipe.model.measured):
        base, entry = split_name(name)
        if base not in recipe.model.variable_shapes:
            base, entry = name, ()
        parts, headers = recipe.pairing.of(name), [base]
        if len(parts) == 2:
            headers = [f"re({base})", f"im({base})"]
            made |= zip(headers, [(base, 1 + 0j), (base, 0 - 1j)], strict=True)
        sources |= zip(parts, [(each, *entry) if entry else each for each in headers], strict=True)
    sigmas: dict[Key, object] = {}
    for key, sigma in recipe.sigma.items():
        gain = recipe.gains.get(key, 1.0)
        if isinstance(sigma, str) and gain != 1:
            made[f"{sigma} in each part"] = (sigma, gain)
            sigma = f"{sigma} in each part"
        sigmas[key] = sigma if isinstance(sigma, str) else gain * sigma
    return sources, sigmas, made
