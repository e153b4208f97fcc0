"""Ridge regression and gradient descent with linear, random-feature and neural tangent kernels.

The setting is that of Pennington, Deep learning and free probability, slides, 2019. The errors and the
spectra are reached through the models `kernel_ridge`, `kernel_descent` and `kernel_spectrum`.
"""

from lampost.theory.kernels.activations import ActivationConstants, activation_constants

__all__ = ["ActivationConstants", "activation_constants"]
