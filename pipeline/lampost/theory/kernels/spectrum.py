"""The limiting distribution of a kernel's eigenvalues."""

from typing import NamedTuple

import numpy as np

from lampost.theory.compile import compiled
from lampost.theory.kernels.edges import support
from lampost.theory.kernels.equations import kernel_row, solve_complex
from lampost.theory.kernels.problem import Kernel

_HEIGHT = 1e-40  # of z above the real axis, relative to the eigenvalue


class Spectrum(NamedTuple):
    density: np.ndarray
    cumulative: np.ndarray
    atom: np.ndarray
    lower_edge: np.ndarray
    upper_edge: np.ndarray


def resolvent(rows: np.ndarray, z: np.ndarray) -> np.ndarray:
    """tau, e and delta of `Kernel.rows` at Im z > 0. The Cauchy transform is -tau."""
    found = np.empty((3, z.size), dtype=np.complex128)
    _fill(rows, z, found)
    return found


def spectrum(kernel: Kernel, eigenvalue: np.ndarray) -> Spectrum:
    """The bulk's density at `eigenvalue`, and the mass at or below it, atom included."""
    atom, lower, upper = support(kernel)
    at_hard_edge = (eigenvalue == lower) & (lower == kernel.shift) & (upper > lower)
    density = np.where(at_hard_edge, np.inf, 0.0)
    cumulative = np.where(eigenvalue >= upper, 1.0, np.where(eigenvalue >= kernel.shift, atom, 0.0))
    inside = (eigenvalue > lower) & (eigenvalue < upper)
    bulk = Kernel(*(field[inside] for field in kernel))
    z = (eigenvalue[inside] - bulk.shift) / bulk.scale * (1 + 1j * _HEIGHT)
    tau, e, delta = resolvent(bulk.rows, z)
    # In a gap between two parts of the bulk, the imaginary part is of the order of the height.
    in_gap = np.abs(tau.imag) < 1e-28 * np.abs(tau)
    density[inside] = np.where(in_gap, 0.0, np.abs(tau.imag)) / (np.pi * bulk.scale)
    # The mass is minus the phase of det(Theta - z), over pi, and the equations make this form stationary.
    phase = (
        (1 - bulk.phi) * _phase(tau)
        + bulk.phi * _phase(tau * e)
        - ((bulk.beta * delta - z) * tau).imag
        - bulk.phi / bulk.psi * (delta.imag + _phase(delta))
    )
    cumulative[inside] = np.clip(phase / np.pi, atom[inside], 1.0)
    return Spectrum(density, cumulative, atom, lower, upper)


def _phase(value: np.ndarray) -> np.ndarray:
    return np.arctan2(np.abs(value.imag), np.ascontiguousarray(value.real))


@compiled
def _fill(kernels: np.ndarray, z: np.ndarray, found: np.ndarray) -> None:
    for cell in range(z.size):
        state = solve_complex(kernel_row(kernels, cell), z[cell])
        found[0, cell], found[1, cell], found[2, cell] = state.tau, state.e, state.delta
