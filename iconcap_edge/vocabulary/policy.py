"""What may be said, and in which words: the built-in filter, and a curator's file on top of it."""

import functools
import hashlib
import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from iconcap_edge.base import OneOrMore, SetupError, composed, read_toml
from iconcap_edge.vocabulary.filter import BLOCKED, EXEMPT, softened
from iconcap_edge.vocabulary.iconclass import Iconclass
from iconcap_edge.vocabulary.tree import BRACKETED_NAME, Language, Vocabulary, tidy_notation

_log = logging.getLogger("iconcap_edge")
_DOUBLED_LETTER = re.compile(r"^(\d\d)([A-Z])\2")  # 33CC6 is a variant of 33C6


def _notation(typed: object) -> str:
    if type(typed) not in (str, int) or not (notation := tidy_notation(str(typed))):
        raise ValueError('expected a notation in quotes, such as "73E1"')
    return notation.upper().removesuffix("(...)")


def _by_language(texts: object) -> object:
    if not isinstance(texts, dict):
        raise ValueError('expected texts by language, such as { en = "..." }')
    return {language.lower(): text for language, text in texts.items()}


_Notation = Annotated[str, BeforeValidator(_notation)]
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _File(BaseModel):
    only: OneOrMore[_Notation] = []
    allow: OneOrMore[_Notation] = []
    block: OneOrMore[_Notation] = []
    min_confidence: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None
    reword: dict[_Notation, Annotated[dict[Language, _Text], BeforeValidator(_by_language)]] = {}


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Which subjects may be said, and in which words. Its notations are in upper case."""

    min_confidence: float | None = None  # None leaves it to the model
    only: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    block: tuple[str, ...] = ()
    reword: dict[str, dict[str, str]] = field(default_factory=dict)
    path: Path | None = None
    digest: str | None = None

    def threshold(self, default: float) -> float:
        return default if self.min_confidence is None else self.min_confidence

    def allows(self, notation: str) -> bool:
        """The narrowest matching rule decides. On a tie, a curator's beats a built-in one."""
        forms = _forms(notation)
        if not (self.only or self.allow or self.block):
            return not forms[1].startswith(BLOCKED) or forms[1].startswith(EXEMPT)
        blocked = () if forms[1].startswith(EXEMPT) else BLOCKED
        rules = [(blocked, False), (self.only + self.allow, True), (self.block, False)]
        matches = (
            (len(branch), rank, verdict)
            for rank, (branches, verdict) in enumerate(rules)
            for branch in branches
            if any(
                form.startswith(branch) if form[0].isdigit() else form == branch for form in forms
            )
        )
        return max(matches, default=(0, 0, not self.only))[2]

    def own_text(self, notation: str, language: str) -> str | None:
        return self.reword.get(_forms(notation)[0], {}).get(language)

    def text(self, vocabulary: Vocabulary, notation: str, language: str) -> str:
        if language not in vocabulary.entries[notation]["wall"]:
            language = language if self.own_text(notation, language) else "en"
        own = self.own_text(notation, language)
        return own or softened(vocabulary.wall_text(notation, language), language)

    def check(self, vocabulary: Vocabulary) -> None:
        """Refuse unknown notations, since a typing error would leave a branch unblocked."""
        keys = {"only": self.only, "allow": self.allow, "block": self.block, "reword": self.reword}
        if not any(keys.values()):
            return
        known = {form for notation in vocabulary.entries for form in _forms(notation)}
        strange = [(key, n) for key, notations in keys.items() for n in notations if n not in known]
        if strange:  # they may still be right, for another model
            iconclass = Iconclass()
            known |= {form for notation in iconclass.notations() for form in _forms(notation)}
            for key, name in strange:
                plain = name.partition("(+")[0] if iconclass.key_text(name) else name
                if plain in known:
                    known.add(name)
                elif plain.endswith(")") and "(+" not in plain and iconclass.nearest(plain):
                    message = "%s: %s: neither this model nor Iconclass lists %s"
                    _log.warning(message, self.path, key, name)
                    known.add(name)
        if faults := [f"{key}: {n} is no known notation" for key, n in strange if n not in known]:
            raise SetupError("bad_setting", f"{self.path}: {'; '.join(faults)}")


@functools.lru_cache(4096)
def _forms(notation: str) -> tuple[str, str, str]:
    """The notation itself, without its doubled letter, and with (...) for its name."""
    code, bracket, rest = notation.upper().partition("(")
    tidy = "".join(code.split()) + bracket + rest
    plain = _DOUBLED_LETTER.sub(r"\1\2", tidy)
    return tidy, plain, BRACKETED_NAME.sub("(...)", plain)


def read_policy(path: Path | None, min_confidence: float | None = None) -> Policy:
    """A `min_confidence` that is given wins over the file's."""
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        message = f"min_confidence must be from 0 to 1, not {min_confidence!r}"
        raise SetupError("bad_setting", message)
    if path is None:
        return Policy(min_confidence=min_confidence)
    file = read_toml(path, _File)
    if both := {*file.only, *file.allow} & {*file.block}:
        raise SetupError("bad_setting", f"{path}: block: {min(both)} is also allowed")
    return Policy(
        min_confidence=file.min_confidence if min_confidence is None else min_confidence,
        only=tuple(file.only),
        allow=tuple(file.allow),
        block=tuple(file.block),
        reword={n: {str(k): composed(v) for k, v in own.items()} for n, own in file.reword.items()},
        path=path,
        digest=hashlib.sha256(file.model_dump_json().encode()).hexdigest()[:8],
    )
