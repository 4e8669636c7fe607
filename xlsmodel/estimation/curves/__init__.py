"""The consistent estimator of a curve whose input is noisy (Tsiatis and Ma, 2004).

The true point of a reading is given a working law on a grid along the curve. The posterior mean of
its score has a bias that depends on the true point, and a function on the grid is found whose
posterior mean has the same one. Their difference has mean zero wherever the true points lie.
"""
