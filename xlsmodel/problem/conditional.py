"""A problem in which the values of its groups are known, which leaves an ordinary one."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from xlsmodel.blocks import Key, error_key
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.spec import Spec


def given_groups(problem: Problem, entries: Vector) -> Problem:
    """``entries`` have the values of some of the variables that run over labels.

    If any is a noise term they must have all of those, whose equations then go.
    """
    names = frozenset(problem.spec.by_label.keys() & entries.keys())
    if not names:
        return problem
    layout = replace(problem.layout, spec=_with_known(problem.spec, names))
    lost: set[Key] = {error_key(number) for number in problem.equations[len(layout.rows) :]}
    noise = replace(problem.noise, root=problem.noise.root.where(lambda p: p.row not in lost))
    return replace(
        problem,
        layout=layout,
        values=problem.values | {name: entries[name] for name in names},
        masked={n: mask for n, mask in problem.masked.items() if n in range(len(layout.rows))},
        gaps={name: mask for name, mask in problem.gaps.items() if name not in names},
        guesses={name: guess for name, guess in problem.guesses.items() if name not in names},
        noise=noise.with_gaps(
            {name: mask for name, mask in noise.gaps.items() if name not in names}
        ),
    )


def first_states(problem: Problem) -> Vector:
    """The unknown states that the records of a mesh start from, which stand before their rows."""
    names = problem.layout.preceded & problem.gaps.keys() if problem.readings else ()
    return {name: problem.gaps[name] & ~problem.layout.measured(name) for name in names}


def given_first_states(problem: Problem, entries: Vector) -> Problem:
    """With those known to have these values."""
    first = first_states(problem)
    values: Vector = {n: np.where(mask, entries[n], problem.values[n]) for n, mask in first.items()}
    gaps, free = (
        {name: mask & ~first.get(name, np.False_) for name, mask in each.items()}
        for each in (problem.gaps, problem.noise.gaps)
    )
    return replace(
        problem,
        values=problem.values | values,
        gaps=gaps,
        noise=problem.noise.with_gaps(free),
        diffuse_start={},
    )


@lru_cache(maxsize=32)
def _with_known(spec: Spec, names: frozenset[str]) -> Spec:
    return replace(
        spec,
        equations=spec.equations[: len(spec.equations) - len(names & spec.noise)],
        known=spec.known | names,
        latent=spec.latent - names,
        noise=spec.noise - names,
    )
