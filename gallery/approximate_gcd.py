"""
An approximate common divisor
=============================

Two quartics should share a quadratic factor, but errors in their coefficients leave them with
none. What is the least change that gives them one again?
"""

# %%
# The polynomials
# ---------------
# Coefficients run from the constant upwards.

import matplotlib.pyplot as plt
import numpy as np
import sympy
from numpy.polynomial.polynomial import polyfromroots, polyroots

import xlsmodel as xm

rng, sigma = np.random.default_rng(0), 0.05
shared = [0.5 + 1j, 0.5 - 1j]
data = {
    name: polyfromroots([*shared, *own]).real + sigma * rng.normal(size=5)
    for name, own in {"p": [-1.0, 2.0], "q": [-1.8, 1.0]}.items()
}

# %%
# The model
# ---------
# sympy multiplies the factors out, and each coefficient gives one equation.

z, p, q = sympy.Symbol("z"), sympy.IndexedBase("p"), sympy.IndexedBase("q")
d, u, v = sympy.symbols("d:2"), sympy.symbols("u:3"), sympy.symbols("v:3")
divisor = d[0] + d[1] * z + z**2
equations = [
    sympy.Eq(measured[k], sympy.expand(divisor * (own[0] + own[1] * z + own[2] * z**2)).coeff(z, k))
    for measured, own in [(p, u), (q, v)]
    for k in range(5)
]
fit = xm.Model(equations, parameters=[*d, *u, *v]).fit(data, sigma={"p": sigma, "q": sigma})
print(fit.summary())

# %%
# The roots
# ---------
# After the correction, two roots of each polynomial coincide.

common = polyroots([fit.params["d0"], fit.params["d1"], 1])

figure, ax = plt.subplots(layout="constrained")
for name, marker in {"p": "+", "q": "x"}.items():
    roots = polyroots(data[name])
    ax.plot(roots.real, roots.imag, marker, markersize=9, label=f"roots of the measured {name}")
ax.plot(common.real, common.imag, "ko", fillstyle="none", markersize=11, label="common roots")
ax.set(xlabel="real part", ylabel="imaginary part", aspect="equal", ylim=(-1.4, 1.4))
ax.legend(loc="upper left")
plt.show()
