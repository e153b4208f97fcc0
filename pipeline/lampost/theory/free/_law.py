"""What every law can do, and the laws that arithmetic makes."""

from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lampost.errors import InputError, NotConverged
from lampost.theory._arguments import finite_array, number_text, shaped, whole_number
from lampost.theory._boundary import Boundary
from lampost.theory._continuation import ROUNDING
from lampost.theory.free import _subordination
from lampost.theory.free._cumulants import (
    Series,
    exact,
    free_cumulants,
    moments_from_free_cumulants,
    product_moments,
)
from lampost.theory.free._dual import Dual
from lampost.theory.free._subordination import Descent, Node, Pass

Masses = dict[Fraction, Fraction]
_CLEAR_HEIGHT = 1e-8  # relative to x: well above the blur of rounding
_VANISHING = 1e-3  # G times the support's width: even a cube root sinks into the rounding below this


class Law(Node):
    """The limiting distribution of the eigenvalues of a symmetric random matrix.

    `a + b`, `a - b` and `a * b` are the free sum, difference and product. The operands are always free of
    each other, so `a + a` adds two independent copies and is not `2 * a`. A number stands for that multiple
    of the identity. The transforms take a number or an array, and are real for real input.
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators here

    def cauchy(self, z: ArrayLike) -> Any:
        """G(z) = tr (z - A)^-1, for complex z in either half-plane or real z off the support."""
        points = finite_array(z, "z")
        flat = points.ravel().astype(complex)
        values = self._cauchy(flat)
        values = np.where(flat.imag == 0, values.real, np.where(flat.imag < 0, values.conj(), values))
        return shaped(values, points.shape, real=np.isrealobj(points))

    def density(self, x: ArrayLike) -> Any:
        """The density of the continuous part. It leaves out `point_masses()`, and is 0 on them."""
        points = finite_array(x, "x", real=True)
        return shaped(self._density(points.ravel()), points.shape, real=True)

    def r_transform(self, g: ArrayLike) -> Any:
        """R(g) = G^-1(g) - 1/g, on the branch that is the mean at g = 0. It adds under free sums."""
        points = finite_array(g, "g")
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._transformed("R", "g", points, self._r(points.ravel()))

    def s_transform(self, y: ArrayLike) -> Any:
        """S(y) = (1 + y)/(y z) where z G(z) - 1 = y; 1/mean at y = 0. It multiplies under free products."""
        points = finite_array(y, "y")
        if self._mean == 0:
            raise InputError(f"the S-transform needs a mean other than 0, and {self!r} has mean 0.")
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._transformed("S", "y", points, self._s(points.ravel()))

    def moments(self, n: int) -> list[Fraction]:
        """The exact moments m_1..m_n. A float parameter counts as the decimal that it prints as."""
        return self._moments(whole_number(n, "n", 0))

    def point_masses(self) -> dict[float, float]:
        """The weight of each atom, by position."""
        return dict(self._float_masses)

    def __add__(self, other: "Law | float") -> "Law":
        return _Sum(self, _as_law(other)) if isinstance(other, Law | Real) else NotImplemented

    def __mul__(self, other: "Law | float") -> "Law":
        if not isinstance(other, Law | Real):
            return NotImplemented
        factors = (self, _as_law(other))
        return _as_law(0) if any(law._bounds == (0, 0) for law in factors) else _Product(*factors)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Law":
        return self * -1

    def __sub__(self, other: "Law | float") -> "Law":
        return self + -other

    def __rsub__(self, other: float) -> "Law":
        return -self + other

    def __truediv__(self, other: float) -> "Law":
        return self * _as_law(1 / exact(other, "the divisor of a law"))

    @abstractmethod
    def _moments(self, n: int) -> Series: ...

    @abstractmethod
    def _masses(self) -> Masses: ...

    @cached_property
    def _float_masses(self) -> dict[float, float]:
        return {float(point): float(weight) for point, weight in sorted(self._masses().items())}

    @cached_property
    def _mean(self) -> float:
        return float(self._moments(1)[0])

    def _cauchy(self, z: np.ndarray) -> np.ndarray:
        """G at Re z + i |Im z|."""
        self._refuse_in_spectrum(z, self._on_atom(z.real))
        found = self._solved(z)
        self._refuse_in_spectrum(z, found.in_spectrum)
        # Where G passes through zero, only its absolute error can be small.
        lost = found.blurred & (found.error * self._radius > 1e-6)
        if lost.any():
            raise NotConverged(
                f"z = {number_text(z[lost][0])} is too near an atom or an edge of {self!r} for double "
                "precision. Move it further from the real axis."
            )
        return found.value

    def _density(self, x: np.ndarray) -> np.ndarray:
        density, places = np.zeros_like(x), np.flatnonzero(~self._on_atom(x))
        found = self._solved(x[places])
        density[places] = found.density
        for point in np.flatnonzero(found.diverges):
            doubt = found.error[point] / abs(found.value[point])
            density[places[point]] = self._singular_density(x[places[point]], found.growth[point], doubt)
        return density

    def _on_atom(self, x: np.ndarray) -> np.ndarray:
        """The atoms are known exactly, whereas the equations may be singular on them."""
        found = np.zeros(x.shape, dtype=bool)
        for position in self._float_masses:
            found |= np.abs(x - position) <= ROUNDING * np.abs(x)
        return found

    def _singular_density(self, x: float, growth: complex, doubt: float) -> float:
        """0 beside an atom and inf on a hard edge. A bulk too narrow to resolve makes G grow too, and is refused."""
        if x == 0:  # where rounding hides nothing
            return np.inf
        height = _CLEAR_HEIGHT * abs(x)
        above = self._solved(np.array([x + 1j * height]))
        explained = sum(weight / (x + 1j * height - at) for at, weight in self._float_masses.items())
        if abs(above.value[0] - explained) < 1e-5 * abs(explained):
            return 0.0
        # At a hard edge G follows one power of the height, whereas a narrow bulk looks like an atom from above.
        if abs(above.growth[0] - growth) < 0.01 + 2 * doubt and above.growth[0].real < 0.98:
            return np.inf
        raise NotConverged(
            f"the spectrum of {self!r} near {number_text(x)} is too narrow for double precision. "
            "Build the law without its shift, and subtract that from x."
        )

    def _solved(self, z: np.ndarray) -> Boundary:
        found = _subordination.cauchy(self, z)
        if (stuck := np.isnan(found.value)).any():
            raise NotConverged(
                f"subordination did not converge at {number_text(z[stuck][0])} for {self!r}. "
                "Try a point further from the real axis."
            )
        # A zero of G is a pole of the self-energy, where rounding leaves the phase and the slope at random.
        width = self._bounds[1] - self._bounds[0]
        vanishes = (z.imag == 0) & found.blurred & (np.abs(found.value) * width < _VANISHING)
        real, imaginary = found.value.real[vanishes], found.value.imag[vanishes]
        found.value[vanishes] = np.where(np.abs(real) > 2 * np.abs(imaginary), real, 0)
        found.slope[vanishes] = 0
        return found

    def _refuse_in_spectrum(self, z: np.ndarray, covered: np.ndarray) -> None:
        if (inside := covered & (z.imag == 0)).any():
            raise InputError(
                f"z = {number_text(z[inside][0])} is in the spectrum of {self!r}, where G has no value. "
                "Give z an imaginary part, or call density(x)."
            )

    def _r(self, g: np.ndarray) -> np.ndarray:
        return self._energy_where(g, multiplicative=False)

    def _s(self, y: np.ndarray) -> np.ndarray:
        return 1 / self._energy_where(y, multiplicative=True)

    def _energy_where(self, points: np.ndarray, *, multiplicative: bool) -> np.ndarray:
        energy = np.full(points.size, self._mean, complex)
        away = points != 0
        found = _subordination.energy_where(
            self, points[away], multiplicative=multiplicative, mean=self._mean
        )
        energy[away] = np.where(
            found.blurred & (multiplicative or found.error > 1e-6 * self._radius), np.nan, found.value
        )
        return energy

    def _transformed(self, transform: str, name: str, points: np.ndarray, values: np.ndarray) -> Any:
        if (beyond := ~np.isfinite(values)).any():
            raise InputError(
                f"{name} = {number_text(points.ravel()[beyond][0])} is beyond the range of the "
                f"{transform}-transform of {self!r}. Take {name} nearer to 0."
            )
        return shaped(values, points.shape, real=np.isrealobj(points))


def _as_law(value: Any) -> Law:
    from lampost.theory.free._named import Atoms  # which derives from Law

    if isinstance(value, Law):
        return value
    return Atoms({exact(value, "a number combined with a law"): Fraction(1)})


def _sign(law: Law) -> int:
    """1 or -1 if the support is known to lie on that side of zero, else 0."""
    return 1 if law._bounds[0] >= 0 else -1 if law._bounds[1] <= 0 else 0


def _shared_masses(left: Masses, right: Masses) -> Iterator[tuple[Fraction, Fraction, Fraction]]:
    """Two eigenspaces in general position meet only if their dimensions add up to more than the whole."""
    least = 1 - max(right.values(), default=Fraction(0))
    for a, p in left.items():
        if p > least:
            yield from ((a, b, p + q - 1) for b, q in right.items() if p + q > 1)


class _Sum(Law):
    def __init__(self, left: Law, right: Law) -> None:
        self._left, self._right = left, right
        self._leaves = left._leaves + right._leaves
        self._bounds = (left._bounds[0] + right._bounds[0], left._bounds[1] + right._bounds[1])

    def __repr__(self) -> str:
        return f"({self._left!r} + {self._right!r})"

    def _ascend(self, energies: Iterator[Dual]) -> tuple[Dual, Descent]:
        left, down_left = self._left._ascend(energies)
        right, down_right = self._right._ascend(energies)

        def hand_down(z: Dual, found: Pass) -> None:
            for descent, w in ((down_left, z - right), (down_right, z - left)):
                found.aligned += [z, w]
                descent(w, found)

        return left + right, hand_down

    def _r(self, g: np.ndarray) -> np.ndarray:
        return self._left._r(g) + self._right._r(g)

    def _moments(self, n: int) -> Series:
        left, right = (free_cumulants(law._moments(n)) for law in (self._left, self._right))
        return moments_from_free_cumulants(a + b for a, b in zip(left, right, strict=True))

    def _masses(self) -> Masses:
        return {a + b: weight for a, b, weight in _shared_masses(self._left._masses(), self._right._masses())}


class _Product(Law):
    """The law of A^(1/2) B A^(1/2), where A is a factor of one sign."""

    def __init__(self, left: Law, right: Law) -> None:
        if not (_sign(left) or _sign(right)):
            raise InputError(
                "a free product has real eigenvalues only if one factor keeps one sign, but the supports of "
                f"{left!r} and {right!r} may both reach either side of 0. Shift one of them."
            )
        self._left, self._right = left, right
        self._leaves = left._leaves + right._leaves
        corners = [a * b for a in left._bounds for b in right._bounds]
        self._bounds = (min(corners), max(corners))

    def __repr__(self) -> str:
        return f"{self._left!r} * {self._right!r}"

    def _ascend(self, energies: Iterator[Dual]) -> tuple[Dual, Descent]:
        left, down_left = self._left._ascend(energies)
        right, down_right = self._right._ascend(energies)

        def hand_down(z: Dual, found: Pass) -> None:
            for descent, w, other in (
                (down_left, z / right, self._right),
                (down_right, z / left, self._left),
            ):
                if sign := _sign(other):
                    found.aligned += [z, Dual(sign * w.value, sign * w.gradient, w.noise)]
                descent(w, found)

        return left * right, hand_down

    def _r(self, g: np.ndarray) -> np.ndarray:
        for factor, law in ((self._left, self._right), (self._right, self._left)):
            if factor._bounds[0] == factor._bounds[1]:
                return factor._mean * law._r(factor._mean * g)
        return super()._r(g)

    def _s(self, y: np.ndarray) -> np.ndarray:
        return self._left._s(y) * self._right._s(y)

    def _moments(self, n: int) -> Series:
        return product_moments(self._left._moments(n), self._right._moments(n))

    def _masses(self) -> Masses:
        left, right, zero = self._left._masses(), self._right._masses(), Fraction(0)
        masses = {a * b: weight for a, b, weight in _shared_masses(left, right)}
        if kernel := max(left.get(zero, zero), right.get(zero, zero)):
            masses[zero] = kernel
        return masses
