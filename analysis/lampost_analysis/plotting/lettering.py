"""Making a figure's text fit: few enough ticks, lines no longer than the axes, and a font for every letter."""

import contextlib
import functools
import re
from collections.abc import Iterator

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryLocator
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text

from lampost_analysis.labels import number, plain
from lampost_analysis.markup import to_text
from lampost_analysis.numerals import as_latex
from lampost_analysis.runs.blocks import spread

_MOST_TICKS = 24
_LETTER = 0.5  # the width of one, in units of the font's size
_WORD = re.compile(r"(?:\\\$|\$[^$]*\$|[^\s$]|\$| = )+\s*")


def label_short_log_axes(ax: Axes) -> None:
    """Over a decade or two, matplotlib's labels either collide or are too few. Use round numbers."""
    for axis, limits in ((ax.xaxis, ax.get_xlim()), (ax.yaxis, ax.get_ylim())):
        low, high = sorted(limits)
        is_default = isinstance(axis.get_major_formatter(), ticker.LogFormatter)
        if axis.get_scale() == "log" and is_default and high < 100 * low:
            even = ticker.MaxNLocator(6 if high < 1e5 and low > 1e-3 else 4, steps=(1, 2, 5, 10))
            axis.set_major_locator(even if high <= 6 * low else ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(_round_number)
            axis.set_minor_formatter(ticker.NullFormatter())


def _round_number(value: float, _: float) -> str:
    if abs(value) < 1e5:
        return f"${number(value, 10)}$"
    mantissa, exponent = f"{value:.9e}".split("e")  # a locator's 2e9 may be off in its last bit
    return f"${as_latex(f'{float(mantissa):.10g}e{exponent}')}$"


def fit_text(ax: Axes) -> list[str]:
    """Thin and slant text ticks, wrap the title and labels, and find fonts. Returns a note if a font is lacking."""
    lacking: set[str] = set()
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(axis.get_major_locator(), ticker.FixedLocator | StrCategoryLocator):
            low, high = axis.get_view_interval()
            _fit_ticks(ax, axis, lacking)
            axis.set_view_interval(low, high, ignore=True)  # setting ticks widens the range to hold them all
    for text in _texts(ax):
        _find_font(text, lacking)
    for text, room in (
        (ax.title, ax.bbox.width),
        (ax.xaxis.label, ax.bbox.width),
        (ax.yaxis.label, ax.bbox.height),
    ):
        text.set_text(_wrapped(text, 1.1 * room * 72 / ax.figure.dpi))
    if not lacking:
        return []
    letters = "".join(sorted(lacking)[:12])
    return [
        f"No installed font has {letters}, so they are written as code points. Install one, such as Noto."
    ]


def _texts(ax: Axes) -> Iterator[Text]:
    yield from (ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts)
    for legend in filter(None, [ax.get_legend(), *ax.figure.legends]):
        yield from (legend.get_title(), *legend.get_texts())


def _length(text: str) -> int:
    """About how many letters wide a text is."""
    return max(len(re.sub(r"[_^{}]", "", to_text(line))) for line in text.split("\n"))


def _fit_ticks(ax: Axes, axis: Axis, lacking: set[str]) -> None:
    every = np.asarray(axis.get_majorticklocs()).tolist()
    if not every:
        return
    written = axis.get_major_formatter().format_ticks(every)
    kept = spread(range(len(every)), _MOST_TICKS // 2 if len(every) > _MOST_TICKS else _MOST_TICKS)
    places, texts = [every[at] for at in kept], [written[at] for at in kept]
    axis.set_ticks(places, texts)
    labels = axis.get_majorticklabels()
    for each in labels:
        _find_font(each, lacking)
    texts = [each.get_text() for each in labels]
    axis.set_ticks(places, texts)
    size = labels[0].get_fontproperties().get_size_in_points()
    needed = (max(map(_length, texts)) + 1) * len(texts) * _LETTER * size
    if axis is ax.xaxis and needed > ax.bbox.width * 72 / ax.figure.dpi:
        axis.set_ticks(places, texts, rotation=35, ha="right", rotation_mode="anchor")


def _wrapped(text: Text, points: float) -> str:
    """Break lines between words, and never within a formula or beside an equals sign."""
    most = points / (0.9 * _LETTER * text.get_fontproperties().get_size_in_points())
    lines = []
    for paragraph in text.get_text().split("\n"):
        lines.append("")
        for word in _WORD.findall(paragraph) if _length(paragraph) > most else [paragraph]:
            if lines[-1] and _length(lines[-1] + word.rstrip()) > most:
                lines[-1:] = [lines[-1].rstrip(), ""]
            lines[-1] += word
    return "\n".join(lines)


def _find_font(text: Text, lacking: set[str]) -> None:
    written = text.get_text()
    if written.isascii():
        return
    families = list(text.get_fontfamily())
    letters = {each for each in written if not each.isascii()}
    is_formula = "$" in written.replace(r"\$", "")
    # Beside a formula, matplotlib falls back on no other font.
    if all(any(_has(family, each) for family in families[: 1 if is_formula else None]) for each in letters):
        return
    written = plain(to_text(written)) if is_formula else written
    for letter in sorted({each for each in written if not each.isascii()}):
        if any(_has(family, letter) for family in families):
            continue
        if family := _font_with(letter):
            families.append(family)
        else:
            lacking.add(letter)
            written = written.replace(letter, f"[U+{ord(letter):04X}]")
    text.set(text=written, fontfamily=families)


@functools.cache
def _letters(path: str) -> frozenset[int]:
    with contextlib.suppress(OSError, RuntimeError):  # a font that was removed, or one of bitmaps alone
        return frozenset(get_font(path).get_charmap())
    return frozenset()


def _has(family: str, letter: str) -> bool:
    return ord(letter) in _letters(findfont(FontProperties(family=[family])))


@functools.cache
def _font_with(letter: str) -> str:
    upright = [each for each in fontManager.ttflist if each.style == "normal" and each.weight == 400]
    usable = (each for each in upright if not re.search("Last ?Resort|Color Emoji", each.name))
    return next((each.name for each in usable if ord(letter) in _letters(each.fname)), "")
