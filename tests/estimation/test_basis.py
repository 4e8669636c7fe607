"""State-space models: how many numbers it takes to fix a basis follows from the theory."""

import numpy as np
import pytest

import xlsmodel as xm

RNG = np.random.default_rng(0)
TABLE = {"u": RNG.normal(size=120), "y": RNG.normal(size=120)}


def state_space(order):
    shapes = {"s": order, "A": (order, order), "B": order, "C": order}
    text = "s[t] = A @ s[t-1] + B*u[t]; y[t] = C @ s[t]"
    return xm.Model(text, parameters="A B C", latent="s", shapes=shapes)


@pytest.mark.parametrize("order", [2, 3, 5])
def test_the_freedom_of_a_basis_is_counted(order):
    """Any change of basis; those that keep the errors independent; rotations; those keeping C."""
    turns = order * (order - 1) // 2
    for options, ways in [
        ({"sigma": {"y": 0.1}}, order**2),
        ({}, turns + order),
        ({"equation_sigma": 1.0}, turns),
        ({"sigma": {"y": 0.1}, "fixed": {"C": np.eye(order)[0]}}, order**2 - order),
    ]:
        with pytest.raises(xm.IdentifiabilityError, match=rf"basis of the latent s.*Hold {ways} "):
            state_space(order).fit(TABLE, **options)


def test_two_factors_can_be_rotated():
    model = xm.Model(
        "y = L @ f; f = 0", parameters="L", latent="f", shapes={"y": 5, "f": 2, "L": (5, 2)}
    )
    sigmas = [xm.ESTIMATE] * 5 + [1, 1]
    with pytest.raises(xm.IdentifiabilityError, match=r"f\[0\] and f\[1\] is not fixed.*Hold 1 "):
        model.fit({"y": RNG.normal(size=(50, 5))}, equation_sigma=dict(enumerate(sigmas)))


def test_a_canonical_form_is_fitted():
    model, true = state_space(2), {"A": [[0.8, 0.3], [-0.3, 0.6]], "B": [1, 0], "C": [1, 0.5]}
    data = model.simulate(true, {"u": TABLE["u"]}, {"y": 0.01}, rng=0).data
    fit = model.fit(data, {"y": 0.01}, fixed={"C": [1, 0], "A[0, 1]": 1, "A[1, 1]": 0})
    np.testing.assert_allclose(np.poly(fit.params["A"]), np.poly(true["A"]), atol=0.01)


def test_a_branch_can_fix_a_basis():
    """The second state is seen by itself only where x is large."""
    text = "s[t] = A @ s[t-1] + B*u[t]; y[t] = where(x[t] > 100, s[t, 1], s[t, 0])"
    model = xm.Model(text, "A B", latent="s", shapes={"s": 2, "A": (2, 2), "B": 2})
    true = {"A": [[0.8, 0.3], [-0.3, 0.6]], "B": [1, 0.5]}
    data = model.simulate(
        true, {"u": TABLE["u"], "x": np.arange(120) * 2.0}, {"y": 0.01}, rng=0
    ).data
    np.testing.assert_allclose(
        model.fit(data, {"y": 0.01}, start=true).params["A"], true["A"], atol=0.01
    )
