"""Random pseudo-linear models, through the public interface, against the dense oracle."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xlsmodel as xm
from tests import oracle

SHAPES = {
    "static": {"outputs": "y", "lags": 0},
    "lagged": {"outputs": "y", "lags": 2},
    "static system": {"outputs": "yz", "lags": 0},
    "lagged system": {"outputs": "yz", "lags": 1},
}
SOLVERS = ["newton", "acm"]
N = 16


@dataclass
class Example:
    """Equations ``output[t] = sum(parameter * variable[t - lag]) + constant``, with their data."""

    terms: dict  # output -> [(variable, lag)], each of which has a parameter of its own
    theta: np.ndarray
    data: dict
    sigma: dict
    equation_sigma: float

    def g(self, entries, theta):
        series = dict(zip(sorted(self.data), np.split(entries, len(self.data)), strict=True))
        coefficients, rows = iter(theta), []
        for output, terms in self.terms.items():
            first = max(lag for _, lag in terms)
            right = sum(next(coefficients) * series[v][first - lag : N - lag] for v, lag in terms)
            rows.append(series[output][first:] - right - 0.5)
        return np.concatenate(rows)

    @property
    def model(self):
        names = [f"p{k}" for k in range(len(self.theta))]
        unused = iter(names)
        equations = [
            f"{output}[t] = 0.5" + "".join(f" + {next(unused)}*{v}[t-{lag}]" for v, lag in terms)
            for output, terms in self.terms.items()
        ]
        return xm.Model(equations, parameters=names)

    @property
    def rows(self):
        return sum(N - max(lag for _, lag in terms) for terms in self.terms.values())

    def stacked(self, mapping):
        return np.concatenate([mapping[name] for name in sorted(self.data)])

    def problem(self, **errors):
        given = {"cov_x": self.stacked(self.sigma) ** 2, "cov_g": self.equation_sigma**2}
        return oracle.Problem(self.g, self.stacked(self.data), **(errors or given))

    def fit(self, solver):
        errors = {"sigma": self.sigma, "equation_sigma": self.equation_sigma}
        return self.model.fit(self.data, criterion="xls", solver=solver, **errors)


def example(seed, outputs, lags, equation_sigma=0.1, holes=False):
    rng = np.random.default_rng(seed)
    terms = {}
    for output in outputs:
        past = [(str(rng.choice(list(outputs))), lag) for lag in range(1, lags + 1)]
        terms[output] = [("u", 0), ("w", int(rng.integers(lags + 1))), *past]
    coefficients = {
        output: np.r_[rng.uniform(0.5, 1.5, 2), rng.uniform(-0.45, 0.45, lags)] for output in terms
    }
    truth = {name: rng.normal(size=N) for name in f"uw{outputs}"}
    for t in range(lags, N):
        for output in terms:
            values = [truth[variable][t - lag] for variable, lag in terms[output]]
            truth[output][t] = 0.5 + coefficients[output] @ values + equation_sigma * rng.normal()
    sigma = {name: rng.uniform(0.05, 0.15, N) for name in truth}
    if holes:
        sigma["w"][rng.choice(N, 4, replace=False)] = 0
        sigma["y"][rng.integers(N)] = 0
    data = {name: truth[name] + sigma[name] * rng.normal(size=N) for name in truth}
    if holes:
        for name, row in zip("uy", rng.choice(range(3, N - 3), 2, replace=False), strict=True):
            data[name][row] = np.nan
    return Example(terms, np.concatenate([*coefficients.values()]), data, sigma, equation_sigma)


def assert_agrees(fit, case, problem):
    theta = problem.minimise(case.theta)
    assert_allclose(fit.theta, theta, atol=1e-5)
    assert_allclose(fit.cost, problem.cost(theta), rtol=1e-6)
    assert_allclose(case.stacked(fit.presumed), problem.presumed(theta), atol=1e-5)
    cov = problem.linearized_cov(theta)[0]
    assert_allclose(fit.covariance("linearized"), cov, atol=1e-4 * cov.max())
    assert fit.dof == problem.dof(theta)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("equation_sigma", [0.1, 0.0], ids=["xls", "exact equations"])
@pytest.mark.parametrize("shape", SHAPES)
@settings(derandomize=True, deadline=None, max_examples=3)
@given(seed=st.integers(0, 999), holes=st.booleans())
def test_both_solvers_reach_the_minimum(shape, equation_sigma, solver, seed, holes):
    case = example(seed, **SHAPES[shape], equation_sigma=equation_sigma, holes=holes)
    assert_agrees(case.fit(solver), case, case.problem())


@pytest.mark.parametrize("shape", SHAPES)
def test_the_compiled_matrices_are_the_model(shape):
    case = example(0, **SHAPES[shape])
    entries, matrices = case.stacked(case.data), case.model.compile(N).A
    g = oracle.pseudo_linear([matrices[k] for k in range(len(entries) + 1)])
    assert_allclose(g(entries, case.theta), case.g(entries, case.theta), atol=1e-12)


@pytest.mark.parametrize("solver", SOLVERS)
def test_unstructured_matrices(solver):
    rng = np.random.default_rng(1)
    matrices, truth, theta = rng.normal(size=(10, 7, 3)), rng.normal(size=9), [0.7, -1.2]
    matrices[0, :, 0] -= oracle.pseudo_linear(matrices)(truth, theta)
    sigma = np.r_[0, rng.uniform(0.02, 0.05, 8)]
    x = np.r_[(truth + sigma * rng.normal(size=9))[:-1], np.nan]
    fit = xm.Model.from_matrices(list(matrices)).fit(
        {"x": x}, sigma={"x": sigma}, equation_sigma=0.1, criterion="xls", solver=solver
    )
    problem = oracle.Problem(matrices, x, sigma**2, 0.01)
    assert_allclose(fit.theta, problem.minimise(theta), atol=1e-5)
    assert_allclose(fit.presumed["x"], problem.presumed(fit.theta), atol=1e-5)


@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_cost_of_acm_never_rises(shape, holes):
    history = np.array(example(2, **SHAPES[shape], holes=holes).fit("acm").history)
    assert len(history) > 2
    assert np.all(np.diff(history) <= 1e-12 * history[0])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("g", "criterion", "limit"), [(1e-8, "ls", {"cov_g": 1}), (1e8, "stls", {"cov_x": 1})]
)
def test_extreme_weights_give_the_classical_estimates(shape, g, criterion, limit):
    case = example(3, **SHAPES[shape], equation_sigma=0.0)
    expected = case.problem(**limit).minimise(case.theta)
    assert_allclose(
        case.model.fit(case.data, weights=xm.Weights(g=g, x=1)).theta, expected, atol=1e-5
    )
    sigma = dict.fromkeys(case.data, 1.0) if criterion == "stls" else None
    assert_allclose(
        case.model.fit(case.data, sigma, criterion=criterion).theta, expected, atol=1e-6
    )


def random_weight(rng, size):
    root = rng.normal(size=(size, size)) / np.sqrt(size)
    return 100 * (np.eye(size) + root @ root.T)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("joint", [False, True], ids=["two matrices", "joint"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_full_weight_matrices(shape, joint, solver):
    case, rng = example(4, **SHAPES[shape]), np.random.default_rng(4)
    sizes = case.rows, N * len(case.data)
    if joint:
        W = random_weight(rng, sum(sizes))
        weights = xm.Weights(joint=W)
    else:
        Wg, Wx = (random_weight(rng, size) for size in sizes)
        W, weights = scipy.linalg.block_diag(Wg, Wx), xm.Weights(g=Wg, x=Wx)
    fit = case.model.fit(case.data, weights=weights, solver=solver)
    assert_agrees(fit, case, case.problem(joint=np.linalg.inv(W)))
