"""What the rows beside a peer are made of.

A row gives our call, the peer's, and a check that their answers agree. Our call is the whole
public one, with standard errors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import odrpack

COLUMNS = {"x": "sx", "y": "sy"}


class Row(NamedTuple):
    peer: str
    target: float
    ours: Callable
    theirs: Callable
    agree: Callable
    # Our default fit, where it does more than the peer and ``ours`` is another criterion's.
    default: Callable | None = None


def fitting(model, *arguments, **options):
    def call():
        fit = model.fit(*arguments, **options)
        return fit, fit.stderr

    return call


def odr(data, function, in_parameters, in_x, start):
    return odrpack.odr_fit(
        function, data["x"], data["y"], start, weight_x=data["sx"] ** -2, weight_y=data["sy"] ** -2,
        jac_beta=in_parameters, jac_x=in_x,
    )  # fmt: skip


def no_higher(ours, theirs):
    return bool(np.all(ours <= np.multiply(theirs, 1 + 1e-8)))


def signed(rng, low, high, size=None):
    return rng.choice([-1, 1], size) * rng.uniform(low, high, size)
