"""The one writer of expressions as LaTeX, without dollars."""

import ast
import re
from collections.abc import Mapping

from lampost.expression import parse
from lampost_analysis.labels import formula_or_name
from lampost_analysis.numerals import as_latex

_GREEK = re.compile(
    "alpha|beta|epsilon|zeta|eta|kappa|mu|nu|rho|tau|chi|[gG]amma|[dD]elta|[tT]heta|[lL]ambda|[sS]igma|[oO]mega|"
    "[xX]i|[pP]i|[pP]hi|[pP]si"
)
_FUNCTIONS = re.compile("(arc)?(cos|sin|tan)|(cos|sin|tan)h|exp|log|max|min")
_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_SIGNS = {ast.Lt: "<", ast.LtE: r"\leq", ast.Gt: ">", ast.GtE: r"\geq", ast.Eq: "=", ast.NotEq: r"\neq"}


def name_latex(name: str, symbols: Mapping[str, str]) -> str:
    """The cube's symbol if it has one; else alpha, b2 and N_c as a mathematician would write them."""
    if (own := formula_or_name(symbols.get(name), "")).startswith("$"):
        return own[1:-1]
    match = re.fullmatch(r"([A-Za-z]+)(?:_?(\d+)|_([A-Za-z]+))?", name)
    if match and (len(match[1]) == 1 or _GREEK.fullmatch(match[1])):
        stem, index = "\\" * (len(match[1]) > 1) + match[1], match[2] or match[3]
        return stem + (f"_{{{name_latex(index, {}) if match[3] else index}}}" if index else "")
    return r"\mathrm{" + re.sub(r"[\W_]", r"\\_", name) + "}"


def to_latex(
    text: str, symbols: Mapping[str, str], values: Mapping[str, str] | None = None, *, is_inline: bool = False
) -> str:
    """An expression, or a law with a ~. The constants in `values` are shown as those numbers.

    With `is_inline` a quotient takes a slash, as suits an axis.
    """
    writer = _Writer(symbols, values or {}, is_inline)
    sides = (writer.write(parse(side), _SUM) for side in text.split("~"))
    return " = ".join(sides).replace("+ -", "- ").replace("- -", "+ ")


class _Writer:
    def __init__(self, symbols: Mapping[str, str], values: Mapping[str, str], is_inline: bool) -> None:
        self._symbols, self._values, self._is_inline = symbols, values, is_inline

    def write(self, node: ast.expr, at_least: int) -> str:
        text, binding = self._parts(node)
        return text if binding >= at_least else rf"\left({text}\right)"

    def _parts(self, node: ast.expr) -> tuple[str, int]:
        """The LaTeX, and how tightly it binds."""
        match node:
            case ast.Name(name) if name in self._values:
                return self._number(self._values[name])
            case ast.Name(name):
                text = name_latex(name, self._symbols)
                outside = re.sub(r"\{[^{}]*\}|\([^()]*\)", "", text)
                bindings = {"-": _SUM, "+": _SUM, "/": _PRODUCT, "^": _POWER}
                return text, min((bindings.get(each, _ATOM) for each in outside), default=_ATOM)
            case ast.Constant(int() | float() as value):
                return self._number(f"{value:g}" if float(f"{value:g}") == value else repr(float(value)))
            case ast.UnaryOp(ast.USub(), operand):
                inner = self.write(operand, _PRODUCT)
                return inner[1:] if inner.startswith("-") else f"-{inner}", _PRODUCT
            case ast.BinOp(left, ast.Add(), right):
                return f"{self.write(left, _SUM)} + {self.write(right, _SUM)}", _SUM
            case ast.BinOp(left, ast.Sub(), right):
                return f"{self.write(left, _SUM)} - {self.write(right, _PRODUCT)}", _SUM
            case ast.BinOp(left, ast.Mult(), right):
                second = self.write(right, _PRODUCT)
                second = rf"\left({second}\right)" if second.startswith("-") else second
                joint = r" \cdot " if second[0].isdigit() else r"\,"
                has_slash = self._is_inline and isinstance(getattr(left, "op", None), ast.Div)
                first = self.write(left, _POWER if has_slash else _PRODUCT)
                return first + joint + second, _PRODUCT
            case ast.BinOp(left, ast.Div(), right) if self._is_inline:
                return f"{self.write(left, _PRODUCT)}/{self.write(right, _POWER)}", _PRODUCT
            case ast.BinOp(left, ast.Div(), right):
                return rf"\frac{{{self.write(left, _SUM)}}}{{{self.write(right, _SUM)}}}", _POWER
            case ast.BinOp(left, ast.Pow(), right):
                return f"{self.write(left, _ATOM)}^{{{self.write(right, _SUM)}}}", _POWER
            case ast.Call(ast.Name("sqrt"), [argument]):
                return rf"\sqrt{{{self.write(argument, _SUM)}}}", _POWER
            case ast.Call(ast.Name("abs"), [argument]):
                return rf"\left|{self.write(argument, _SUM)}\right|", _ATOM
            case ast.Call(ast.Name(name), arguments):
                function = f"\\{name}" if _FUNCTIONS.fullmatch(name) else name_latex(name, {})
                return (
                    rf"{function}\left({', '.join(self.write(each, _SUM) for each in arguments)}\right)",
                    _POWER,
                )
            case ast.Compare(left, [operator], [right]) if type(operator) in _SIGNS:
                return f"[{self.write(left, _SUM)} {_SIGNS[type(operator)]} {self.write(right, _SUM)}]", _ATOM
            case ast.BinOp(left, ast.Mod(), right):
                return rf"{self.write(left, _POWER)}\ \mathrm{{mod}}\ {self.write(right, _POWER)}", _SUM
        return r"\mathrm{" + re.sub(r"[^A-Za-z0-9.,()<>=+*/-]+", r"\\ ", ast.unparse(node)) + "}", _SUM

    @staticmethod
    def _number(text: str) -> tuple[str, int]:
        written = as_latex(text.removesuffix(".0"))
        return written, _PRODUCT if re.search(r"[-^]", written) else _ATOM
