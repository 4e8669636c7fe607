"""Every installed solver with every atom that is rescaled, and answers that must be refused."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy import optimize

import xlsmodel as xm
from xlsmodel.estimation.solvers.convex import rescaling, subproblem, translate

LINE = xm.Model("y = a + b*x", "a b")
X = np.linspace(-1, 2, 9)
DATA = {"x": X, "y": 1 + 2 * X + np.random.default_rng(0).normal(0, 0.3, 9)}
SIGMA = {"y": 0.3}
# The atoms' argument: far from one in size, and through a dense matrix with zeros.
UNIT = 1e3
MIXING = UNIT * np.array([[1, 0], [0, 1], [1, -0.2]])
FORM = np.array([[2, 1, 0], [1, 2, 0], [0, 0, 1.0]])


def matrix(z, stack=np.array):
    return stack([[z[0], z[2]], [z[2], -z[1]]])


def singular(z):
    return np.linalg.svd(matrix(z), compute_uv=False)


def huber(z):
    return np.where(abs(z) < UNIT, z**2, UNIT * (2 * abs(z) - UNIT))


# The cone that each needs, its form in cvxpy, and its form in numpy.
ATOMS = {
    "abs": ("linear", cp.abs, np.abs),
    "abs on the right": ("linear", lambda z: cp.abs(z @ FORM), lambda z: abs(z @ FORM)),
    "abs of a dot": ("linear", lambda z: cp.abs(FORM[0] @ z), lambda z: abs(FORM[0] @ z)),
    "maximum": ("linear", lambda z: cp.maximum(z, UNIT), lambda z: np.maximum(z, UNIT)),
    "minimum": ("linear", lambda z: -cp.minimum(z, 3 * UNIT), lambda z: -z.clip(None, 3 * UNIT)),
    "max": ("linear", cp.max, np.max),
    "min": ("linear", lambda z: -cp.min(z), lambda z: -z.min()),
    "norm1": ("linear", cp.norm1, np.abs),
    "norm_inf": ("linear", cp.norm_inf, lambda z: abs(z).max()),
    "sum_largest": ("linear", lambda z: cp.sum_largest(z, 2), lambda z: np.sort(z)[1:]),
    "square": ("quadratic", cp.square, np.square),
    "sum_squares": ("quadratic", cp.sum_squares, np.square),
    "quad_form": ("quadratic", lambda z: cp.quad_form(z, FORM), lambda z: z @ FORM @ z),
    "huber": ("quadratic", lambda z: cp.huber(z, UNIT), huber),
    "quad_over_lin": ("conic", lambda z: cp.quad_over_lin(z[0], z[1]), lambda z: z[0] ** 2 / z[1]),
    "norm2": ("conic", cp.norm2, np.linalg.norm),
    "pnorm": ("conic", lambda z: cp.pnorm(z, 3), lambda z: np.linalg.norm(z, 3)),
    "exact pnorm": (
        "conic",
        lambda z: cp.pnorm(z, 3, approx=False),
        lambda z: np.linalg.norm(z, 3),
    ),
    "sqrt": ("conic", lambda z: -cp.sqrt(z), lambda z: -np.sqrt(z)),
    "inv_pos": ("conic", cp.inv_pos, np.reciprocal),
    "exact power": ("conic", lambda z: cp.power(z, 1.7, approx=False), lambda z: z**1.7),
    "log": ("conic", lambda z: -cp.log(z), lambda z: -np.log(z)),
    "log1p": ("conic", lambda z: -cp.log1p(z), lambda z: -np.log1p(z)),
    "small log1p": ("conic", lambda z: -cp.log1p(z / UNIT), lambda z: -np.log1p(z / UNIT)),
    "normNuc": ("conic", lambda z: cp.normNuc(matrix(z, cp.bmat)), singular),
    "sigma_max": ("conic", lambda z: cp.sigma_max(matrix(z, cp.bmat)), lambda z: singular(z)[0]),
    "lambda_max": (
        "conic",
        lambda z: cp.lambda_max(matrix(z, cp.bmat)),
        lambda z: np.linalg.eigvalsh(matrix(z))[1],
    ),
    "lambda_sum_largest": (
        "conic",
        lambda z: cp.lambda_sum_largest(cp.diag(z), 2),
        lambda z: np.sort(z)[1:],
    ),
}
# What the solvers that come with cvxpy can take. Any other must be right or refuse.
CONES = {
    "SCIPY": {"linear"},
    "HIGHS": {"linear", "quadratic"},
    "OSQP": {"linear", "quadratic"},
    "SCS": {"linear", "quadratic", "conic"},
    "CLARABEL": {"linear", "quadratic", "conic"},
}


@cache
def reference(name, loss):
    """A weight that makes the atom matter, the minimum by nested searches, and the atom there."""

    def atom(theta):
        return np.sum(ATOMS[name][2](MIXING @ theta))

    def cost(*theta):
        errors = (DATA["y"] - theta[0] - theta[1] * X) / 0.3
        return loss(errors).sum() + weight * atom(theta)

    def least(function, low, high):
        return optimize.minimize_scalar(function, bounds=(low, high), options={"xatol": 1e-9})

    def best_a(b):
        return least(lambda a: cost(a, b), 0.2 * b + 1e-9, 4)

    weight = 1.43 / abs(atom([1.1, 2.1]) - atom([1, 2]))
    b = least(lambda b: best_a(b).fun, 0.5, 5).x
    theta = [best_a(b).x, b]
    return weight, theta, atom(theta)


@pytest.mark.parametrize("solver", cp.installed_solvers())
@pytest.mark.parametrize("name", ATOMS)
@pytest.mark.parametrize("use", ["penalty", "constraint", "penalty with L1"])
@pytest.mark.slow
def test_each_solver_with_each_atom(use, name, solver, capfd):
    cone, atom, _ = ATOMS[name]
    is_robust = use.endswith("L1")  # which also makes the true values unknowns of the subproblem
    weight, theta, level = reference(name, np.abs if is_robust else np.square)

    def term(v):
        return cp.sum(atom(MIXING @ cp.hstack([v["a"], v["b"]])))

    options = {"solver": xm.Convex(solver=solver), "loss": xm.L1() if is_robust else None}
    needed = {cone, "linear" if is_robust else "quadratic"}
    if use == "constraint":
        options["constraints"] = lambda v: [term(v) <= level]
        needed.add("linear" if cone == "linear" else "conic")
    else:
        options["penalty"] = lambda v: weight * term(v)
    try:
        fit = LINE.fit(DATA, SIGMA, **options)
    except xm.ModelError as error:
        assert "cannot take" in str(error) and not needed <= CONES.get(solver, set())
    except xm.ConvergenceError as error:
        # OSQP can circle the corner of a linear subproblem for ever, and must then say so.
        assert solver == "OSQP" and needed == {"linear"} and "user_limit" in str(error)
    else:
        assert_allclose(fit.theta, theta, atol=2e-5)
    assert capfd.readouterr() == ("", "")


def test_the_atoms_above_are_all_that_are_rescaled():
    def kinds(expression):
        return {type(expression)}.union(*map(kinds, expression.args))

    tried = set().union(*(kinds(atom(cp.Variable(3))) for _, atom, _ in ATOMS.values()))
    assert tried >= rescaling._HOMOGENEOUS | rescaling._POWERS


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "OSQP", "HIGHS"])
def test_total_variation_and_a_complex_equality(solver, capfd):
    level, convex = xm.Model("y = level", latent="level"), xm.Convex(solver=solver)
    penalty = "4*abs(level[t] - level[t-1])"
    fit = level.fit({"y": [0, 0.2, 5, 5.2]}, {"y": 1}, penalty=penalty, solver=convex)
    assert_allclose(fit.presumed["level"], [1.1, 1.1, 4.1, 4.1], atol=1e-6)

    y = DATA["y"] * (1 + 2j)
    fit = LINE.fit({"x": X, "y": y}, SIGMA, constraints="a + 1j*b == 2 - 1j", solver=convex)
    b = np.vdot(X - 1j, y - (2 - 1j)) / np.vdot(X - 1j, X - 1j)
    assert_allclose(fit.theta, [2 - 1j - 1j * b, b], atol=1e-6)

    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "OSQP", "HIGHS"])
def test_no_solver_prints(solver, capfd):
    convex = xm.Convex(solver=solver)
    LINE.fit(DATA, SIGMA, constraints="a + b <= 100", solver=convex)
    with pytest.raises(xm.InfeasibleError):
        LINE.fit(DATA, SIGMA, constraints=["a + b <= 1", "a + b >= 2"], solver=convex)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("solver", ["CLARABEL", "HIGHS"])
def test_a_solver_may_stop_within_its_tolerance_of_a_constraint(solver):
    implicit, convex = xm.Model("a*x + b*y + c = 0", "a b c"), xm.Convex(solver=solver)
    options = {"normalize": "a b", "constraints": "a + b <= -0.5", "start": {"a": -0.9, "b": 0.4}}
    a, b, _ = implicit.fit(DATA, {"x": 0.2, "y": 0.3}, solver=convex, **options).theta
    assert_allclose([a, b], np.roots([1, 0.5, -0.375]), atol=1e-4)


@pytest.mark.parametrize("loss", [None, xm.L1()], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": lambda v: 8 * cp.square(v["a"])},
        {"constraints": lambda v: [cp.square(v["a"]) + cp.square(v["b"]) <= 4]},
    ],
    ids=["penalty", "constraint"],
)
@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_wrong_rescaling_never_converges(factor, options, loss, monkeypatch):
    right = rescaling.Rescaling.__call__

    def wrong(self, expression):
        return right(self, expression) * (factor if type(expression) in rescaling._POWERS else 1)

    monkeypatch.setattr(rescaling.Rescaling, "__call__", wrong)
    with pytest.raises(xm.ConvergenceError):
        LINE.fit(DATA, SIGMA, loss=loss, solver=xm.Convex(max_iter=10), **options)


def test_a_wrong_translation_of_text_never_converges(monkeypatch):
    monkeypatch.setitem(translate._ATOMS, sympy.log, cp.log1p)
    with pytest.raises(xm.ConvergenceError, match=r"values of -30\*log\(a\)"):
        LINE.fit(DATA, SIGMA, penalty="-30*log(a)")


def test_a_solver_that_zeroes_an_absolute_value_never_converges(monkeypatch):
    honest = subproblem._status

    def lying(problem, solver, *rest):
        if solver == "OSQP":
            zeroed = [term.args[0] == 0 for term in absolute_values(problem.objective.expr)]
            problem = cp.Problem(problem.objective, problem.constraints + zeroed)
        return honest(problem, solver, *rest)

    def absolute_values(term):
        return (
            [term] if type(term) is cp.abs else [t for a in term.args for t in absolute_values(a)]
        )

    monkeypatch.setattr(subproblem, "_status", lying)
    level, osqp = xm.Model("y = level", latent="level"), xm.Convex(solver="OSQP")
    y = np.repeat([0, 1], 20) + np.random.default_rng(0).normal(size=40)
    with pytest.raises(xm.ConvergenceError, match="not the minimum"):
        level.fit({"y": y}, {"y": 1}, penalty="9*abs(level[t] - level[t-1])", solver=osqp)
    with pytest.raises(xm.ConvergenceError, match="not the minimum"):
        LINE.fit(DATA, SIGMA, penalty="abs(a - b)*exp(1)", start={"a": 1, "b": 1}, solver=osqp)


@pytest.mark.parametrize("solver", [xm.Convex(), xm.ACM(backend="cvxpy")], ids=["joint", "acm"])
def test_a_solver_that_never_moves_never_converges(solver, monkeypatch):
    def idle(problem, *_):
        for variable in problem.variables():
            variable.value = np.zeros(variable.shape)
        return ""

    monkeypatch.setattr(subproblem, "_status", idle)
    with pytest.raises(xm.ConvergenceError, match="no accurate answer"):
        LINE.fit(DATA, SIGMA, penalty="5*abs(a)", solver=solver)
