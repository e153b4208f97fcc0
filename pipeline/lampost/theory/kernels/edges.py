"""The atom of a kernel's spectrum, and the outer edges of its bulk.

Outside the spectrum the equations have real solutions, which form a curve that is explicit in e. A point
of the curve is the resolvent only while both variance factors, 1 / J0 and D, are positive, and an edge is
where that ends. The eigenvalue is stationary there, so bisection finds it to rounding.
"""

import math

import numpy as np

from lampost.theory.compile import compiled, inner
from lampost.theory.kernels.equations import Row, kernel_row
from lampost.theory.kernels.problem import Kernel
from lampost.theory.launching import launch

_ABOVE, _BELOW, _PAST_ATOM = range(3)  # the arcs e > 1, 0 < e < 1 and e < 0


def support(kernel: Kernel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mass of the atom at `kernel.shift`, and the lower and upper edges of the bulk."""
    atom, lower, upper = found = np.empty((3, kernel.phi.size))
    launch(_fill, 2e-3 * kernel.phi.size, kernel.rows, found)
    return atom, kernel.shift + kernel.scale * lower, kernel.shift + kernel.scale * upper


@inner
def _square(value: float) -> float:
    return value * value


@inner
def _point(kernel: Row, arc: int, position: float) -> tuple[float, bool]:
    """The eigenvalue at a point of an arc, and whether the point is the resolvent there."""
    phi, psi, linear, zeta, beta = kernel
    grown = math.exp(position)
    if arc == _ABOVE:
        e, y = 1 + grown, -grown
    elif arc == _BELOW:
        e, y = 1 / (1 + grown), grown / (1 + grown)
    else:
        e, y = -1 / grown, 1 + 1 / grown
    k = y / e
    # zeta delta² + middle delta - linear = 0
    middle = linear - zeta + psi * (beta * k + zeta * y)
    root = math.sqrt(middle * middle + 4 * linear * zeta)
    if linear == 0:
        delta = -middle / zeta
    elif arc == _PAST_ATOM and beta > 0:
        delta = -(middle + root) / (2 * zeta) if middle > 0 else 2 * linear / (middle - root)
    else:
        delta = 2 * linear / (middle + root) if middle > 0 else (root - middle) / (2 * zeta)
    x = phi * k / (zeta + (linear / delta if linear > 0 else 0.0))
    slack = 1 - phi * y * y
    variance = _square(beta + zeta * e * e) / slack + _square(zeta * e) / phi
    eigenvalue = beta * delta + (linear + zeta * delta) * (e - 1 / (phi * k))
    return eigenvalue, slack > 0 and psi / phi * x * x * variance < 1


@inner
def _edge(kernel: Row, arc: int) -> float:
    """Every arc but the last starts outside the spectrum at a low position; the last does at a high one."""
    outside, inside = (150.0, -150.0) if arc == _PAST_ATOM else (-150.0, 150.0)
    for _ in range(56):
        middle = (outside + inside) / 2
        if _point(kernel, arc, middle)[1]:
            outside = middle
        else:
            inside = middle
    return _point(kernel, arc, outside)[0]


@inner
def _marchenko_pastur(rank: float, excess: float) -> tuple[float, float, float]:
    """For a Wishart matrix of mean 1 and `rank` degrees of freedom a row; `excess` is rank - 1."""
    root = math.sqrt(rank)
    return max(0.0, -excess), _square(excess / (root + 1)) / rank, _square(root + 1) / rank


@inner
def unit_support(kernel: Row) -> tuple[float, float, float]:
    """The atom and the edges, before the kernel's scale and shift."""
    phi, psi, linear, zeta, beta = kernel
    if zeta + beta == 0:
        return _marchenko_pastur(phi, phi - 1) if linear > 0 else (1.0, 0.0, 0.0)
    features = (phi - psi) / psi  # n1 / m - 1
    if zeta == 0:
        return _marchenko_pastur(phi / psi, features)
    if beta > 0:
        excess = features + phi if linear > 0 else features
        arc = _PAST_ATOM if linear > 0 and excess < 0 else _BELOW
    else:
        excess = phi - 1 if linear > 0 else min(phi - 1, features)
        arc = _PAST_ATOM if phi < 1 and (linear > 0 or psi < 1) else _BELOW
    touches_zero = excess == 0 or (linear == 0 and beta == 0 and psi == 1 and phi < 1)
    lower = 0.0 if touches_zero else _edge(kernel, arc)
    return max(0.0, -excess), 0.0 if lower < 0 else lower, _edge(kernel, _ABOVE)


@compiled
def _fill(kernels: np.ndarray, found: np.ndarray) -> None:
    for cell in range(kernels.shape[0]):
        if cell > 0 and kernel_row(kernels, cell) == kernel_row(kernels, cell - 1):
            found[0, cell], found[1, cell] = found[0, cell - 1], found[1, cell - 1]
            found[2, cell] = found[2, cell - 1]
        else:
            found[0, cell], found[1, cell], found[2, cell] = unit_support(kernel_row(kernels, cell))
