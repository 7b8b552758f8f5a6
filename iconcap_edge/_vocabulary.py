"""The part of the Iconclass tree that a bundle can name, with its texts."""

import json
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote

LANGUAGES = ("en", "de", "fr", "it", "pt", "ja")


class Entry(TypedDict):
    parent: str | None
    catalogue: str  # in English
    wall: dict[str, str]  # by language


class Vocabulary:
    """Holds the parent of every notation in it."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries = entries

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        return cls(json.loads(path.read_bytes()))

    def save(self, path: Path) -> None:
        lines = (json.dumps({k: v}, ensure_ascii=False)[1:-1] for k, v in self.entries.items())
        path.write_bytes(("{\n" + ",\n".join(lines) + "\n}\n").encode())  # a line per notation

    def lineage(self, notation: str) -> list[str]:
        """The notation, its parent, and so on up to its division."""
        line = [notation]
        while parent := self.entries[line[-1]]["parent"]:
            line.append(parent)
        return line

    def wall_text(self, notation: str, language: str) -> str:
        texts = self.entries[notation]["wall"]
        return texts.get(language) or texts["en"]


def uri(notation: str) -> str:
    return f"https://iconclass.org/{quote(notation, safe='()')}"
