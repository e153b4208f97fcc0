"""Choosing a file's reader, and the data sets that come with an installed package."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lampost.data.arrays import read_npy, read_npz, read_parquet
from lampost.data.excel import read_excel
from lampost.data.table import MAX_BYTES, ReadOptions, Table
from lampost.data.text import read_text
from lampost.errors import InputError, import_extra

# Name -> credit. In each, the column of labels is called "target".
PACKAGED = {
    "sklearn:diabetes": "the diabetes data of Efron, Hastie, Johnstone and Tibshirani (Least Angle Regression, "
    "Annals of Statistics, 2004), as shipped with scikit-learn",
    "sklearn:digits": "the handwritten digits of Alpaydin and Kaynak (UCI Machine Learning Repository, 1998), "
    "as shipped with scikit-learn",
}

_Reader = Callable[[Path, Sequence[str], ReadOptions], Table]
_READERS: dict[str, _Reader] = {
    ".xlsx": read_excel,
    ".xlsm": read_excel,
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".npy": read_npy,
    ".npz": read_npz,
}
_REFUSED = {
    (".pkl", ".pickle", ".joblib", ".pt", ".pth"): "a pickle can run code, so lampost never loads one",
    (".xls", ".xlsb", ".ods", ".numbers"): "this kind of workbook is not read",
    (".gz", ".zip", ".bz2", ".xz", ".zst"): "it is compressed",
    (".json", ".jsonl", ".h5", ".hdf5", ".mat", ".feather", ".nc"): "this format is not read",
}


def read_table(source: Path | str, wanted: Sequence[str], options: ReadOptions) -> Table:
    """`source` is a path, or the name of a packaged data set."""
    if isinstance(source, str):
        return _read_packaged(source)
    if not source.is_file():
        raise InputError("it is not a file." if source.exists() else "there is no such file. Check its path.")
    suffix, size = source.suffix.lower(), source.stat().st_size
    for suffixes, reason in _REFUSED.items():
        if suffix in suffixes:
            raise InputError(f"{reason}. Save the data as CSV, TSV, XLSX, Parquet, NPY or NPZ.")
    if size > MAX_BYTES:
        raise InputError(
            f"it takes {size / 1e9:.1f} GB, and the limit is {MAX_BYTES / 1e9:g} GB. Save fewer rows."
        )
    try:
        return _READERS.get(suffix, read_text)(source, wanted, options)
    except (InputError, MemoryError):
        raise
    except PermissionError:
        raise InputError("you have no permission to read it.") from None
    except Exception as error:  # the libraries raise many kinds of error for a damaged file
        raise InputError(
            f"it cannot be read as {suffix[1:].upper() or 'text'} ({str(error)[:200] or type(error).__name__}). "
            "It may be damaged, or have the wrong extension."
        ) from error


def digest(source: Path | str) -> str:
    """The SHA-256 of a file's bytes, or of a packaged data set's numbers."""
    if isinstance(source, str):
        return hashlib.sha256(_read_packaged(source).values.astype("<f8").tobytes()).hexdigest()
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_packaged(name: str) -> Table:
    datasets = import_extra("sklearn.datasets", "data", "this data set")
    bunch = datasets.load_digits() if name.endswith("digits") else datasets.load_diabetes(scaled=False)
    values = np.column_stack([bunch.data, bunch.target])
    return Table(
        [*bunch.feature_names, "target"],
        values,
        np.arange(len(values)),
        notes=[f"these are {PACKAGED[name]}"],
    )
