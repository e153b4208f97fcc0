"""Training and test error of kernel ridge regression, at large size."""

import math

import numpy as np

from lampost.theory.compile import compiled, inner
from lampost.theory.kernels.equations import Row, kernel_row, pair_error, solve_real, task_row
from lampost.theory.kernels.problem import Kernel, Task

# So far below the spacing of doubles that an error with a finite limit has reached it to the last bit.
VANISHING_RIDGE = 1e-110


def ridge_errors(kernel: Kernel, task: Task, gamma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The training and test errors. `gamma` = 0 is the limit from above, which may be infinite."""
    train, test = np.empty(gamma.size), np.empty(gamma.size)
    _fill(kernel.rows, task.rows, (gamma + kernel.shift) / kernel.scale, gamma / kernel.scale, train, test)
    return train, test


@inner
def _errors(kernel: Row, task: Row, g: float, gamma: float) -> tuple[float, float]:
    state = solve_real(kernel, g)
    test = pair_error(kernel, task, state, state)
    return (gamma * state.tau) ** 2 * (test + task[2]), test


@inner
def _limit(before: float, after: float) -> float:
    """The limit of a power of the ridge, from its values ten decades apart."""
    if after > 10 * before:
        return math.inf
    return 0.0 if after < 0.1 * before else after


@compiled
def _fill(
    kernels: np.ndarray,
    tasks: np.ndarray,
    g: np.ndarray,
    gamma: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
) -> None:
    for cell in range(g.size):
        kernel, task = kernel_row(kernels, cell), task_row(tasks, cell)
        if g[cell] == 0:
            # The equations keep their digits at any ridge, so one path serves every kernel and threshold.
            before = _errors(kernel, task, 1e10 * VANISHING_RIDGE, 1e10 * VANISHING_RIDGE)
            after = _errors(kernel, task, VANISHING_RIDGE, VANISHING_RIDGE)
            train[cell], test[cell] = _limit(before[0], after[0]), _limit(before[1], after[1])
        else:
            train[cell], test[cell] = _errors(kernel, task, g[cell], gamma[cell])
