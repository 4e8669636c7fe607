"""
A plant with noisy input and output
===================================

A plant is disturbed, and the sensors on its input and on its output are both noisy. No likelihood
exists without a model of the input. Can its dynamics still be found without bias?
"""

# %%
# The experiment
# --------------

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

import xlsmodel as xm

true = np.array([1.5, -0.7, 1.0, 0.5])
rng = np.random.default_rng(1)
n = 50_000
u = lfilter([1], [1, -0.5], rng.normal(size=n))
y = lfilter([1], [1, -1.5, 0.7], lfilter([0, 1.0, 0.5], [1], u) + rng.normal(0, 0.5, n))
data = {"u": u + rng.normal(0, 0.4, n), "y": y + rng.normal(0, 1.0, n)}

# %%
# Three fits
# ----------
# Least squares is far off. XLS is much nearer, but keeps a bias, which the default removes.

model = xm.Model("y[t] = a1*y[t-1] + a2*y[t-2] + b1*u[t-1] + b2*u[t-2]", parameters="a1 a2 b1 b2")
errors = {"sigma": {"u": 0.4, "y": 1.0}, "equation_sigma": 0.5}
fits = [model.fit(data, **errors, criterion=name) for name in ("ls", "xls", "auto")]
for each in fits:
    distance = np.linalg.norm(each.theta - true)
    print(f"{each.criterion:>8}: {each.theta.round(3)}, off by {distance:.3f}")

fit = fits[-1]
print(f"\n{fit.summary()}")

# %%
# The response to a pulse
# -----------------------

pulse = np.arange(25) == 0
figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
for each in fits:
    a1, a2, b1, b2 = each.theta
    axes.plot(lfilter([0, b1, b2], [1, -a1, -a2], pulse), label=each.criterion)
axes.plot(lfilter([0, 1.0, 0.5], [1, -1.5, 0.7], pulse), "k.", label="true")
axes.set(xlabel="samples after the pulse", ylabel="y")
axes.legend()
plt.show()
