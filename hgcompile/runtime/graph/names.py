"""Readable names for a graph's flat tensors, whose own keys hold digests and numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from ..wiring import HaloWiring, Wiring


def readable_names(keys: Iterable[str], wirings: Iterable[Wiring | HaloWiring]) -> list[str]:
    """A distinct identifier for each key: `edges_writes`, or `writes_keys_rows_starts`."""
    stems: dict[str, str] = {}
    for wiring in wirings:
        if isinstance(wiring, HaloWiring):
            stems |= {f"halo{number}": f"halo_{name}" for name, number in wiring.number.items()}
            continue
        stems[wiring.name] = "as_of"
        stems |= {plan: f"{carrier}_matches" for carrier, plan in wiring.matches.items()}
        for name, bundle in (*wiring.contracted.items(), *wiring.expanded.items()):
            stems[bundle.name] = f"{name}_keys"
    stems = dict(zip(stems, _numbered(stems.values()), strict=True))

    names = []
    for key in keys:
        plan, _, part = key.partition(".")
        name = f"{stems[plan]}_{part}" if plan in stems else re.sub("^schema:.*", "schema", key)
        normal = unicodedata.normalize("NFKC", name)  # Python compares identifiers in this form.
        names.append("graph_" + "".join(c if f"_{c}".isidentifier() else "_" for c in normal))
    return _numbered(names)


def _numbered(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that came before."""
    seen: Counter[str] = Counter()
    distinct: dict[str, None] = {}
    for stem in names:
        name = stem
        while name in distinct:
            seen[stem] += 1
            name = f"{stem}{seen[stem] + 1}"
        distinct[name] = None
    return list(distinct)
