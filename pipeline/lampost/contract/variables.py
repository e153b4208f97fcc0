"""The variables that a model's methods produce, named by output and method."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lampost.contract.model import Method, Model, Output
from lampost.contract.parameter import Parameter
from lampost.errors import InputError, unknown
from lampost.status import status_variable

NAME = re.compile(r"[^\W\d_]\w*")  # safe as an array's folder, and usable in an expression
_QUALIFIERS = {"exact": "", "asymptotic": ", large-size limit", "monte_carlo": ", Monte Carlo"}


@dataclass(frozen=True)
class Variable:
    name: str
    method: str
    output: str  # empty for a diagnostic
    long_name: str
    symbol: str
    optional: bool

    @property
    def attrs(self) -> dict[str, str]:
        attrs = {"long_name": self.long_name, "method": self.method, "output": self.output}
        return attrs | ({"symbol": self.symbol} if self.symbol else {})


def variables_of(model: Model, method: Method, outputs: Collection[str] | None = None) -> list[Variable]:
    """The method's variables for the chosen outputs (default: all). Empty if it computes none of them."""
    chosen = [
        output
        for output in model.outputs
        if (method.outputs is None or output.name in method.outputs)
        and (outputs is None or output.name in outputs)
    ]
    variables = []
    for output in chosen:
        name = output.name + method.variable_suffix
        text = (output.description or output.name) + _QUALIFIERS.get(method.name, f", by {method.name}")
        variables.append(Variable(name, method.name, output.name, text, output.symbol, output.optional))
        if method.is_sampled:
            error = f"standard error of {name}"
            variables.append(Variable(f"{name}_se", method.name, output.name, error, "", output.optional))
    for extra in method.extras:
        owner = max(
            (each.name for each in model.outputs if extra.name.startswith(each.name)), key=len, default=""
        )
        if (outputs is None or owner in outputs) if owner else (chosen or outputs is None):
            text = extra.description or extra.name
            variables.append(Variable(extra.name, method.name, owner, text, extra.symbol, extra.optional))
    return variables


def choose_variables(
    model: Model, methods: Sequence[str] | str | None, outputs: Sequence[str] | str | None
) -> dict[str, list[Variable]]:
    """The variables by method. By default: every deterministic method, and every output."""
    known = {method.name: method for method in model.methods}
    default = [name for name, method in known.items() if not method.is_sampled] or list(known)
    names = _names("method", methods, known) or default
    wanted = _names("output", outputs, [output.name for output in model.outputs])
    chosen = {name: found for name in names if (found := variables_of(model, known[name], wanted))}
    covered = {variable.output for variables in chosen.values() for variable in variables}
    if lacking := [output for output in wanted or () if output not in covered]:
        able = [name for name, method in known.items() if variables_of(model, method, lacking)]
        raise InputError(
            f"outputs: {lacking[0]} does not come from {', '.join(names)}. Add one of the methods {able}."
        )
    return chosen


def _names(what: str, given: Sequence[str] | str | None, known: Collection[str]) -> list[str] | None:
    if given is None:
        return None
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not names:
        raise InputError(f"{what}s must be a list of names out of {', '.join(known)}, but is {given!r}.")
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise unknown(what, name, known)
    return [name for name in known if name in names]


def check_declaration(model: Model) -> None:
    """Refuse a user's model that could not be laid out as a cube."""
    for field, kind in (("parameters", Parameter), ("outputs", Output), ("methods", Method)):
        declared = getattr(model, field)
        if (
            not isinstance(declared, Sequence)
            or not declared
            or not all(isinstance(each, kind) for each in declared)
        ):
            raise InputError(
                f"model {model.name}: `{field}` must be a list of one or more lampost.{kind.__name__}."
            )
    names = [parameter.name for parameter in model.parameters]
    for method in model.methods:
        if not callable(getattr(model, method.name, None)):
            raise InputError(
                f"model {model.name} declares the method {method.name!r} but does not define it."
            )
        _names("output", method.outputs, [output.name for output in model.outputs])
        names += [status_variable(method.name), *(variable.name for variable in variables_of(model, method))]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"model {model.name} uses the name {name!r} twice. Rename a parameter or an output."
            )
        if not NAME.fullmatch(name):
            raise InputError(
                f"model {model.name}: the name {name!r} must be a letter, then letters, digits or _."
            )
