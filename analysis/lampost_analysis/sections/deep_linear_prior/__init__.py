"""Report sections of `deep_linear_prior`."""

from lampost_analysis.sections.deep_linear_prior.norm import norm
from lampost_analysis.sections.deep_linear_prior.spectrum import spectrum

SECTIONS = [norm, spectrum]
