"""
An ellipse from part of its outline
===================================

A camera sees two thirds of the rim of a tilted disc, with errors in both coordinates. Where is its
centre, and how far is it tilted?
"""

# %%
# The outline
# -----------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm


def outline(angles, x0, y0, a, b, phi):
    z = x0 + 1j * y0 + np.exp(1j * phi) * (a * np.cos(angles) + 1j * b * np.sin(angles))
    return np.array([z.real, z.imag])


truth, angles, sigma = [320, 240, 90, 50, 0.5], np.linspace(0, 4.2, 40), 2.5
x, y = outline(angles, *truth) + np.random.default_rng(0).normal(0, sigma, (2, 40))

# %%
# The model
# ---------
# The equation is implicit: neither coordinate is the response. The fit finds its own start. It
# makes the points' distances to the curve least, and allows for more of them falling outside.

along, across = "(x - x0)*cos(phi) + (y - y0)*sin(phi)", "(y - y0)*cos(phi) - (x - x0)*sin(phi)"
model = xm.Model(f"(({along})/a)**2 + (({across})/b)**2 = 1", parameters="x0 y0 a b phi")
fit = model.fit({"x": x, "y": y}, sigma={("x", "y"): xm.ESTIMATE})
print(fit.summary())

tilt = fit.derived(lambda p: np.degrees(np.arccos(min(p["a"] / p["b"], p["b"] / p["a"]))))
print(f"The disc is tilted by {tilt.value:.1f} +/- {tilt.stderr:.1f} degrees.")

# %%
# Each point and its place on the curve
# -------------------------------------

figure, ax = plt.subplots(layout="constrained")
whole = np.linspace(0, 2 * np.pi, 200)
ax.plot(*outline(whole, *truth), "k:", label="true")
ax.plot(*outline(whole, *fit.theta), "C1", label="fitted")
ax.plot([x, fit.presumed["x"]], [y, fit.presumed["y"]], "C0", linewidth=0.8)
ax.plot(x, y, "C0.", label="measured")
ax.set(xlabel="x (pixels)", ylabel="y (pixels)", aspect="equal")
ax.legend()
plt.show()
