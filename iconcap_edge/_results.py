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

    def to_dict(self) -> dict[str, object]:
        """The object that `--format jsonl` prints."""
        return asdict(self) | {"subjects": [asdict(subject) for subject in self.subjects]}
