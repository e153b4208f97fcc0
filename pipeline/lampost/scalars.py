"""YAML as people mean it: no octal, no base 60, no `no` for false, and no silently repeated key."""

import re
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import yaml

from lampost.errors import InputError

MAX_VALUES = 2_000_000  # in one document, with aliases expanded

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": rf"[-+]?{_DIGITS}",
    "float": rf"[-+]?(?:(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?|\.(?i:inf|nan))",
    "merge": r"<<",
}


def _refuse(node: yaml.Node, problem: str) -> yaml.YAMLError:
    return yaml.constructor.ConstructorError(problem=problem, problem_mark=node.start_mark)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{text})\Z")) for tag, text in _PATTERNS.items()]
    }

    def construct_number(self, node: yaml.ScalarNode) -> int | float:
        text = node.value
        if re.match(r"[-+]?0[0-9_]", text):
            raise _refuse(
                node,
                f"{text} has a leading zero, so it could be octal or the tail of a number like 1,000. "
                "Write numbers without leading zeros or commas, and put text in quotes",
            )
        return int(text) if node.tag.endswith("int") else float(re.sub(r"\.(?=[iInN])", "", text))

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or not key.tag.endswith((":str", ":merge")):
                raise _refuse(key, "a key must be a name")
            if key.value in seen:
                raise _refuse(key, f"the key {key.value!r} appears twice. Keep one")
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        if node.flow_style and _has_commas_inside_numbers(node.value):
            raise _refuse(
                node,
                "some commas in this list look like part of a number (1,500 or 0,5). "
                "Write 1500 or 0.5, and put a space after each comma between values",
            )
        return super().construct_sequence(node, deep)


_Loader.yaml_constructors = {
    tag: constructor
    for tag, constructor in yaml.SafeLoader.yaml_constructors.items()
    if tag is None or tag.endswith((":null", ":bool", ":str", ":seq", ":map"))
}
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)


def _has_commas_inside_numbers(items: list[yaml.Node]) -> bool:
    """Whether a list has the spacing of `[1,500, 2,500]` or `[0,5, 1,5]`."""
    if not items or not all(item.tag.endswith((":int", ":float")) for item in items):
        return False
    groups = [[items[0].value]]
    for before, item in pairwise(items):
        if item.start_mark.index == before.end_mark.index + 1:
            groups[-1].append(item.value)
        else:
            groups.append([item.value])
    texts = [",".join(group) for group in groups]
    joined = [text for text in texts if "," in text]
    if len(groups) == 1 or not joined:
        return False
    thousands = all(re.fullmatch(r"-?\d{1,3}(,\d{3})+", text) for text in joined)
    decimals = all(re.fullmatch(r"-?\d+,\d+", text) for text in joined)
    return thousands or (decimals and (len(joined) > 1 or joined[0].startswith("0,")))


def _expanded_size(node: yaml.Node, sizes: dict[int, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in sizes:
        children = node.value if isinstance(node, yaml.SequenceNode) else [value for _, value in node.value]
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def parse_yaml(text: str, source: str, lines: bool = True) -> Any:
    """Read one YAML document. Errors name `source`, and the line if `lines`."""
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        if node is None:
            return None
        if _expanded_size(node, {}) > MAX_VALUES:
            raise InputError(f"{source}: its aliases expand to more than {MAX_VALUES:,} values. Use fewer.")
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if lines and error.problem_mark else ""
        problem = f"{error.problem}"
        if "'\\t'" in problem:
            problem = "found a tab. Indent with spaces"
        elif error.context and error.context_mark and lines:
            problem += f" ({error.context} from line {error.context_mark.line + 1})"
        raise InputError(f"{source}{place}: {problem}.") from None
    except RecursionError:
        raise InputError(f"{source}: its values nest too deeply, or refer to themselves.") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise InputError(f"{source}: not readable as YAML: {str(error).splitlines()[0]}.") from None


def parse_value(text: str, key: str) -> Any:
    """The value of `key=text` on a command line: a number, a word, `[a, b]` or `{log: [...]}`."""
    text = text.strip()
    if text.startswith(("[", "{")):
        # Hydra's grammar allows `{log:[1,2,3]}`, where YAML wants a space.
        return parse_yaml(re.sub(r"([{,]\s*[a-z_]+):(?=[-\[{\d.])", r"\1: ", text), key, lines=False)
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]
    if is_quoted:
        return text[1:-1]
    if any(re.fullmatch(pattern, text) for tag, pattern in _PATTERNS.items() if tag != "merge"):
        return parse_yaml(text, key, lines=False)
    return text


def parse_assignments(arguments: tuple[str, ...] | list[str]) -> dict[str, Any]:
    """Command-line `key=value` words as a dictionary."""
    values: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not key:
            raise InputError(f"expected key=value, but got {argument!r}.")
        if key in values:
            raise InputError(f"{key} is given twice. Keep one.")
        values[key] = parse_value(text, key)
    return values
