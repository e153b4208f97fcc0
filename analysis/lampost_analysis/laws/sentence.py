"""What a law found, in plain sentences for the front page of a report and for a notebook."""

import ast
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from lampost_analysis.labels import plain
from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.finding import Finding
from lampost_analysis.laws.formula.derivatives import Evaluator
from lampost_analysis.laws.formula.syntax import names_in
from lampost_analysis.laws.statement import StatedLaw
from lampost_analysis.laws.summary import group_text
from lampost_analysis.numerals import as_latex
from lampost_analysis.verdicts import FAILS, HOLDS, UNDECIDED

_MOST_TOLD, _MOST_LISTED = 4, 8  # groups that each get sentences of their own, or at least their numbers
_MOST_CONSTANTS = 4


def in_brief(law: StatedLaw, findings: list[Finding]) -> str:
    """Such as: Loss falls as width^-0.52 (95%: 0.47 to 0.57). The expected 0.5 holds."""
    texts = [_of_many(law, findings)] if findings[_MOST_TOLD:] else [_of_one(law, each) for each in findings]
    for name in _powers(findings[-1]) if len(findings) == 2 else ():
        if (gap := findings[-1].differences.get(name)) and math.isfinite(gap.uncertainty):
            texts.append(f"The second `{name}` minus the first is {_stated(gap)}.")
    return f"“{plain(law.name)}”: " * (law.name != "law") + " ".join(texts)


def _of_one(law: StatedLaw, finding: Finding) -> str:
    text = " ".join([_found(law, finding), *_consequences(finding), *_verdicts(law, finding)])
    if finding.group:
        return f"At {plain(group_text(finding.group))}, {text}"
    word = text.partition(" ")[0]  # a symbol such as y or d_model keeps its case
    return text[0].upper() + text[1:] if word.isalpha() and len(word) > 2 else text


def _number(text: str) -> str:
    return text.replace("-", "−") if "e" not in text else f"${as_latex(text)}$"


def _interval(found: Estimate) -> str:
    if math.isnan(found.lower) or found.lower == found.upper:
        return ""
    _, lower, upper = map(_number, found.texts(2))
    return " (no interval)" if math.isinf(found.uncertainty) else f" (95%: {lower} to {upper})"


def _stated(found: Estimate) -> str:
    return _number(found.texts(2)[0]) + _interval(found)


def _value(finding: Finding, name: str) -> str:
    if name in finding.unidentified or not (found := (finding.optimal | finding.constants).get(name)):
        return "not identified"
    return _stated(found) + ", at its bound" * (name in finding.at_bound)


def _title(law: StatedLaw, finding: Finding, name: str) -> str:
    if law.kind == "collapse" or name in finding.optimal:
        return f"the exponent of {plain(name)}"
    return "the exponent " * (name in _powers(finding)) + f"`{name}`"


def _subject(law: StatedLaw) -> str:
    return "the best " * bool(law.goal) + plain(law.response.text.replace("`", ""))


def _powers(finding: Finding) -> dict[str, tuple[ast.expr, int]]:
    """The constants that are plain exponents in a term or a factor, each with its base and its sign there."""

    def walk(node: ast.AST, sign: int) -> Iterator[tuple[str, tuple[ast.expr, int]]]:
        match node:
            case ast.BinOp(
                base, ast.Pow(), ast.Name(name) | ast.UnaryOp(ast.USub(), ast.Name(name)) as power
            ):
                if (
                    name in finding.constants
                    and names_in(base)
                    and not {*names_in(base)} & {*finding.constants}
                ):
                    yield name, (base, sign if isinstance(power, ast.Name) else -sign)
            case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
                yield from (*walk(left, sign), *walk(right, -sign if isinstance(operator, ast.Div) else sign))
            case ast.BinOp(left, ast.Add() | ast.Sub(), right) if sign > 0:
                yield from (*walk(left, sign), *walk(right, sign))

    return dict(walk(finding.solution.problem.formula.tree, 1)) if finding.solution else {}


def _found(law: StatedLaw, finding: Finding) -> str:
    subject, form = _subject(law), f"`{finding.formula.partition('~ ')[2].replace('`', '')}`"

    def listed(names: list[str]) -> str:
        return " and ".join(f"{_title(law, finding, name)} is {_value(finding, name)}" for name in names)

    if not finding.formula:
        return f"{plain(finding.left_out[0].reason)}."
    if not all(check.passed for check in finding.checks[: len(finding.checks) - len(law.expect)]):
        wanted = "collapse onto one curve" if law.kind == "collapse" else f"follow {form}"
        return f"{subject} does not {wanted}" + f": {plain(finding.misfit)}" * bool(finding.misfit) + "."
    if law.kind == "series":
        limit, power = (_value(finding, name) for name in ("limit", "power"))
        return f"the limit of {subject} is {limit}, and the power of its leading correction is {power}."
    if powers := _powers(finding):
        return f"{subject} {' and '.join(_power(finding, name, *each) for name, each in powers.items())}."
    verb = "follows" if all(check.verdict == HOLDS for check in finding.checks[:1]) else "was fitted with"
    names = [*finding.constants][:_MOST_CONSTANTS]
    if law.kind == "collapse":
        verb, names = "collapses onto one curve,", law.variables[:-1]
    return f"{subject} {verb} {form}" + f", where {listed(names)}" * bool(names) + "."


def _power(finding: Finding, name: str, base: ast.expr, sign: int) -> str:
    assert finding.solution
    found, text = finding.constants[name], plain(ast.unparse(base).replace("`", ""))
    if name in finding.unidentified:
        return f"has an exponent in {text} that is not identified"
    if found.covers(0):
        return f"shows no clear change with {text}: its exponent is {_stated(found)}"
    # The slope by the exponent is the term times the log of its base, which tells the term's sign.
    problem, best = finding.solution.problem, finding.solution.best
    slopes = problem.evaluate.with_slopes(best[None], [problem.formula.constants.index(name)])[1][0, 0]
    bases = Evaluator(problem.formula, problem.variables, base)(best[None])[0]
    is_positive, shrinks = sign * slopes @ np.sign(bases - 1) > 0, sign * found.value < 0
    verb = "falls as" if is_positive == shrinks else "grows as"
    verb = "rises, with a gap that shrinks as" if shrinks and not is_positive else verb
    text = text if isinstance(base, ast.Name | ast.Call) else f"({text})"
    return f"{verb} {text}$^{{{'-' * shrinks}{as_latex(found.texts(2)[0].lstrip('-'))}}}${_interval(found)}"


def _consequences(finding: Finding) -> Iterator[str]:
    if finding.seeds:
        yield f"{str(finding.seeds).capitalize()}."
    if finding.misfit:
        return
    for name, each in [*finding.optimal.items()][: bool(finding.splits)]:
        yield f"The best {plain(name)} grows as the budget to the power {_stated(each)}."
    for at, forecast in finding.predictions[: bool(finding.solution)]:
        yield f"A new run at {plain(group_text(at))} should give {_stated(forecast)}; that is {plain(forecast.reach)}."


def _verdicts(law: StatedLaw, finding: Finding) -> Iterator[str]:
    shown = [] if finding.misfit else [*_powers(finding)]
    is_untested = finding.verdict == UNDECIDED and all(each.verdict == HOLDS for each in finding.expectations)
    for each in finding.expectations:
        which = f" for {_title(law, finding, each.name)}" * (shown != [each.name])
        text = f"The expected {_number(f'{each.value:.4g}')}{which}"
        if each.verdict == UNDECIDED or finding.misfit or is_untested:
            yield f"{text} is neither confirmed nor ruled out."
        else:
            is_told = each.name in shown or each.verdict == HOLDS
            yield f"{text} {each.verdict}" + ("." if is_told else f": it is {_value(finding, each.name)}.")
    if count := sum(each.reason.startswith("wild") for each in finding.left_out):
        yield f"{count:,} wild point{' was' if count == 1 else 's were'} left out."


def _of_many(law: StatedLaw, findings: list[Finding]) -> str:
    fitted, clauses = [each for each in findings if each.formula], []
    for name in ([*law.expect] or [*_powers(fitted[0])] or [*fitted[0].constants])[:_MOST_CONSTANTS]:
        known = [each for each in fitted if _value(each, name) != "not identified"]
        ranked = sorted(known, key=lambda each: (each.optimal | each.constants)[name].value)
        is_all = len(known) <= _MOST_LISTED
        shown = known if is_all else [ranked[0], ranked[-1]]
        values = [f"{_value(each, name)} at {plain(group_text(each.group))}" for each in shown] or [
            "not identified"
        ]
        clauses.append(
            f"{_title(law, fitted[0], name)} "
            + ("is " + "; ".join(values) if is_all else "runs from " + " to ".join(values))
        )
    text = f"For {_subject(law)}, {', and '.join(clauses) or 'the formula was tested as it stands'}."
    expected = " and ".join(f"`{name} = {each.text}`" for name, each in law.expect.items())
    for verdict, count in Counter(each.verdict for each in findings if each.verdict).items():
        what = f"expected {expected}" if expected else "law"
        text += (
            f" The {what} {'is ' * (verdict == UNDECIDED)}{verdict} in {count} of the {len(findings)} groups."
        )
    return " ".join([text, *[_of_one(law, each) for each in findings if each.verdict == FAILS][:1]])
