"""From text or sympy to a Spec, and from a Spec to numeric kernels."""
