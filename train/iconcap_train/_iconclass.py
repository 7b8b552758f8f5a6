"""The Iconclass tree and texts, and how often catalogues use each notation."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import iconclass

from iconcap_edge._errors import SetupError
from iconcap_edge._texts import catalogue_text, wall_text
from iconcap_edge._vocabulary import LANGUAGES, Entry

_log = logging.getLogger("iconcap_edge")

_PACKAGE_CODES = {"ja": "jp"}
_COLON_OUTSIDE_BRACKETS = re.compile(r":(?![^(]*\))")
_KEY = re.compile(r"\(\+[^)]*\)?")
_NAME = re.compile(r"\([^)]*\)")


class Iconclass:
    """Reads the `iconclass` package's tables directly.

    Its own look-ups raise on notations that catalogues really hold, and go to Wikidata for some.
    """

    def __init__(self) -> None:
        source = iconclass.Iconclass()
        self._texts: dict[str, dict[str, str]] = {}
        for language in LANGUAGES:
            code = _PACKAGE_CODES.get(language, language)
            source.load(code)
            self._texts[language] = source.texts[code]
        self._paths: dict[str, list[str]] = {
            notation: [step for step in node.get("p", [notation]) if self._is_subject(step)]
            for notation, node in source._D.items()
            if notation and node.get("p")
        }

    def _is_subject(self, notation: str) -> bool:
        """False for a slot such as 25G41(...), which says no more than its parent."""
        return notation in self._texts["en"] and not notation.endswith("(...)")

    def notations(self) -> list[str]:
        return [notation for notation, path in self._paths.items() if path[-1:] == [notation]]

    def resolve(self, label: str) -> list[str]:
        """The vocabulary's notations in a catalogue's label, such as `61B:31A2212(+1)`.

        Keys are dropped, and so are names that Iconclass does not list and parts it does not know.
        """
        found = []
        for part in _COLON_OUTSIDE_BRACKETS.split(label):
            part = " ".join(_KEY.sub("", part).split())
            for candidate in (part, _NAME.sub("(...)", part), part.split("(")[0]):
                if path := self._paths.get(candidate):
                    found.append(path[-1])
                    break
        return found

    def path(self, notation: str) -> list[str]:
        """From the division down to the notation itself."""
        return self._paths[notation]

    def english(self, notation: str) -> str:
        return self._texts["en"][notation]

    def entry(self, notation: str) -> Entry:
        english, path = self.english(notation), self.path(notation)
        walls = {
            language: wall_text(notation, texts[notation], english)
            for language, texts in self._texts.items()
            if texts.get(notation)
        }
        parent = path[-2] if len(path) > 1 else None
        return Entry(parent=parent, catalogue=catalogue_text(english), wall=walls)


def count_uses(table: Path, vocabulary: Iconclass) -> Counter[str]:
    """Uses per notation, from a CSV file with the columns `notation` and `count`."""
    uses: Counter[str] = Counter()
    unknown = []
    try:
        for label, count in _counts(table.read_text(encoding="utf-8-sig")):
            notations = vocabulary.resolve(label)
            for notation in notations:
                uses[notation] += count
            if not notations:
                unknown.append(label)
    except UnicodeError as error:
        raise SetupError("bad_table", f"{table} is not UTF-8 text; save it as that") from error
    except (ValueError, csv.Error) as error:
        raise SetupError("bad_table", f"{table}, {error}") from error
    if not uses.total():
        raise SetupError("bad_table", f"{table} counts no Iconclass notation")
    if unknown:
        _log.warning("%s: %d row(s) hold no notation, such as %r", table, len(unknown), unknown[0])
    return +uses


def _counts(text: str) -> Iterator[tuple[str, int]]:
    header = text.partition("\n")[0]
    rows = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=header.count), strict=True)
    columns = [name.strip().lower() for name in next(rows, [])]
    if not {"notation", "count"} <= set(columns):
        raise ValueError("line 1: it must name the columns 'notation' and 'count'")
    for row in rows:
        if any(cell.strip() for cell in row[len(columns) :]):
            raise ValueError(f"line {rows.line_num}: it has more cells than line 1")
        cells = dict(zip(columns, map(str.strip, row), strict=False))
        count = cells.get("count", "")
        if count.isdecimal():
            yield cells.get("notation", ""), int(count)
        elif any(cells.values()):
            raise ValueError(f"line {rows.line_num}: {count!r} is not a count in plain digits")
