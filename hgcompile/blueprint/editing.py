"""Changes to a blueprint: settings as a command gives them, and new values in its text."""

import json
from collections.abc import Mapping
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from hgcompile.blueprint.document import BoundedLoader
from hgcompile.blueprint.grammar import record_of
from hgcompile.blueprint.rules import Reading
from hgcompile.blueprint.settings import Settings
from hgcompile.errors import UserError


def setting(entry: str) -> tuple[str, Any]:
    """`width=64` gives `("width", 64)`. The value is read as in a blueprint."""
    key, node = _key_and_node(entry, "KEY=VALUE, such as width=64")
    return key, _checked(key, node)


def choices(entry: str) -> tuple[str, list[Any]]:
    """`width=32,64` and `width=[32, 64]` give `("width", [32, 64])`."""
    key, _, values = entry.partition("=")
    takes_lists = key.strip() in ("features", "embeddings")  # As in `features=[],[user, item]`.
    is_listed = values.replace(" ", "").startswith("[[" if takes_lists else "[")
    listed = values if is_listed else f"[{values}]"
    form = "KEY=VALUE,VALUE,..., such as width=32,64"
    key, node = _key_and_node(f"{key}={listed}", form)
    if not isinstance(node, SequenceNode) or not node.value:
        raise UserError(f"{entry!r} lists no values; write {form}")
    return key, [_checked(key, item) for item in node.value]


def with_values(text: str, section: str, values: Mapping[str, Any]) -> str:
    """A blueprint's text with some keys of one section set. Comments and layout stay."""
    for key, value in values.items():
        root = BoundedLoader(text).get_single_node()
        expected = _changed(root, (section, key), _node(value))
        try:
            text = _spliced(text, root, (section, key), value)
            is_right = _plain(BoundedLoader(text).get_single_node()) == _plain(expected)
        except yaml.YAMLError:
            is_right = False
        if not is_right:  # The entry is shared through an anchor, so write everything out.
            text = yaml.serialize(expected, allow_unicode=True)
    return text


def shown(value: Any) -> str:
    """A value as YAML on one line."""
    plain = json.loads(json.dumps([value]))
    return yaml.safe_dump(plain, default_flow_style=True, allow_unicode=True, width=2**30)[1:-2]


def _key_and_node(entry: str, form: str) -> tuple[str, Node]:
    key, _, value = entry.partition("=")
    try:
        node = BoundedLoader(value).get_single_node()
    except (yaml.YAMLError, ValueError, OverflowError):
        node = None
    if node is None:
        raise UserError(f"{entry!r} cannot be read; write {form}")
    return key.strip().removeprefix("train.").replace("-", "_"), node


def _checked(key: str, node: Node) -> Any:
    reading, entry = Reading(), _node({key: None})
    entry.value = [(entry.value[0][0], node)]
    values = record_of(Settings).read(entry, ("train",), reading)
    if reading.problems:
        raise UserError(*(message for _, message in reading.problems))
    return values[key]


def _node(value: Any) -> Any:
    return yaml.compose(shown(value))


def _plain(node: Any) -> Any:
    if isinstance(node, MappingNode):
        return {key.value: _plain(value) for key, value in node.value}
    return [*map(_plain, node.value)] if isinstance(node, SequenceNode) else node.value


def _entry(mapping: Node, key: str) -> tuple[Node, Node] | None:
    entries = mapping.value if isinstance(mapping, MappingNode) else ()
    return next((entry for entry in entries if entry[0].value == key), None)


def _changed(mapping: Node | None, keys: tuple[str, ...], value: Node) -> Node:
    """A copy of a tree of nodes, with a value at a path of keys."""
    if not keys:
        return value
    entries = mapping.value if isinstance(mapping, MappingNode) else []
    changed = {key.value: (key, node) for key, node in entries}
    key, old = changed.get(keys[0], (_node(keys[0]), None))
    changed[keys[0]] = key, _changed(old, keys[1:], value)
    return MappingNode("tag:yaml.org,2002:map", list(changed.values()))


def _spliced(text: str, mapping: Any, keys: tuple[str, ...], value: Any) -> str:
    """The text with a value at a path of keys within one of its mappings."""
    entry = _entry(mapping, keys[0])
    if entry and keys[1:] and isinstance(entry[1], MappingNode):
        return _spliced(text, entry[1], keys[1:], value)
    written = shown({keys[1]: value} if keys[1:] else value)
    if entry:
        return f"{text[: _end(entry[0])]}: {written}{text[_end(entry[1]) :]}"
    if mapping.flow_style:
        place = _end(mapping.value[-1][1]) if mapping.value else _end(mapping) - 1
        return f"{text[:place]}{', ' * bool(mapping.value)}{keys[0]}: {written}{text[place:]}"
    last = _end(mapping)
    place = last + len((text[last:].splitlines() or [""])[0])
    line = ("\r\n" if "\r\n" in text else "\n") + " " * mapping.value[0][0].start_mark.column
    return f"{text[:place]}{line}{keys[0]}: {written}{text[place:]}"


def _end(node: Any) -> int:
    """Where a node's own text ends. The mark of a block lies past the comments that follow it."""
    while not isinstance(node, ScalarNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
    return int(node.end_mark.index)
