"""
Blind identification of two channels
====================================

Two microphones pick up one unknown source, each through its own echoes. Can we find both channels
without ever hearing the source?
"""

# %%
# The recordings
# --------------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

rng, sigma = np.random.default_rng(0), 0.1
truth = np.array([[1.0, 0.6, -0.3, 0.2], [0.5, -0.8, 0.4, 0.3]])
source = rng.normal(size=153)
x, y = (np.convolve(source, taps, "valid") + sigma * rng.normal(size=150) for taps in truth)

# %%
# The model
# ---------
# Each recording, passed through the other's channel, gives the same signal. The loudness of the
# source is unknown, so the taps are found only up to a factor, and ``normalize`` sets it.

model = xm.Model(
    "sum(g[k]*y[t-k] for k in range(4)) = sum(h[k]*x[t-k] for k in range(4))", parameters="g h"
)
fit = model.fit({"x": x, "y": y}, sigma={("x", "y"): xm.ESTIMATE}, normalize="g h")
print(fit.summary())

# %%
# The channels
# ------------

scale = np.linalg.norm(truth) * np.sign(fit.theta[0])
taps = scale * fit.theta.reshape(2, 4)
errors = abs(scale) * np.reshape(list(fit.stderr.values()), (2, 4))

figure, axes = plt.subplots(1, 2, sharey=True, figsize=(7, 3.5), layout="constrained")
for k, ax in enumerate(axes):
    ax.bar(range(4), truth[k], 0.5, color="0.85", label="true")
    ax.errorbar(range(4), taps[k], 2 * errors[k], fmt=".", capsize=4, label="fitted")
    ax.set(title=f"channel {'gh'[k]}", xlabel="delay (samples)", xticks=range(4))
axes[0].set(ylabel="gain")
axes[0].legend()
plt.show()
