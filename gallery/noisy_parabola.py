"""
A parabola read at uncertain positions
======================================

Both coordinates of 3,000 points are noisy, by known amounts. Least squares flattens the curve, and
orthogonal distance regression bends it too much. How steep is it really?
"""

# %%
# Three fits
# ----------
# ``"xls"`` is what ODRPACK computes. The default removes its bias.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

rng = np.random.default_rng(0)
x = rng.normal(size=3000)
data = {"x": rng.normal(x, 0.5), "y": rng.normal(x**2, 0.5)}
sigma = {"x": 0.5, "y": 0.5}

parabola = xm.Model("y = a + b*x + c*x**2", parameters="a b c")
fits = {
    "orthogonal distance (ODRPACK)": parabola.fit(data, sigma, criterion="xls"),
    "xlsmodel": parabola.fit(data, sigma),
    "least squares (curve_fit)": parabola.fit(data),
}
print(fits["xlsmodel"].summary())

# %%
# Beside the truth
# ----------------

figure, ax = plt.subplots(figsize=(7.5, 3.8), layout="constrained")
grid = np.linspace(-3, 3, 200)
ax.plot(data["x"], data["y"], ".", color="0.8", markersize=2.5)
for (name, fit), colour in zip(fits.items(), ("C1", "C0", "C4"), strict=True):
    curve = fit.predict({"x": grid})["y"].value
    ax.plot(grid, curve, colour, linewidth=2.2, label=f"{name}: c = {fit.derived('c'):.2f}")
ax.plot(grid, grid**2, "k:", label="the truth: c = 1")
ax.set(xlabel="x", ylabel="y", xlim=(-3, 3), ylim=(-1.5, 9))
ax.legend(loc="upper center", frameon=False, fontsize=9)
plt.show()
