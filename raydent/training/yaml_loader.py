"""Read a user's YAML file of settings."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from raydent.data.text_encoding import decode_text
from raydent.errors import RaydentError, format_error_cause

_MAX_BYTES = 100_000
# The plain scalars that have one meaning. All others stay strings, which the settings then convert
# or reject by key. PyYAML's YAML 1.1 rules read 0100 as 64, 1:30 as 90 and yes as True.
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]*(?:_[0-9]+)*|0x[0-9a-fA-F]+)",
    "float": r"(?![-+]?[1-9][0-9]{0,2}\.[0-9]{3}$)"  # 4.000 is 4000 in many locales.
    r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _UniqueKeyLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would silently keep only the last of two duplicate keys."""
        node, seen_keys = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen_keys:
                raise RaydentError(f"line {key.start_mark.line + 1}: {key.value} is given twice")
            seen_keys.add(key.value)
        for key, value in node.value:
            if isinstance(value, yaml.SequenceNode) and _has_split_number(value):
                raise _create_comma_error(key, value, value)
        for (key, value), (next_key, _) in pairwise(node.value):
            if _is_joined_by_comma(value, next_key):
                raise _create_comma_error(key, value, next_key)
        return node


for _tag, _pattern in _SCALAR_PATTERNS.items():
    _UniqueKeyLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None
    )


def read_mapping(path: Path) -> dict[str, Any]:
    """Return the YAML mapping in `path`. Raises `RaydentError` if it is invalid or ambiguous."""
    with path.open("rb") as file:
        text = file.read(_MAX_BYTES + 1)
    if len(text) > _MAX_BYTES:
        raise RaydentError(f"{path}: is too large: the limit is {_MAX_BYTES // 1000} kB")
    try:
        # Text copied from a web page has no-break spaces, which are not whitespace in YAML.
        content = yaml.load(decode_text(text).replace("\u00a0", " "), _UniqueKeyLoader)
    except RaydentError as error:
        raise RaydentError(f"{path}: {error}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = format_error_cause(error).replace('in "<unicode string>",', "at")
        raise RaydentError(f"{path}: is not YAML: {cause}") from None
    if not isinstance(content, dict | None):
        raise RaydentError(f"{path}: must hold settings as `key: value`")
    return content or {}


def _is_joined_by_comma(first: yaml.Node, second: yaml.Node) -> bool:
    """Return whether the two nodes are written as digits, a comma and digits, as in 1,500."""
    return (
        all(isinstance(node, yaml.ScalarNode) and not node.style for node in (first, second))
        and second.start_mark.index == first.end_mark.index + 1
        and re.fullmatch(r"[-+]?\d+", first.value) is not None
        and second.value[:1].isdigit()
    )


def _has_split_number(sequence: yaml.SequenceNode) -> bool:
    """[64,128,256] has three items, but [1,500, 2,500] and [1,500,2,500] indicate two."""
    is_joined = [_is_joined_by_comma(*pair) for pair in pairwise(sequence.value)]
    if not any(is_joined):
        return False
    if not all(is_joined):
        return True
    items = [node.value for node in sequence.value]
    return len(set(items)) < len(items) or any(re.match(r"0\d", item) for item in items)


def _create_comma_error(key: yaml.Node, first: yaml.Node, last: yaml.Node) -> RaydentError:
    source = str(first.start_mark.buffer)[first.start_mark.index : last.end_mark.index]
    return RaydentError(
        f"line {first.start_mark.line + 1}: {key.value}: {' '.join(source.split())[:100]} is "
        "ambiguous, because a comma separates items; write numbers without commas, and put a "
        "space after each separator"
    )
