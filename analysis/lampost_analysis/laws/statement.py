"""A law as its user states it, checked against the names that the cube or table has."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lampost.errors import InputError
from lampost.expression import UserExpression
from lampost_analysis.laws.definitions import Definitions
from lampost_analysis.laws.formula.syntax import NAMED_NUMBERS, Formula
from lampost_analysis.laws.keys import KeyReader, kind_of

MOST_TERMS = 6  # of a series
_OF_A_SERIES = ["limit", "power", *(f"c{at + 1}{log}" for log in ("", "_log") for at in range(MOST_TERMS))]


@dataclass(frozen=True)
class StatedLaw:
    """One law. `variables` are the names that its value depends on; docs/laws.md explains the rest."""

    name: str
    kind: str
    response: UserExpression
    variables: list[str]
    stated: Mapping[str, Any]
    definitions: Definitions
    formulas: list[Formula] = field(default_factory=list)
    objective: str | None = None  # None leaves the choice to the data
    shared: list[str] = field(default_factory=list)
    goal: UserExpression | None = None  # what is minimised or maximised over the names `over`
    is_maximised: bool = False
    over: list[str] = field(default_factory=list)
    where: UserExpression | None = None
    by: list[str] = field(default_factory=list)
    run: list[str] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)
    error: UserExpression | None = None
    limit: UserExpression | None = None
    power: float = 0.0
    precision: float = 0.0
    curves: list[str] = field(default_factory=list)
    rivals: list[list[float]] = field(default_factory=list)
    noise: bool | None = None
    holdout: UserExpression | None = None
    optimal: UserExpression | None = None
    predict: list[dict[str, float]] = field(default_factory=list)
    start: dict[str, float] = field(default_factory=dict)
    expect: dict[str, UserExpression] = field(default_factory=dict)
    tolerance: float = 0.0
    bootstrap: int = 1000

    @property
    def measured(self) -> UserExpression:
        """What each point measures. In a law of an optimum, the left side has values only at the optima."""
        return self.goal or self.response

    @property
    def numeric_names(self) -> set[str]:
        """The names that must be finite at a point for it to count."""
        expressions = (self.measured, self.error, self.optimal)
        return {
            *self.variables,
            *self.over,
            *(name for each in expressions if each for name in each.names),
        } - set(NAMED_NUMBERS)

    @property
    def names(self) -> set[str]:
        """All the names that the law uses, apart from those in `where`."""
        expressions = (self.response, self.limit, self.holdout, *self.expect.values())
        mentioned = {name for each in expressions if each for name in each.names if name in self.definitions}
        return {*self.numeric_names, *mentioned, *self.by, *self.run, *self.repeats, *self.curves, *self.over}


def check_laws(laws: Mapping[str, Any] | None, names: Iterable[str] | None) -> list[StatedLaw]:
    """Check a study's `laws` against the names that its cube has or will have. With None, check just their keys."""
    if laws is None:
        return []
    if not isinstance(laws, Mapping) or not all(isinstance(keys, Mapping) for keys in laws.values()):
        raise InputError(
            "laws must map a name to each law's keys, as in laws: {mine: {fit: loss ~ A / N**alpha}}."
        )
    if names is None:
        for name, keys in laws.items():
            kind_of([key for key in keys if keys[key]], f"laws.{name}.")
        return []
    known = set(names)
    return [state_law(str(name), keys, known, f"laws.{name}.") for name, keys in laws.items()]


def state_law(name: str, keys: Mapping[str, Any], known: Collection[str], prefix: str = "") -> StatedLaw:
    """`prefix` goes before a key in messages."""
    keys = {key: value for key, value in keys.items() if value is not None}
    read = KeyReader(keys, known, prefix)
    kind, over, goal = kind_of(keys, prefix), read.names("over"), read.goal()
    formulas = read.formulas(goal, over) if kind == "fit" else []
    if formulas:
        response = formulas[0].response
        variables = list(dict.fromkeys(name for formula in formulas for name in formula.variables))
    else:
        response, variables = read.target(kind), read.sizes(kind)
    optimal, budgeted = read.budget(variables)
    constants = {
        "fit": [name for formula in formulas for name in formula.constants],
        "series": _OF_A_SERIES,
        "collapse": variables,
    }[kind]
    predict = read.predict(variables)
    if optimal and (unset := set(variables) - set(budgeted)) and not predict:
        raise InputError(
            f"{prefix}optimal: the formula also depends on {', '.join(sorted(unset))}, which the budget leaves "
            "open. Give its value under `predict`."
        )
    read.bound(formulas)
    read.definitions.refuse_unused_constants(constants)
    return StatedLaw(
        name,
        kind,
        response,
        variables,
        keys,
        read.definitions,
        formulas,
        objective=read.objective(),
        shared=read.shared(formulas),
        goal=goal,
        is_maximised="maximise" in keys,
        over=over,
        where=read.optional("where"),
        by=read.names("by"),
        run=read.names("run"),
        repeats=read.names("repeats"),
        error=read.optional("error"),
        limit=read.optional("limit"),
        power=read.amount("power"),
        precision=read.amount("precision"),
        curves=read.names("curves"),
        rivals=read.rivals(len(variables) - 1),
        noise=read.noise(),
        holdout=read.optional("holdout"),
        optimal=optimal,
        predict=predict,
        start=read.numbers("start", keys.get("start", {}), constants),
        expect=read.expect(kind, [*dict.fromkeys(constants), *budgeted], formulas),
        tolerance=read.amount("tolerance"),
        bootstrap=read.bootstrap(),
    )
