"""CSV, TSV and their relatives: charset-normalizer finds the encoding, CleverCSV the separator, pandas reads."""

import csv
import functools
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from lampost.data.header import HEAD_ROWS, Head, find_header, named
from lampost.data.numbers import NAN_WORDS, WRITTEN_NAN, decimal_mark
from lampost.data.options import MAX_NUMBERS, ReadOptions, check_size
from lampost.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_SAMPLE_BYTES = 2**18
_PLAIN = re.compile(rb"([A-Za-z_][\w./-]*(?:,[A-Za-z_][\w./-]*)+)\r?\n[-+.,\deE]+\r?\n")
# Between other separators, 1,5 is one number, which the sniffer would split.
_DECIMAL_COMMA = re.compile(r"(?!^[^ \t;|]*$)(?<![^ \t;|])[-+]?\d+(\s\d{3})*,\d+([eE][-+]?\d+)?(?![^ \t;|])")

# The filters belong to the process: two threads that changed them at once would leave them changed.
_WARNINGS = threading.Lock()


def read_text(path: Path, wanted: Sequence[str], options: ReadOptions) -> pd.DataFrame:
    """A delimited text file as a table, with its encoding, separator, header and decimal mark found."""
    if (plain := _read_plain(path)) is not None:
        return plain
    encoding, separator, head = _read_head(path)
    start, names, notes = find_header(head, wanted)
    width, first = len(names or head[start]), start + bool(names)
    rows = {number: row for number, row in head.items() if number >= first}
    cells = ((number, cell) for number, row in rows.items() for cell in row)
    decimal = options.decimal or decimal_mark(cells, separator)[0]
    read = functools.partial(
        pd.read_csv,
        path,
        sep=r"\s+" if separator == " " else separator,
        # Until the mark is known, numbers that have one stay text.
        decimal={"point": ".", "comma": ",", None: "." if separator == "," else "\1"}[decimal],
        encoding=encoding,
        encoding_errors="replace",
        compression=None,
        skiprows=first - 1,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
    )
    body = _read_body(read, max([width, *map(len, rows.values())]))
    body.index += first
    for _, column in body.select_dtypes(str).items():
        broken = column[column.str.contains("\n", regex=False)]
        if len(swallowed := broken[broken.str.count(re.escape(separator)) >= width]):
            raise InputError(
                f"row {swallowed.index[0]} opens a quotation mark that takes in other rows. Close it."
            )
    frame = named(body, names, width, notes)
    frame.attrs |= {"decimal": decimal, "separator": separator}
    return frame


def _read_plain(path: Path) -> pd.DataFrame | None:
    """A line of names and then only numbers, as a program writes them, leaves nothing to find out."""
    with path.open("rb") as file:
        top = _PLAIN.match(file.readline(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES))
    if top is None or len(set(names := top[1].decode().split(","))) < len(names):
        return None
    try:
        with _WARNINGS, warnings.catch_warnings():
            for category in (pd.errors.ParserWarning, pd.errors.DtypeWarning):  # ragged rows, mixed columns
                warnings.simplefilter("error", category)
            frame = pd.read_csv(
                path,
                index_col=False,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                # pandas uses several cores only without a limit, which a small file cannot reach.
                nrows=MAX_NUMBERS // len(names) + 1 if path.stat().st_size > MAX_NUMBERS else None,
            )
    except (ValueError, Warning):
        return None
    if any(each.kind not in "if" for each in frame.dtypes) or frame[names[0]].hasnans:
        return None
    frame.index += 2
    frame.attrs = {"decimal": "point", "separator": ","}
    return frame


def _read_body(read: Callable[..., pd.DataFrame], width: int) -> pd.DataFrame:
    read = functools.partial(read, names=range(width), na_values=[""], nrows=MAX_NUMBERS // width + 1)
    try:
        with _WARNINGS, warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            body = read()
            check_size(body.size)
            if mixed := list(body.select_dtypes(object, exclude=str)):  # pandas types each run of rows apart
                body[mixed] = read(dtype=dict.fromkeys(mixed, str))[mixed]
            # Not the first column: a row of nan must not pass for an empty one.
            is_nan = body.iloc[:, 1:].select_dtypes(str).isin(NAN_WORDS)
            if with_nan := list(is_nan.columns[is_nan.any()]):
                again = read(na_values=["", *NAN_WORDS])[with_nan].select_dtypes(float)
                body[list(again)] = np.where(is_nan[list(again)], WRITTEN_NAN, again)
    except pd.errors.ParserError as error:
        if longer := re.search(r"fields in line \d+, saw (\d+)", str(error)):
            return _read_body(read, int(longer[1]))  # it may be a comment, or end in empty cells
        if unclosed := re.search(r"string starting at row (\d+)", str(error)):
            raise InputError(f"row {int(unclosed[1]) + 1} opens a quotation mark. Close it.") from None
        raise
    return body


def _separator(lines: list[str]) -> str:
    commas = {line.count(",") for line in lines}
    if len(commas - {0}) == len(commas) == 1 and not re.search(r"[\t;|]|\d +[-+.\d]", "\n".join(lines)):
        return ","
    import clevercsv  # slow to import

    dialect = clevercsv.Sniffer().sniff(
        "\n".join(_DECIMAL_COMMA.sub("0", line[:400]) for line in lines), list("\t;,| ")
    )
    if dialect is None:
        raise InputError("nothing shows which mark separates its columns. Save it as CSV with a header.")
    return str(dialect.delimiter or ",")


def _read_head(path: Path) -> tuple[str, str, Head]:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES and b"\0" not in sample:
        sample = sample.rstrip(bytes(range(128, 256)))  # the cut may have split a character
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    # Bytes are almost never valid UTF-8 by chance, but its − can look more like text as Windows-1252's âˆ’.
    in_utf_8 = (each for each in matches if each.encoding == "utf_8" and "\0" not in str(each))
    match = next(in_utf_8, matches.best())
    if match is None or "\0" in str(match):
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    separator = _separator(list(islice(filter(str.strip, str(match).splitlines()), HEAD_ROWS)))
    with path.open(encoding=match.encoding, errors="replace") as file:
        lines = (line.removeprefix("\ufeff") for line in file)
        if separator == " ":
            lines = (" ".join(line.split()).removeprefix("# ") for line in lines)
        rows = enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), start=1)
        head: Head = {
            n: [*row] for n, row in islice((each for each in rows if "".join(each[1]).strip()), HEAD_ROWS)
        }
    return match.encoding, separator, head
