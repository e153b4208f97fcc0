"""Prose, as HTML and as LaTeX. Its only markup is $inline$ and $$display$$ formulas, and `code`."""

import re
import unicodedata
from collections.abc import Iterator
from xml.etree import ElementTree

from markupsafe import Markup, escape

_TOKEN = re.compile(r"\\\$|\$\$(?P<display>.+?)\$\$|\$(?P<inline>[^$]+)\$|`(?P<code>[^`]+)`", re.DOTALL)
_UNSAFE_ATTRIBUTES = ("href", "src", "style", "class", "id", "xmlns")
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # they would be read as options of \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
    "\r": " ",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "→": r"$\to$",
    "∞": r"$\infty$",
}


def _tokens(prose: str) -> Iterator[tuple[str, str]]:
    end = 0
    for match in _TOKEN.finditer(prose):
        yield "text", prose[end : match.start()]
        yield (match.lastgroup, match[match.lastgroup]) if match.lastgroup else ("text", "$")
        end = match.end()
    yield "text", prose[end:]


def to_html(prose: str) -> Markup:
    """Prose as HTML, with its formulas in MathML and its text escaped."""
    pieces = []
    for kind, text in _tokens(prose):
        if kind == "text":
            pieces.append(escape(text))
        elif kind == "code":
            pieces.append(Markup("<code>{}</code>").format(text))
        else:
            pieces.append(_mathml(text, "block" if kind == "display" else "inline"))
    return Markup("").join(pieces)


def _mathml(formula: str, display: str) -> Markup:
    from latex2mathml.converter import convert_to_element

    try:
        root = convert_to_element(formula, display=display)
    except Exception:  # the converter's errors have no common base
        return Markup("<code>{}</code>").format(formula)
    for element in root.iter():
        # The converter's own serialiser would unescape a user's text, so its entities are resolved here.
        element.text = element.text and re.sub(
            r"&#x([0-9A-Fa-f]{1,5});", lambda code: chr(int(code[1], 16)), element.text
        )
        for name in _UNSAFE_ATTRIBUTES:
            element.attrib.pop(name, None)
        if element.tag == "mo" and element.text in tuple("()[]|‖/") and "fence" not in element.attrib:
            element.attrib.setdefault("stretchy", "false")
        if element.text in ("/", "|", "‖") and element.tag == "mo":  # browsers space them as operators
            element.attrib |= {"lspace": "0", "rspace": "0"}
        if (
            element.tag in ("mo", "mi")
            and re.fullmatch("[a-z]{2,}", element.text or "")
            and not element.attrib
        ):
            element.tag = "mo"  # a function such as log
            element.attrib |= {"lspace": "0.1em", "rspace": "0.17em"}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def to_text(prose: str) -> str:
    """Prose for a terminal or a CSV header: formulas lose their dollars and their simplest commands."""
    return "".join(_spell(text) if kind in ("inline", "display") else text for kind, text in _tokens(prose))


def _spell(formula: str) -> str:
    def command(match: re.Match[str]) -> str:
        name = match[1].removeprefix("var")
        case = "CAPITAL" if name[0].isupper() else "SMALL"
        try:
            return unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")
        except KeyError:
            symbols = {"to": "→", "infty": "∞", "times": "×", "pm": "±", "le": "≤", "ge": "≥", "perp": "⊥"}
            return symbols.get(name, name)

    formula = re.sub(r"\\(?:mathrm|text|operatorname)\{([^{}]*)\}", r"\1", formula)
    formula = re.sub(r"\\t?frac\{([^{}]*)\}\{([^{}]*)\}", r"(\1)/(\2)", formula)
    formula = re.sub(r"\\[,;! ]|\\(?:left|right|rm)\b", " ", formula)
    formula = formula.replace(r"\|", "‖")
    return re.sub(r"\{(\w*)\}", r"\1", re.sub(r"\\([A-Za-z]+)", command, formula))


def to_latex(prose: str) -> str:
    """Prose as LaTeX, with its formulas kept and its text escaped."""
    forms = {"text": "%s", "code": r"\texttt{%s}"}
    return "".join(
        forms[kind] % escape_latex(text) if kind in forms else f"${text}$" for kind, text in _tokens(prose)
    )


def escape_latex(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    return "".join(_LATEX_ESCAPES.get(character) or _greek(character) for character in text)


def _greek(character: str) -> str:
    """pdfLaTeX takes Greek letters only as commands."""
    if not ("α" <= character <= "ω" or character in "ΓΔΘΛΞΠΣΦΨΩ") or character in "ος":
        return character
    name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name if character.islower() else name.capitalize()}$"
