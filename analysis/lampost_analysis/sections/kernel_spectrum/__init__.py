"""The report of `kernel_spectrum`."""

from lampost_analysis.sections.kernel_spectrum.checks import approach, second_solver
from lampost_analysis.sections.kernel_spectrum.density import densities
from lampost_analysis.sections.sources import KERNELS

SOURCE = KERNELS
SECTIONS = [densities, approach, second_solver]
REPLACES = {"heat_maps"}
