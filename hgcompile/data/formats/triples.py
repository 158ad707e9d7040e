"""RDF files as arrays of numbered terms. rdflib does the parsing."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.sax import SAXParseException

import numpy as np
import rdflib
from rdflib.plugins.parsers import ntriples
from rdflib.plugins.parsers.notation3 import BadSyntax

from hgcompile.data.formats.lines import open_text, read_lines
from hgcompile.errors import UserError

# JSON-LD is left out, since parsing it fetches contexts from the network.
FORMATS = {".nt": "nt", ".ttl": "turtle", ".n3": "turtle", ".rdf": "xml", ".owl": "xml"}
TYPE = str(rdflib.RDF.type)
HALF = re.compile("[\ud800-\udfff]")
BLANK_LABEL = re.compile(r"_:([\w:](?:[-\w:.\xb7\u0300-\u036f\u203f\u2040]*[^\s.<>\"#])?)")


@dataclass(frozen=True)
class Triples:
    terms: list[str]  # An IRI bare, a literal as in N-Triples, a blank node as `_:name`.
    pairs: Mapping[str, np.ndarray]  # Predicate -> int64 [2, rows] of subjects and objects.

    def is_literal(self, term: int) -> bool:
        return self.terms[term].startswith('"')


def rdf_files(path: Path) -> list[Path]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file for file in files if _format(file) and not file.name.startswith(".")]


def local_name(iri: str) -> str:
    return re.split(r"[#/:]", iri.rstrip("#/"))[-1]


def matching(name: str, iris: Iterable[str]) -> list[str]:
    """The IRIs that `name` is, or else is the last part of: as written, or else in any case."""
    iris = list(iris)
    exact = [iri for iri in iris if iri == name.strip("<>")]
    local = exact or [iri for iri in iris if local_name(iri) == name]
    return local or [iri for iri in iris if local_name(iri).casefold() == name.casefold()]


def read_triples(path: Path, encoding: str) -> Triples:
    if not (files := rdf_files(path)):
        raise UserError(f"{path}: no RDF file found; give one that ends in {', '.join(FORMATS)}")
    sink = _Sink()
    log = logging.getLogger("rdflib.term")  # It logs a traceback for each ill-typed literal.
    was_disabled, log.disabled = log.disabled, True
    try:
        for file in files:
            start = len(sink.terms)
            (_parse_lines if _format(file) == "nt" else _parse_whole)(file, encoding, sink)
            sink.part_blanks(file, start)
    finally:
        log.disabled = was_disabled
    pairs = {p: np.array(list(rows), dtype=np.int64).T for p, rows in sink.rows.items()}
    for text in (*sink.terms, *pairs):
        if not text.isascii() and HALF.search(text):
            raise UserError(f"{path}: {text[:80]!a} holds half a character; write it whole")
    return Triples(sink.terms, pairs)


class _Sink(rdflib.Graph):
    """Numbers terms in the order of the file, which a stored graph would forget."""

    def __init__(self) -> None:
        super().__init__()
        self.blanks: set[str] = set()
        self.terms: list[str] = []
        self.numbers: dict[rdflib.term.Node, int] = {}
        self.rows: dict[str, dict[tuple[int, int], None]] = {}

    def triple(self, subject: Any, predicate: Any, value: Any) -> None:
        self.rows.setdefault(str(predicate), {})[self._number(subject), self._number(value)] = None

    def add(self, triple: Any) -> "_Sink":
        self.triple(*triple)
        return self

    def _number(self, term: rdflib.term.Node) -> int:
        is_string = isinstance(term, rdflib.Literal) and term.datatype == rdflib.XSD.string
        same = rdflib.Literal(str(term)) if is_string else term  # `"a"^^xsd:string` is `"a"`.
        number = self.numbers.setdefault(same, len(self.terms))
        if number == len(self.terms):
            if isinstance(term, rdflib.Literal):
                kind = f"^^<{term.datatype}>" if term.datatype else ""
                self.terms.append(f'"{term}"{f"@{term.language}" if term.language else kind}')
            else:
                self.terms.append(f"_:b{number}" if isinstance(term, rdflib.BNode) else str(term))
        return number

    def part_blanks(self, path: Path, start: int) -> None:
        """A blank node belongs to its file, so a label that an earlier file has gets this one's."""
        for number in range(start, len(self.terms)):
            if self.terms[number] in self.blanks:
                self.terms[number] += f" of {path.name}"
        self.blanks |= {term for term in self.terms[start:] if term.startswith("_:")}


class _LineParser(ntriples.W3CNTriplesParser):
    """RDF 1.1 needs no space between terms, and allows any letter in a blank node's label."""

    def eat(self, pattern: re.Pattern[str]) -> re.Match[str]:
        wider = {ntriples.r_wspaces: ntriples.r_wspace, ntriples.r_nodeid: BLANK_LABEL}
        return super().eat(wider.get(pattern, pattern))


def _format(path: Path) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _parse_lines(path: Path, encoding: str, sink: _Sink) -> None:
    labels: dict[str, rdflib.BNode] = {}
    parser = _LineParser(sink, labels)  # type: ignore[arg-type]
    for number, line in read_lines(path, encoding):
        try:
            parser.parsestring(f"{line}\n")
        except (rdflib.exceptions.ParserError, ValueError):
            raise UserError(
                f"{path}:{number}: {line[:80]!r} is not a triple; "
                "write `<subject> <predicate> <object> .`"
            ) from None
    for label, node in labels.items():
        sink.terms[sink.numbers[node]] = f"_:{label}"


def _parse_whole(path: Path, encoding: str, sink: _Sink) -> None:
    with open_text(path, encoding) as stream:
        text = stream.read()
    try:
        sink.parse(data=text, format=_format(path), publicID=f"file:///{path.name}")
    except BadSyntax as error:
        raise UserError(f"{path}:{error.lines + 1}: this is not Turtle; correct the line") from None
    except SAXParseException as error:
        problem = f"{error.getMessage()}; correct the XML"
        raise UserError(f"{path}:{error.getLineNumber()}: {problem}") from None
    except Exception as error:  # rdflib's parsers fail in many ways on a file that is cut short.
        raise UserError(f"{path}: cannot be read as RDF ({error}); check the file") from None
