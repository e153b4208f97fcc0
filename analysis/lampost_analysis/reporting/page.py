"""HTML pages, and numbers as they appear in them."""

import functools
import math
import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

from lampost import __version__
from lampost_analysis.markup import to_html
from lampost_analysis.numerals import as_html, digits_down_to
from lampost_analysis.tables import cell_text, is_number
from lampost_analysis.verdicts import Check


def check_digits(check: Check) -> int:
    """Enough digits to compare the measured value with the predicted one, down to the uncertainty."""
    size = min(abs(check.measured), abs(check.predicted) or math.inf)
    is_rough = 0 < size < math.inf and 0 < check.uncertainty < math.inf
    return min(max(digits_down_to(size, check.uncertainty) + 1, 3), 12) if is_rough else 4


def _cell(value: Any, digits: int = 6) -> Markup:
    text = cell_text(value, digits)
    return Markup(as_html(text)) if is_number(value) else escape(text)


def _prose(text: object) -> Markup:
    """A line never breaks between a word and its exponent."""
    return Markup(
        re.sub(r"(?<![\w&#])\w+<math.*?</math>", r'<span class="tied">\g<0></span>', to_html(str(text)))
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lampost_analysis.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": _prose, "cell": _cell, "digits": check_digits}
    environment.tests["numeric"] = is_number
    environment.globals["version"] = __version__
    return environment


def render(template: str, **context: Any) -> str:
    """One of the package's templates, filled in."""
    return _environment().get_template(template).render(context)
