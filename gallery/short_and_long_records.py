"""
When a biased estimator wins
============================

A noisy autoregression can be fitted by XLS or by maximum likelihood. Yeredor and Weinstein make
two claims: XLS is the more accurate on short records, and on long ones it pulls the poles towards
the unit circle. ``monte_carlo`` tests both, and then asks whether the natural weights, the inverse
variances, are the best ones.
"""

# %%
# The model
# ---------
# One pole at 0.9, starting from rest. The innovations and the measurement errors have unit size.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model("y[t] = a*y[t-1]", parameters="a")
system = {"sigma": {"y": 1.0}, "equation_sigma": 1.0, "initial": 0, "rng": 1}
rivals = {"XLS": {"criterion": "xls"}, "ML": {"criterion": "ml"}}

# %%
# Short records
# -------------
# At 50 samples the likelihood underestimates the pole, and the pull of XLS works in its favour.

short = xm.monte_carlo(model, {"a": 0.9}, 50, estimators=rivals, runs=2000, **system)
print(short)

# %%
# Long records
# ------------
# The pull does not fade. At 2,000 samples it is all of the error, and the intervals of XLS miss.
# That is why ``fit`` chooses the likelihood for this model unless told otherwise.

long = xm.monte_carlo(model, {"a": 0.9}, 2000, estimators=rivals, runs=100, **system)
print(long)

# %%
# Other weights
# -------------
# Less weight on the equations moves XLS towards least squares, whose bias has the other sign.
# Somewhere between, the two cancel. That weight depends on the true pole, so it helps only where
# the system is roughly known.

weights = np.array([0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0])
weighted = {w: {"weights": xm.Weights(g=w, x=1.0)} for w in weights}
medium = xm.monte_carlo(model, {"a": 0.9}, 200, estimators=weighted | rivals, runs=400, **system)
errors = np.array([medium.mse[w]["a"] for w in weights])
best = weights[errors.argmin()]
print(f"At 200 samples, Wg = {best} has a mean squared error of {errors.min():.4f},")
print(f"against {medium.mse['XLS']['a']:.4f} for the natural Wg = 1.")

# %%
# The figure
# ----------

figure, axes = plt.subplot_mosaic("sw;lw", figsize=(9, 4), layout="constrained")
axes["l"].sharex(axes["s"])
short.plot(axes["s"]).set_title("50 samples")
long.plot(axes["l"]).set_title("2,000 samples")
axes["w"].semilogx(weights, errors, "o-", label="XLS")
axes["w"].axhline(medium.mse["ML"]["a"], color="C1", label="ML")
axes["w"].set_xticks(weights, weights.astype(str))
axes["w"].minorticks_off()
axes["w"].set(title="200 samples", xlabel="Wg, with Wx = 1", ylabel="mean squared error of a")
axes["w"].set_ylim(bottom=0)
axes["w"].legend()
plt.show()
