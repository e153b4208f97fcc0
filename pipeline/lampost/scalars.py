"""Values from YAML 1.2 and from the command line, with what could be a misspelt number refused."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from lampost.errors import InputError

MAX_DEPTH = 20
_MAX_VALUES = 2_000_000
TOO_DEEP = f"its values nest deeper than the limit of {MAX_DEPTH} levels, or hold themselves"

_CORE = "tag:yaml.org,2002:"
_NUMBER = re.compile(
    r"[-+]?((\d+(_\d+)*(\.(\d+(_\d+)*)?)?|\.\d+(_\d+)*)([eE][-+]?\d+)?|\.(?i:inf|nan))", re.A
)
_TYPED = re.compile(_NUMBER.pattern + "||~|null|Null|NULL|true|True|TRUE|false|False|FALSE", re.A)


def check_extent(value: Any, source: str) -> int:
    """The number of values in nested lists and mappings, or of characters in YAML, with each repeat counted."""
    sizes: dict[tuple[int, int], int] = {}

    def size(item: Any, depth: int) -> int:
        if isinstance(item, ScalarNode):
            return len(item.value) or 1
        if not isinstance(item, Node | dict | list | tuple):
            return 1
        if depth > MAX_DEPTH:
            raise InputError(f"{source}: {TOO_DEEP}.")
        if (id(item), depth) not in sizes:
            sizes[id(item), depth] = 1 + sum(size(part, depth + 1) for part in _parts(item))
        return sizes[id(item), depth]

    if (total := size(value, 1)) > _MAX_VALUES:
        raise InputError(
            f"{source} passes the limit of {_MAX_VALUES:,} values or characters, with aliases expanded."
        )
    return total


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Nested mappings and lists as plain dicts and lists, with the function applied to all else."""
    if isinstance(value, Mapping):
        return {key: map_leaves(function, each) for key, each in value.items()}
    return (
        [map_leaves(function, each) for each in value] if isinstance(value, list | tuple) else function(value)
    )


def check_commas(text: str) -> None:
    """Refuse a list of numbers that has the spacing of `1,500, 2,500` or `0,5, 1,5`."""
    groups = re.split(r"\s*,\s+|\s+,", re.sub(r"#.*", "", text).strip().rstrip(","))
    joined = [group for group in groups if "," in group]
    thousands = all(re.fullmatch(r"-?\d{1,3}(,\d{3})+", group) for group in joined)
    decimals = all(re.fullmatch(r"-?\d+,\d+", group) for group in joined)
    if groups[1:] and joined and (thousands or (decimals and (joined[1:] or joined[0].startswith("0,")))):
        raise ValueError(
            f"the commas in {joined[0]} could be part of a number. Write 1500 or 0.5, and put a space after "
            "each comma between values"
        )


def _check_node(node: Node, text: str, seen: set[int]) -> None:
    if id(node) in seen:
        return
    seen.add(id(node))
    try:
        if not re.fullmatch(_CORE + "(str|int|float|bool|null|seq|map|merge|timestamp|value)", str(node.tag)):
            raise ValueError(f"the tag {node.tag} is not read. Remove it")
        if isinstance(node, ScalarNode):
            _check_scalar(node, is_plain=not node.style and not text.startswith("!", node.start_mark.index))
        elif isinstance(node, SequenceNode) and node.flow_style and all(map(_is_number, node.value)):
            check_commas(text[node.start_mark.index + 1 : node.end_mark.index - 1])
    except ValueError as error:
        raise MarkedYAMLError(problem=str(error), problem_mark=node.start_mark) from None
    for part in _parts(node):
        _check_node(part, text, seen)
    names = set()
    for key, _ in node.value if isinstance(node, MappingNode) else ():
        is_name = key.tag in (_CORE + "str", _CORE + "merge") and isinstance(key, ScalarNode)
        if not is_name or key.value in names:  # beside a merge, ruamel.yaml lets a key repeat
            problem = f"the key {key.value!r} appears twice. Keep one" if is_name else "a key must be a name"
            raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        names.add(key.value)


def _is_number(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and bool(_NUMBER.fullmatch(node.value))


def _check_scalar(node: ScalarNode, is_plain: bool) -> None:
    if is_plain and not _TYPED.fullmatch(node.value) and node.value != "<<":
        node.tag = _CORE + "str"  # labels such as 0x10 and 2024-01-31
    elif node.tag != _CORE + "str" and re.match(r"[-+]?0[0-9_]", node.value):
        raise ValueError(
            f"{node.value} has a leading zero, so it could be octal or the tail of a number like 1,000. "
            "Write numbers without leading zeros or commas, and put text in quotes"
        )
    elif is_plain and node.tag == _CORE + "str":
        node.tag = _CORE + "float"  # ruamel.yaml misses .5e1


def _parts(item: Any) -> Iterable[Any]:
    if isinstance(item, MappingNode):
        return chain.from_iterable(item.value)
    if isinstance(item, Node):
        return item.value if isinstance(item, SequenceNode) else ()
    return item.values() if isinstance(item, dict) else item


def parse_yaml(text: str, source: str, lines: bool = True) -> Any:
    """Read one YAML document. Errors name `source`, and the line if `lines`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH + 1
    mark = None
    text = re.sub(r"([{,]\s*\w+):(?=[\[{])", r"\1: ", text)  # Hydra's {log:[1,2,3]}, where YAML wants a space
    try:
        if (root := yaml.compose(text)) is None:
            return None
        check_extent(root, source)
        _check_node(root, text, set())
        return yaml.constructor.construct_document(root)
    except InputError:
        raise
    except MarkedYAMLError as error:
        mark, problem = error.problem_mark, str(error.problem)
        if isinstance(error, MaxDepthExceededError):
            problem = TOO_DEEP
        elif "'\\t'" in problem:
            problem = "found a tab. Indent with spaces"
        elif error.context_mark and lines:
            problem += f" ({error.context} from line {error.context_mark.line + 1})"
    except (YAMLError, ValueError, KeyError, AssertionError) as error:
        problem = str(error).partition("\n")[0]
    raise InputError(f"{source}{f', line {mark.line + 1}' if lines and mark else ''}: {problem}.")


def parse_value(text: str, key: str) -> Any:
    """The value of `key=text` on a command line: a number, a word, `[a, b]` or `{log: [...]}`."""
    text = text.strip()
    if text.startswith(("[", "{")):
        if not text.endswith(("]", "}")) and text.count(text[0]) > text.count("]" if text[0] == "[" else "}"):
            raise InputError(
                f"{key}={text:.60} lacks its closing bracket. The shell splits words at spaces, so put quotes "
                f"round the whole: '{key}={text:.60} ...{']' if text[0] == '[' else '}'}'"
            )
        return parse_yaml(re.sub(r"([{,]\s*[a-z_]+):(?=[-\d.])", r"\1: ", text), key, lines=False)  # {seed:1}
    if re.fullmatch(r"'[^']*'|\"[^\"]*\"", text):
        return text[1:-1]
    return parse_yaml(text, key, lines=False) if _TYPED.fullmatch(text) else text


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


def parse_duration(text: Any, key: str) -> float:
    """The seconds in a time such as 10min."""
    units = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    match = re.fullmatch(r"(\d+\.?\d*) ?([a-z]+)", str(text).strip())
    if match is None or match[2] not in units:
        raise InputError(f"{key} must look like 30s, 10min, 2h or a number, but is {text!r:.80}.")
    return float(match[1]) * units[match[2]]
