"""The kernel models on one core: `kernel_ridge` against a brentq loop, and a descent curve against one point."""

import math
import time

import numpy as np
from harness import Result, best_of, show
from scipy.optimize import brentq

import lampost
from lampost.theory.kernels import activation_constants

_POINTS, _LOOPED = 200_000, 2_000
_NOISE = 0.1


def _brentq_loop(phis: list[float], psis: list[float], gammas: list[float]) -> list[tuple[float, float]]:
    """What a user would write for random relu features and a tanh teacher, in plain floats."""
    _, zeta, beta, _ = activation_constants("relu")
    _, signal, nonlinear, _ = activation_constants("tanh")

    def solve(delta: float, phi: float, gamma: float) -> tuple[float, float]:
        u, v = gamma + beta * delta, zeta * delta
        middle = u + v - v / phi
        tau = 2 / (middle + math.sqrt(middle**2 + 4 * u * v / phi))
        return tau, 1 / (1 + v * tau / phi)

    def defect(log_delta: float, phi: float, r: float, gamma: float) -> float:
        delta = math.exp(log_delta)
        tau, e = solve(delta, phi, gamma)
        return delta * (1 + r * tau * (beta + zeta * e)) - 1

    errors = []
    for phi, psi, gamma in zip(phis, psis, gammas, strict=True):
        r = psi / phi
        delta = math.exp(brentq(defect, -60, 0, args=(phi, r, gamma), xtol=1e-14))
        tau, e = solve(delta, phi, gamma)
        j0 = 1 / (1 - phi * (1 - e) ** 2)
        j1 = e * e * j0
        b0, b1 = beta * j0 + zeta * j1, beta * j1 + zeta * e * e * (j1 + 1 / phi)
        rx = r * (delta * tau) ** 2
        gain = rx * b0 / (1 - rx * (beta * b0 + zeta * b1))
        product = (nonlinear + _NOISE) * (j0 + gain * b0) + signal * (j1 + gain * b1)
        errors.append(((gamma * tau) ** 2 * product, product - _NOISE))
    return errors


def _ridge() -> Result:
    rng = np.random.default_rng(0)
    phi, psi = 10 ** rng.uniform(-1, 1, (2, _POINTS))
    gamma = 10 ** rng.uniform(-6, 1, _POINTS)
    fixed = {"kernel": "second_layer", "activation": "relu", "teacher": "tanh", "label_noise": _NOISE}
    looped = [values[:_LOOPED].tolist() for values in (phi, psi, gamma)]

    def ours() -> np.ndarray:
        return lampost.evaluate(
            "kernel_ridge", phi=phi, psi=psi, gamma=gamma, **fixed
        ).test_error_limit.values

    np.testing.assert_allclose(ours()[:_LOOPED], np.array(_brentq_loop(*looped))[:, 1], rtol=1e-7)
    fast = best_of(ours, 5, time.process_time) / _POINTS
    slow = best_of(lambda: _brentq_loop(*looped), 5, time.process_time) / _LOOPED
    method = (
        f"`lampost.evaluate` on {_POINTS:,} random (φ, ψ, γ), {fast * 1e6:.2f} µs a point, against "
        f"`scipy.optimize.brentq` on the same equations in plain floats, {slow * 1e6:.0f} µs a point"
    )
    return Result("kernel_ridge against a brentq loop", slow / fast, "×", method, at_least=150)


def _descent() -> Result:
    steps = np.rint(np.geomspace(100, 1e6, 90))
    steps = np.concatenate([np.arange(1, 100, 10), steps])
    fixed = {"kernel": "second_layer", "activation": "erf", "teacher": "identity", "label_noise": 0.2}

    def seconds(times: np.ndarray) -> float:
        def run() -> None:
            lampost.evaluate("kernel_descent", phi=0.5, psi=0.5, learning_rate=0.1, steps=times, **fixed)

        return best_of(run, 30, time.process_time)

    curve, point = seconds(steps), seconds(steps[-1:])
    method = (
        f"`lampost.evaluate` for both errors at {steps.size} times up to 1e6, {curve * 1e3:.1f} ms, "
        f"against the last time alone, {point * 1e3:.1f} ms"
    )
    return Result("A descent curve against its last point", curve / point, "×", method, at_most=3)


def _power_law() -> Result:
    n_data, width = np.rint(10 ** np.random.default_rng(0).uniform(1, 2.9, (2, 20_000)))
    fixed = {"n_data": n_data, "width": width, "capacity": 1.5, "source": 0.4, "ridge": 1e-6}

    def seconds(n_modes: float) -> float:
        return best_of(lambda: lampost.evaluate("power_law", n_modes=n_modes, **fixed), 5, time.process_time)

    few, many = seconds(1e3) / width.size, seconds(1e15) / width.size
    method = (
        f"`lampost.evaluate` on {width.size:,} sizes: {many * 1e6:.1f} µs a point against {few * 1e6:.1f} µs"
    )
    return Result("power_law at 1e15 modes against 1,000", many / few, "×", method, at_most=1.5)


def measure() -> list[Result]:
    return [_ridge(), _descent(), _power_law()]


if __name__ == "__main__":
    show(measure())
