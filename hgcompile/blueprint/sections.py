"""The `data` and `task` sections, checked against the schema. No data file is opened here."""

from collections.abc import Iterator, Mapping
from typing import Any

from hgcompile.blueprint.data import Data, Feature, Key, Source, Split, TaskSpec
from hgcompile.blueprint.forecast import Forecast, forecast_problems, parse_moment
from hgcompile.blueprint.grammar import INHERITED
from hgcompile.blueprint.rules import INVALID, Keys, Problem, Reading, is_valid, label
from hgcompile.blueprint.schema import Relation
from hgcompile.errors import suggest

Types = Mapping[str, Relation | None]  # None for an edge type whose declaration has a mistake.

SPLIT_KINDS = ("by", "group", "folds", "files", "column")


def build_data(values: Any, types: Types, reading: Reading) -> Data | None:
    if values is INVALID or values.get("types") is INVALID:
        return None
    _check_encoding(values, ("data",), reading)
    inherited = {key: values[key] for key in INHERITED if values.get(key) not in (None, INVALID)}
    sources = {}
    for name, value in values.get("types", {}).items():
        keys = ("data", "types", name)
        if name not in types:
            reading.report(keys, f"data names unknown type {name!r}; {suggest(name, types)}")
        elif is_valid(value):
            _check_encoding(value, keys, reading)
            sources[name] = _source(inherited | {k: v for k, v in value.items() if v is not None})
    for name in sources:
        if relation := types[name]:
            for problem in _source_problems(relation, sources):
                reading.report(*problem)
    if not is_valid(values):
        return None
    own = {key: value for key, value in values.items() if key not in INHERITED}
    return Data(**{**own, "types": sources}, defaults=_source(inherited))


def _check_encoding(values: dict[str, Any], keys: Keys, reading: Reading) -> None:
    if isinstance(encoding := values.get("encoding"), str):
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            remedy = "use a name that Python knows, such as utf-8, utf-16 or cp1252"
            reading.report((*keys, "encoding"), f"unknown encoding {encoding!r}; {remedy}")


def _source(values: dict[str, Any]) -> Source:
    if origins := _key(values.pop("from", ())):
        values["origin"], values["others"] = origins[0], origins[1:]
    for key in {"key", "missing"} & values.keys():
        values[key] = _key(values[key])
    if "ends" in values:
        values["ends"] = tuple(map(_key, _key(values["ends"])))
    values["features"] = {
        column: Feature("list", **kind) if isinstance(kind, dict) else Feature(kind)
        for column, kind in values.get("features", {}).items()
    }
    return Source(**values)


def _key(columns: str | Key) -> Key:
    return (columns,) if isinstance(columns, str) else columns


def _source_problems(relation: Relation, sources: Mapping[str, Source]) -> Iterator[Problem]:
    name, source = relation.name, sources[relation.name]
    keys = ("data", "types", name)
    spellings: dict[str, str] = {}
    for column in source.columns:
        if (first := spellings.setdefault(column.strip().casefold(), column)) != column:
            yield (*keys, "columns", column), f"{column!r} and {first!r} are one name; rename one"
    if relation.is_node and source.ends:
        yield (*keys, "ends"), f"{name!r} is a node type, which has no ends; give its `key`"
    if relation.is_node:
        return
    if source.key:
        yield (*keys, "key"), f"{name!r} is an edge type, which has no key; give its `ends`"
    if source.ends and len(source.ends) != len(relation.slots):
        problem = f"{name!r} needs {len(relation.slots)} ends, not {len(source.ends)}"
        yield (*keys, "ends"), f"{problem}; give a column for each of {list(relation.slots)}"
    elif source.ends:
        for position, (end, node_type) in enumerate(zip(source.ends, relation.slots, strict=True)):
            key = sources[node_type].key if node_type in sources else None
            if key and len(key) != len(end):
                problem = f"the end {list(end)} does not fit the key {list(key)} of {node_type!r}"
                yield (*keys, "ends", position), f"{problem}; give as many columns as the key has"


def build_task(values: Any, types: Types, data: Data | None, reading: Reading) -> TaskSpec | None:
    if values is INVALID:
        return None
    before = len(reading.problems)
    values = {key: value for key, value in values.items() if value is not None}
    if values.get("target") in ("null", "~") and values["target"] not in types:
        del values["target"]
    if isinstance(values.get("target"), tuple):
        values |= _several(values, types, data, reading)
    name = values.get("target")
    if isinstance(name, str) and name not in types:
        problem = f"the task's target {name!r} is no type; {suggest(name, types)}"
        reading.report(("task", "target"), problem)
    targets = [types.get(n) for n in (name, *values.get("more_targets", ())) if isinstance(n, str)]
    dating = {n for target in targets if target for n in (target.name, *target.slots)}
    values["has_times"] = bool(data and any(data.types[n].time for n in dating & {*data.types}))
    is_timed = "forecast" in values or (values["has_times"] and values.get("sees") != "part")
    if is_valid(split := values.get("split", {})):
        if is_timed and not any(split.get(kind) for kind in SPLIT_KINDS):
            split = {**split, "by": "time"}
        times = {key for key in ("valid", "test") if isinstance(split.get(key), str)}
        values["split"] = Split(**{f"{k}_from" if k in times else k: v for k, v in split.items()})
        for keys, message in _split_problems(values["split"], data):
            reading.report(("task", "split", *keys), message)
    target = types.get(name) if isinstance(name, str) else None
    if not is_valid(values) or (name and not target):
        return None

    if "forecast" in values:
        values["forecast"] = Forecast(**values["forecast"])
        for keys, message in forecast_problems(values, types):
            reading.report(("task", *keys), message)
    columns = _key(values.get("column", ()))
    if columns:
        values |= {"column": columns[0], "more_columns": columns[1:]}
    if columns[1:] and data and data.format != "tables":
        reading.report(("task", "column"), "only tables have several labels; name one column")
    elif columns[1:] and values["predict"] == "class":
        problem = "a class has one column; for several of 0 and 1, use `predict: multilabel`"
        reading.report(("task", "column"), problem)
    elif len({column.casefold() for column in columns}) < len(columns):
        reading.report(("task", "column"), "a column is listed twice; remove one")
    if "separator" in values and (values["predict"] != "multilabel" or columns[1:]):
        problem = "'separator' is only for one column under `predict: multilabel`; remove it"
        reading.report(("task", "separator"), problem)
    if "known_after" in values and data and not (is_timed and columns):
        problem = "`known_after` is for a `column` of labels whose examples have times; remove it"
        reading.report(("task", "known_after"), problem)
    for at, entry in enumerate(values.get("trusted", ())):
        if not any(entry == name or entry.startswith(f"{name}.") for name in types):
            problem = f"{entry!r} is no type, or `type.column`"
            remedy = suggest(entry.partition(".")[0], types)
            reading.report(("task", "trusted", at), f"{problem}; {remedy}")
    if values["predict"] != "link":
        for key in {"corrupt", "negatives"} & values.keys():
            reading.report(("task", key), f"{key!r} is only for `predict: link`; remove it")
        for column in columns:
            for keys, message in _label_problems(name, column, data):
                reading.report(keys, message)
    elif target is None or target.is_node:
        edges = [repr(name) for name, kind in types.items() if not (kind and kind.is_node)]
        remedy = f"set `target` to one, such as {edges[0]}" if edges else "declare one"
        reading.report(("task", "target"), f"links are predicted for an edge type; {remedy}")
    else:
        if "column" in values:
            reading.report(("task", "column"), "a link has no label column; remove `column`")
        values["corrupt"] = _slots(values.get("corrupt"), [*filter(None, targets)], reading)
    return TaskSpec(**values) if len(reading.problems) == before else None


def _several(
    values: dict[str, Any], types: Types, data: Data | None, reading: Reading
) -> dict[str, Any]:
    """A list of targets as the first and the others."""
    names, keys = values["target"], ("task", "target")
    if not is_valid(names):
        return {}
    if not names:
        return {"target": reading.report(keys, "the list of targets is empty; name a type")}
    if names[1:] and values.get("predict") not in ("link", INVALID):
        problem = "only `predict: link` takes several targets; name one"
        return {"target": reading.report(keys, problem)}
    split = values["split"] if isinstance(values.get("split"), dict) else {}
    for key in ("files", "group", "column") if names[1:] else ():
        if split.get(key) and not (key == "files" and data and data.format == "facts"):
            problem = f"`{key}` can only split the table of a single target; remove it"
            reading.report(("task", "split", key), problem)
    for at, name in enumerate(names[1:], 1):
        relation = types.get(name)
        if name not in types:
            reading.report(
                (*keys, at), f"the task's target {name!r} is no type; {suggest(name, types)}"
            )
        elif name in names[:at]:
            reading.report((*keys, at), f"{name!r} is in the list twice; remove one")
        elif relation and relation.is_node:
            reading.report((*keys, at), f"links are predicted for edge types; remove {name!r}")
    return {"target": names[0], "more_targets": names[1:]}


def _slots(name: str | None, edges: list[Relation], reading: Reading) -> Any:
    """`all` is every slot, unless a role or a node type has that name."""
    if name == "all" and not all(name in (*(edge.roles or ()), *edge.slots) for edge in edges):
        return name
    slots = tuple(_slot(name, edge, reading) for edge in edges)
    return slots if slots[1:] else slots[0]


def _slot(name: str | None, edge: Relation, reading: Reading) -> int:
    """The position of a slot, given by role, by node type or by number."""
    count, roles = len(edge.slots), edge.roles or ()
    numbers = [str(number) for number in range(-count, count)]
    if name is None:
        return count - 1
    if name in roles:
        return roles.index(name)
    if edge.slots.count(name) == 1:
        return edge.slots.index(name)
    if name in numbers:
        return int(name) % count
    unique = [slot for slot in edge.slots if edge.slots.count(slot) == 1]
    choices = [*(roles or unique), *numbers[count:]]
    if name in edge.slots:
        problem = f"{edge.name!r} has several {name!r} slots; {suggest('', choices)}"
    else:
        problem = f"{edge.name!r} has no slot {name!r}; {suggest(name, choices)}"
    return reading.report(("task", "corrupt"), problem)


def _label_problems(target: str | None, column: str, data: Data | None) -> Iterator[Problem]:
    """The label must not reach the model through any type that is read from the target's table."""
    if data is None or target is None or target not in data.types:
        return
    own = data.types[target]
    for name, source in data.types.items():
        # Whether types with a `where` share rows shows only in the data.
        is_same = own.origin and (source.origins, source.sheet) == (own.origins, own.sheet)
        if name != target and (not is_same or source.where):
            continue
        uses = {
            "features": ("a feature", source.features),
            "ends": ("an end", [part for end in source.ends or () for part in end]),
            "key": ("the key", source.key or () if name == target else ()),
        }
        for key, (use, columns) in uses.items():
            if column.casefold() in (other.casefold() for other in columns):
                where = label(("data", "types", name, key))
                yield (
                    ("task", "column"),
                    f"the label {column!r} is also {use} of {name!r}, so the model would be "
                    f"given the answer; take it out of {where}",
                )


def _split_problems(split: Split, data: Data | None) -> Iterator[Problem]:
    kinds = [kind for kind in SPLIT_KINDS if getattr(split, kind) is not None]
    if len(kinds) > 1:
        yield (kinds[1],), f"the split has both {kinds[0]!r} and {kinds[1]!r}; keep one"
    if (held_out := (split.valid or 0) + (split.test or 0)) >= 1:
        yield (), f"`valid` and `test` add up to {held_out:g}; leave some rows for training"
    valid, test = (parse_moment(text or "") for text in (split.valid_from, split.test_from))
    if (valid or test) and not split.by:
        yield ("valid" if valid else "test",), "only a split by time takes a time; add `by: time`"
    elif valid and not test and split.test != 0:
        yield ("valid",), "validation begins at a time; give `test` as a time too, or as 0"
    elif valid and test and valid[1] == test[1] and valid[0] >= test[0]:
        yield ("valid",), "validation must begin before the test; give an earlier time, or 0"
    if split.by and data and data.types and not any(s.time for s in data.types.values()):
        yield ("by",), "the split is by time, but no type has one; add `time: COLUMN` in data.types"
