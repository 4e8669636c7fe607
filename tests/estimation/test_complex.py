"""Complex data and parameters, against complex linear algebra and scipy.optimize."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares, minimize

import xlsmodel as xm

PLANE = xm.Model("y = a*u + b*v", "a b")
TRUTH = np.array([1 + 2j, -0.5 + 0.3j])


def circular(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


def plane(input_sigma=0.0, n=30):
    rng = np.random.default_rng(0)
    inputs = circular(rng, n, 2)
    y = inputs @ TRUTH + 0.1 * circular(rng, n)
    inputs = inputs + input_sigma * circular(rng, n, 2)
    return {"u": inputs[:, 0], "v": inputs[:, 1], "y": y}, inputs, y


def minimum(residuals, start):
    found = least_squares(
        lambda z: residuals(z).view(float), start, "3-point", xtol=1e-14, ftol=1e-14, gtol=1e-12
    )
    return found.x, 2 * found.cost


def as_real(covariance):
    """That of the real and then the imaginary parts, for a circular vector."""
    return np.block([[covariance.real, -covariance.imag], [covariance.imag, covariance.real]]) / 2


def test_least_squares():
    data, A, y = plane()
    fit = PLANE.fit(data)
    theta, (squares,), _, _ = np.linalg.lstsq(A, y)
    covariance = squares / 28 * np.linalg.inv(A.conj().T @ A)
    assert_allclose(fit.theta, theta)
    assert_allclose(fit.cost, squares)
    assert fit.dof == 56
    assert_allclose(fit.equation_sigma[0] ** 2, squares / 28)
    assert_allclose(fit.cov, as_real(covariance), atol=1e-14)
    assert_allclose(list(fit.stderr.values()), np.sqrt(np.diag(covariance).real))
    assert_allclose(fit.equation_errors[0], y - A @ theta)


def test_sigma_is_the_root_of_the_mean_squared_modulus():
    """Each part then has half the variance, and the cost is χ² on ``dof`` real numbers."""
    data, A, y = plane()
    fit = PLANE.fit(data, {"y": 0.1})
    theta, (squares,), _, _ = np.linalg.lstsq(A, y)
    assert_allclose(fit.cost, 2 * squares / 0.01)
    assert_allclose(fit.cov, as_real(0.01 * np.linalg.inv(A.conj().T @ A)), atol=1e-14)
    assert_allclose(fit.presumed["y"], A @ theta)
    assert_allclose(fit.adjustments["y"], A @ theta - y)
    assert_allclose(fit.sigma["y"], 0.1)
    leverages = (np.abs(np.linalg.qr(A)[0]) ** 2).sum(1)
    assert_allclose(fit.presumed_stderr["y"], 0.1 * np.sqrt(leverages))
    assert_allclose(fit.loglike, -squares / 0.01 - 30 * np.log(np.pi * 0.01))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"criterion": "tls"},
        {"solver": xm.ACM(max_iter=5000)},
        {"start": {"a": 1j, "b": 2}},
        {"start": {"a": 1 + 1j}},
    ],
    ids=str,
)
def test_total_least_squares(options):
    data, A, y = plane(0.1)
    fit = PLANE.fit(data, {("u", "v", "y"): 0.1}, **options)
    left, strengths, right = np.linalg.svd(np.c_[A, y], full_matrices=False)
    assert_allclose(fit.theta, -right[2, :2].conj() / right[2, 2].conj(), rtol=1e-5)
    assert_allclose(fit.cost, 2 * strengths[2] ** 2 / 0.01)
    nearest = left[:, :2] * strengths[:2] @ right[:2]
    assert_allclose(np.transpose([fit.presumed[name] for name in "uvy"]), nearest, atol=1e-5)


def test_an_estimated_common_level():
    data, A, y = plane(0.1)
    fit = PLANE.fit(data, {("u", "v", "y"): xm.ESTIMATE})
    assert_allclose(fit.sigma["u"], np.linalg.svd(np.c_[A, y])[1][2] / np.sqrt(28))


def test_an_estimated_level_beside_a_known_one():
    data, A, y = plane()
    fit = PLANE.fit(data, {"y": 0.05}, equation_sigma=xm.ESTIMATE)
    assert_allclose(fit.equation_sigma[0] ** 2, np.linalg.lstsq(A, y)[1][0] / 28 - 0.05**2, 1e-5)


def test_a_normalised_model_gives_the_last_singular_vector():
    data, A, y = plane(0.1)
    model = xm.Model("a*u + b*v + c*y = 0", "a b c")
    fit = model.fit(data, {("u", "v", "y"): 0.1}, normalize="a b c")
    _, strengths, right = np.linalg.svd(np.c_[A, y])
    assert_allclose(abs(right[2] @ fit.theta), 1)
    assert_allclose(np.linalg.norm(fit.theta), 1)
    assert_allclose(fit.cost, 2 * strengths[2] ** 2 / 0.01)
    assert fit.dof == 56
    assert np.isfinite(fit.cov).all()


def test_real_parameters():
    data, A, y = plane()
    fit = PLANE.fit(data, real="b")
    columns = np.c_[A, 1j * A[:, 0]]
    a, b, imaginary = np.linalg.lstsq(np.r_[columns.real, columns.imag], np.r_[y.real, y.imag])[0]
    assert_allclose(fit.theta, [a + 1j * imaginary, b])
    assert isinstance(fit.params["b"], float)
    assert (fit.dof, fit.cov.shape) == (57, (3, 3))
    with pytest.raises(xm.DataError, match="b is real"):
        PLANE.fit(data, real="b", fixed={"b": 1j})


def test_fixed_parameters():
    data, A, y = plane()
    fit = PLANE.fit(data, fixed={"b": 0.3j})
    assert_allclose(fit.theta, [*np.linalg.lstsq(A[:, :1], y - 0.3j * A[:, 1])[0], 0.3j])
    assert (fit.stderr["b"], fit.dof) == (0, 58)


def test_conjugates():
    data, A, y = plane()
    fit = xm.Model("y = a*u + conj(b*v)", "a b").fit(data)
    a, b = np.linalg.lstsq(np.c_[A[:, 0], A[:, 1].conj()], y)[0]
    assert_allclose(fit.theta, [a, b.conjugate()])


def test_gaps():
    data, A, y = plane(0.1)
    data["y"] = np.where(np.arange(30) == 4, np.nan, y)
    fit = PLANE.fit(data, {("u", "v", "y"): 0.1})
    null = np.linalg.svd(np.delete(np.c_[A, y], 4, axis=0))[2][2].conj()
    assert_allclose(fit.theta, -null[:2] / null[2], rtol=1e-7)
    assert_allclose(fit.presumed["y"][4], A[4] @ fit.theta)
    assert fit.dof == 54


def test_relative_errors_follow_the_modulus():
    data, A, y = plane()
    theta = TRUTH
    for _ in range(50):
        weights = 1 / np.abs(A @ theta)
        theta = np.linalg.lstsq(A * weights[:, None], y * weights)[0]
    assert_allclose(PLANE.fit(data, {"y": xm.Relative(0.05)}).theta, theta, rtol=1e-5)


def test_a_real_equation_of_complex_numbers():
    rng = np.random.default_rng(0)
    z = 1 + 2j + 3 * np.exp(1j * np.linspace(0, 4, 30)) + 0.1 * circular(rng, 30)
    fit = xm.Model("abs(z - c) = r", "c r").fit({"z": z}, {"z": 0.1}, real="r")
    (x, y, r), squares = minimum(lambda p: np.abs(z - p[0] - 1j * p[1]) - p[2], [1, 2, 3])
    assert_allclose(fit.theta, [x + 1j * y, r], rtol=1e-6)
    assert_allclose(fit.cost, 2 * squares / 0.01)
    assert fit.dof == 27


@pytest.mark.parametrize(
    ("equation", "real", "pole"),
    [
        ("y = a*exp(p*x)", None, lambda fit: fit.params["p"]),
        ("y = a*p**x", None, lambda fit: np.log(fit.params["p"])),
        ("y = a*exp((1j*p - d)*x)", "p d", lambda fit: 1j * fit.params["p"] - fit.params["d"]),
    ],
)
def test_a_damped_harmonic_needs_no_start(equation, real, pole):
    x = np.arange(60.0)
    y = (2 - 1j) * np.exp((-0.03 - 2.2j) * x) + 0.1 * circular(np.random.default_rng(0), 60)
    fit = xm.Model(equation, "a p" + " d" * bool(real)).fit({"x": x, "y": y}, real=real)
    z, squares = minimum(
        lambda z: (z[0] + 1j * z[1]) * np.exp((z[2] + 1j * z[3]) * x) - y, [2, -1, -0.03, -2.2]
    )
    assert_allclose([fit.params["a"], pole(fit)], z.view(complex), rtol=1e-6)
    assert_allclose(fit.cost, squares)


def test_a_resonance_with_noisy_frequencies():
    rng, w = np.random.default_rng(0), np.linspace(990, 1010, 40)
    y = (3 + 1j) / (w - 1002 - 1.5j) + 0.03 * circular(rng, 40)
    w = w + 0.05 * rng.normal(size=40)
    fit = xm.Model("y = a/(w - p)", "a p").fit({"w": w, "y": y}, {"w": 0.05, "y": 0.03})

    def residuals(z):
        a, p = z[:4].copy().view(complex)
        return np.r_[(z[4:] - w) / 0.05, (a / (z[4:] - p) - y) / 0.03 * np.sqrt(2)]

    z, cost = minimum(residuals, np.r_[3, 1, 1002, 1.5, w])
    assert_allclose(fit.theta, z[:4].view(complex), rtol=1e-5)
    assert_allclose(fit.cost, cost, rtol=1e-6)


@pytest.mark.parametrize("levels", [(0.5, 1.0), (xm.ESTIMATE, xm.ESTIMATE)], ids=["given", "found"])
def test_the_likelihood_of_a_noisy_recursion(levels):
    rng, n = np.random.default_rng(1), 120
    y = circular(rng, n)
    for t in range(1, n):
        y[t] += 0.9 * np.exp(0.7j) * y[t - 1]
    y += 0.5 * circular(rng, n)
    fit = xm.Model("y[t] = a*y[t-1]", "a").fit({"y": y}, {"y": levels[0]}, levels[1], initial=0)

    def deviance(z):
        sy, sg = z[2:] if len(z) > 2 else levels
        T = np.eye(n) - (z[0] + 1j * z[1]) * np.eye(n, k=-1)
        covariance = sg**2 * np.eye(n) + sy**2 * T @ T.conj().T
        misfit = (T @ y).conj() @ np.linalg.solve(covariance, T @ y)
        return misfit.real + np.linalg.slogdet(np.pi * covariance)[1]

    start = [0.7, 0.6, 0.5, 1.0][: 4 if levels[0] is xm.ESTIMATE else 2]
    reference = minimize(deviance, start, jac="3-point")
    assert fit.criterion == "ml"
    assert_allclose(fit.params["a"], complex(*reference.x[:2]), rtol=1e-5)
    assert_allclose([fit.sigma["y"], fit.equation_sigma[0]], [*reference.x[2:]] or levels, 1e-4)
    assert_allclose(fit.loglike, -reference.fun, rtol=1e-8)


def test_a_complex_latent_state():
    rng = np.random.default_rng(2)
    y = 3 * (0.97 * np.exp(0.5j)) ** np.arange(40) + 0.1 * circular(rng, 40)
    model = xm.Model(["s[t] = a*s[t-1]", "y[t] = s[t]"], "a", latent="s")
    fit = model.fit({"y": y}, {"y": 0.1})
    z, _ = minimum(
        lambda z: complex(*z[2:]) * complex(*z[:2]) ** np.arange(40) - y, [0.85, 0.47, 3, 0]
    )
    assert_allclose([fit.params["a"], fit.presumed["s"][0]], z.view(complex), rtol=1e-6)


def test_acm_marks_the_term_as_it_was_written():
    with pytest.raises(xm.NotPseudoLinearError, match='solver="newton"') as raised:
        xm.Model("y = a*b*u + b*v", "a b").fit(plane()[0], solver="acm")
    assert "    y = a*b*u + b*v\n        ^^^" in str(raised.value)
    assert "^" * 6 not in str(raised.value)
    assert "re(" not in str(raised.value)
