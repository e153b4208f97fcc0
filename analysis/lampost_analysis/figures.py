"""Every figure of the reports, as a function `name(cube, ax=None, **options)` that returns the data drawn."""

from importlib import import_module
from typing import Any

# Figure -> its module in `sections`, imported on first use.
_HOMES = {
    "evidence_landscape": "deep_linear_data.evidence",
    "holdout_error_curve": "deep_linear_data.holdout",
    "holdout_against_evidence": "deep_linear_data.holdout",
    "interval_calibration": "deep_linear_data.holdout",
    "slice_curves": "generic.slices",
    "heat_map": "generic.heat_maps",
    "method_difference": "generic.differences",
    "z_scores": "generic.agreement",
    "kernel_spectrum_density": "kernel_spectrum.densities",
    "kernel_spectrum_gap": "kernel_spectrum.approach",
    "generalisation_curve": "deep_linear_teacher.effective_depth",
    "generalisation_residuals": "deep_linear_teacher.effective_depth",
    "generalisation_approach": "deep_linear_teacher.approach",
    "double_descent_curve": "deep_linear_teacher.descent",
    "bias_and_variance": "deep_linear_teacher.descent",
    "prior_norm_moments": "deep_linear_prior.norm",
    "prior_norm_quantiles": "deep_linear_prior.norm",
    "prior_singular_values": "deep_linear_prior.spectrum",
    "prior_spectrum_gap": "deep_linear_prior.spectrum",
    "collapse": "deep_linear.collapse",
    "collapse_residuals": "deep_linear.collapse",
    "collapse_rival": "deep_linear.collapse",
    "data_correction": "deep_linear.corrections",
    "depth_correction": "deep_linear.corrections",
    "evidence_slope": "deep_linear.evidence",
    "evidence_convergence": "deep_linear.evidence",
    "evidence_penalty": "deep_linear.evidence",
    "finite_size_limit": "deep_linear.finite_size",
    "finite_size_gap": "deep_linear.finite_size",
    "finite_size_coefficient": "deep_linear.finite_size",
    "finite_size_residuals": "deep_linear.finite_size",
    "best_parameter": "deep_linear.optima",
    "evidence_map": "deep_linear.selection",
    "optimal_variance": "deep_linear.selection",
    "kernel_error_curves": "kernel_shared.curves",
    "kernel_gap_by_size": "kernel_shared.gap",
    "triple_descent_curve": "kernel_ridge.triple_descent",
    "best_stopping_time": "kernel_descent.stopping",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"lampost_analysis.sections.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
