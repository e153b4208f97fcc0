"""The training subsets and held-out rows of a data set, each decomposed once a worker."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from lampost.theory.posterior.spectrum import Inputs, Spectrum

_CACHE_BYTES = 2**29


class Split(NamedTuple):
    """Training rows are the first `n_data` of one shuffle of the file, and held-out rows the last."""

    n_data: int
    n_holdout: int
    seed: int
    centre: bool
    scale: bool


@dataclass(frozen=True)
class Subset:
    """One training subset, decomposed, with the held-out rows that score it."""

    spectrum: "Spectrum"
    inputs: "Inputs"
    labels: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.spectrum.directions.nbytes + 2 * self.inputs.weights.nbytes + 4096


class Samples:
    """A data set. Its arrays travel to the workers, and its cache does not."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.x, self.y = x, y
        self._cache: OrderedDict[Split, Subset] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.x, self.y)

    def arrays(self, split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The inputs and labels to train on, and those held out."""
        # RandomState's streams are frozen, so that upgrading NumPy cannot change a cube's subsets.
        order = np.random.RandomState(split.seed).permutation(len(self.y))
        train, test = order[: split.n_data], order[len(order) - split.n_holdout :]
        return self.x[train], self.y[train], self.x[test], self.y[test]

    def subset(self, split: Split) -> Subset:
        from lampost.theory.posterior.spectrum import decompose

        with self._lock:  # held through the SVD: a second thread would only repeat it
            if split not in self._cache:
                x, y, x_test, y_test = self.arrays(split)
                spectrum = decompose(x, y, split.centre, split.scale)
                self._cache[split] = Subset(spectrum, spectrum.project(x_test), y_test)
                while (
                    len(self._cache) > 1 and sum(each.nbytes for each in self._cache.values()) > _CACHE_BYTES
                ):
                    self._cache.popitem(last=False)
            self._cache.move_to_end(split)
            return self._cache[split]
