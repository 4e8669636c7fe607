"""
A peak read at uncertain positions
==================================

A scanner's position jitters as it crosses a line of known shape. Least squares smears the peak, and
orthogonal distance regression overcorrects and sharpens it. Neither improves with more data. How
high and wide is it really?
"""

# %%
# The scan
# --------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

peak = xm.Model("y = height*exp(-(x - centre)**2/(2*width**2))", parameters="height centre width")
truth, sigma = {"height": 1.0, "centre": 0.0, "width": 0.7}, {"x": 0.3, "y": 0.05}
rng = np.random.default_rng(0)
scan = peak.simulate(truth, {"x": rng.uniform(-3, 3, 6400)}, sigma, rng=rng).data

# %%
# Three estimators
# ----------------
# ``"xls"`` is what ODRPACK computes. The default sees that its bias is many standard errors, and
# removes it, with no assumption about where the true positions lie.

estimators = {
    "least squares": {"sigma": {"y": 0.05}, "absolute_sigma": False},
    "orthogonal distance": {"sigma": sigma, "criterion": "xls"},
    "the default": {"sigma": sigma},
}
fits = {name: peak.fit(scan, **options) for name, options in estimators.items()}
for name, fit in fits.items():
    print(f"{name:20} height {fit.params['height']:.3f} +/- {fit.stderr['height']:.3f}")
print(f"\n{fits['the default'].summary()}")

# %%
# More data only make a biased fit surer
# --------------------------------------

figure, (shape, growth) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
x, sizes = np.linspace(-2, 2, 200), np.array([100, 400, 1600, 6400])
shape.plot(scan["x"][:1500], scan["y"][:1500], ".", color="0.8", markersize=3)
for number, (name, options) in enumerate(estimators.items()):
    shape.plot(x, fits[name].predict({"x": x}, sigma={"x": 0})["y"].value, label=name)
    parts = [peak.fit({k: v[:n] for k, v in scan.items()}, **options) for n in sizes]
    heights, errors = np.transpose([(f.params["height"], f.stderr["height"]) for f in parts])
    growth.errorbar(sizes * 1.08**number, heights, 1.96 * errors, fmt="o-")
shape.plot(x, np.exp(-(x**2) / (2 * 0.7**2)), "k:", label="true")
shape.set(xlabel="position", ylabel="signal", xlim=(-2, 2), ylim=(-0.15, 1.55))
shape.legend(ncols=2, loc="upper center")
growth.axhline(truth["height"], color="k", linestyle=":")
growth.set(xscale="log", xlabel="readings", ylabel="height, with its 95% interval")
plt.show()
