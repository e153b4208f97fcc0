"""The report on `deep_linear_data`."""

from lampost_analysis.sections.deep_linear_data.evidence import evidence
from lampost_analysis.sections.deep_linear_data.holdout import calibration, prediction
from lampost_analysis.sections.deep_linear_data.identities import identities

SECTIONS = [evidence, prediction, calibration, identities]
REPLACES = {"differences", "slices", "heat_maps"}
