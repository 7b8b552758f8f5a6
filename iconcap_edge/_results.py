"""What a captioner returns."""

from dataclasses import asdict, dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Subject:
    """An Iconclass subject. `confidence` is the probability that the artwork shows it."""

    notation: str
    text: str
    confidence: float
    accepted: bool
    uri: str


@dataclass(frozen=True, kw_only=True)
class Caption:
    """What one image depicts.

    `status` is "ok" when `caption` is fit for a wall, and "unsure" when it is only the best guess.
    `sha256` is that of the file's bytes, and None for an image that was given as pixels.
    `token_ids` is what a decoder wrote, unfiltered and without its end token; else None.
    """

    source: str
    sha256: str | None
    status: Literal["ok", "unsure"]
    caption: str
    origin: Literal["generated", "approved"]
    subjects: tuple[Subject, ...]
    model: str
    revision: str
    backend: str
    precision: str
    language: str
    token_ids: tuple[int, ...] | None = None

    def to_dict(self) -> dict[str, object]:
        """The object that `--format jsonl` prints."""
        fields = asdict(self) | {"subjects": [asdict(subject) for subject in self.subjects]}
        tokens = fields.pop("token_ids")
        return fields if tokens is None else fields | {"token_ids": list(tokens)}


@dataclass(frozen=True, kw_only=True)
class Description:
    """A head's part of a Caption."""

    caption: str
    is_sure: bool
    subjects: list[Subject]
    token_ids: tuple[int, ...] | None = None
