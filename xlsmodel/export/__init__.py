"""A model's XLS estimator as Python source that needs only numpy and scipy."""
