"""A problem with one more equation for each input: the controller that may have made it."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy

from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.layout import build_layout
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.spec import Equation, Slot, Spec

# The share of an output's measurement error that the controller saw. No user's name is like it.
SEEN = "<seen>"


def with_controllers(problem: Problem, inputs: tuple[str, ...]) -> Problem:
    """Each input as a linear function of the outputs and of its own past, plus white noise.

    The new parameters follow the old ones, and so do the new levels.
    """
    old, noise = problem.layout, problem.noise
    noisy = tuple(sorted(problem.spec.sensors & noise.noisy))
    spec, values = _controlled(problem.spec, inputs, noisy), dict(problem.values)
    for name in noisy:
        values[_is_read(name)] = ~problem.gaps.get(name, np.False_) + 0 * values[name]
        values[_reading(name)] = values[name]
    lengths = tuple((n, old.lengths.get(n, old.samples)) for n in spec.variables)
    layout = build_layout(spec, lengths, old.records, old.preceded)
    sizes, added = {**problem.sizes, **layout.sizes}, [*layout.errors][len(old.errors) :]
    pieces = [Piece(key, key, 0, 0, sizes[key], 1.0) for key in added]
    noise = replace(
        noise,
        root=Stencil(noise.root.pieces + pieces, sizes),
        level_of={**noise.level_of, **{k: j for j, k in enumerate(added, len(noise.levels))}},
        levels=(*noise.levels, *((key,) for key in added)),
    )
    # An input that is generated has its gaps bridged, and so loses no row to them.
    has_gaps = not problem.gaps.keys().isdisjoint(inputs)
    masked: Vector = layout.joins | ({} if has_gaps else problem.masked)
    times: Vector = {n: problem.times.get(n, np.zeros((1, 1))) for n in layout.errors.values()}
    joint = replace(
        problem,
        layout=layout,
        values=values,
        noise=noise.with_gaps(problem.gaps if has_gaps else noise.gaps),
        masked=masked,
        times=times if problem.times else {},
        diffuse_start={},
    )
    # A controller cannot be seen at work on outputs that no row is left to tell of.
    dropped = {n: gaps & ~joint.noise.gaps.get(n, np.False_) for n, gaps in problem.gaps.items()}
    return joint.without_rows_of(dropped) if any(map(np.any, dropped.values())) else joint


def _reading(name: str) -> str:
    return f"<reading of {name}>"


def _is_read(name: str) -> str:
    return f"<{name} was read>"


@lru_cache(maxsize=32)
def _controlled(spec: Spec, inputs: tuple[str, ...], noisy: tuple[str, ...]) -> Spec:
    order, parameters, equations = max(spec.depths.values()), list[str](), list[Equation]()

    def gain() -> sympy.Symbol:
        parameters.append(f"<gain {len(parameters)}>")
        return sympy.Symbol(parameters[-1])

    def as_seen(name: str, lag: int) -> sympy.Expr:
        names = (name, _reading(name), _is_read(name))
        true, reading, is_read = (Slot(each, -lag).symbol for each in names)
        return true + sympy.Symbol(SEEN) * is_read * (reading - true) if name in noisy else true

    for name in inputs:
        lags = range(name in spec.instant, order + 1)  # what acts at once cannot answer at once
        seen = [as_seen(output, lag) for output in sorted(spec.sensors) for lag in lags]
        past = [Slot(name, -lag).symbol for lag in range(1, order + 1)]
        right = sympy.Add(*(gain() * term for term in (1, *seen, *past)))
        names = (name, *spec.sensors, *map(_reading, noisy), *map(_is_read, noisy))
        slots = (Slot(each, -lag) for each in names for lag in range(order + 1))
        read = [Slot(name), *(slot for slot in slots if slot.symbol in right.free_symbols)]
        text = f"the controller of {name}"
        equations.append(Equation(Slot(name).symbol, right, tuple(sorted(read)), text, Slot(name)))
    copies = {*map(_reading, noisy), *map(_is_read, noisy)}
    return replace(
        spec,
        equations=(*spec.equations, *equations),
        parameters=(*spec.parameters, *parameters, *[SEEN] * bool(noisy)),
        variables=tuple(sorted({*spec.variables, *copies})),
        known=(spec.known | copies) - {*inputs},
    )
