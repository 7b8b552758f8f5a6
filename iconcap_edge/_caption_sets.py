"""Lines up candidates, references and image files, which seldom name an image alike."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from iconcap_edge._caption_files import ImageCaptions, read_captions
from iconcap_edge._errors import InputError, SetupError
from iconcap_edge._inputs import image_files

_log = logging.getLogger("iconcap_edge")
_EXTENSION = re.compile(r"\.(jpe?g|jp2|png|tiff?|webp|avif|hei[cf]|gif|bmp|npz)$", re.IGNORECASE)
_NUMBERED = re.compile(r"(?:^|[/_])0*(\d+)$")  # COCO_val2014_000000000042 has the id 42
_EXAMPLES = 5


class Names:
    """Finds an image by a name that is its own, or ends with its own, or the reverse."""

    def __init__(self, images: Iterable[Sequence[str]]) -> None:
        self._whole: dict[str, set[int]] = defaultdict(set)
        self._shortened: dict[str, set[int]] = defaultdict(set)
        for number, names in enumerate(images):
            for name in map(_normal, names):
                self._whole[name].add(number)
                for shorter in _shortened(name):
                    self._shortened[shorter].add(number)

    def find(self, names: Sequence[str]) -> int | None:
        """None if there is none, or more than one."""
        names = [_normal(name) for name in names]
        tries = [(table, name) for table in (self._whole, self._shortened) for name in names]
        tries += [(self._whole, shorter) for name in names for shorter in _shortened(name)]
        found = next((table[name] for table, name in tries if name in table), set())
        return min(found) if len(found) == 1 else None


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _shortened(name: str) -> Iterator[str]:
    """Longest first: without its first folders, its extension, or all but its number."""
    parts = name.split("/")[-16:]
    for first in range(len(parts)):
        yield (tail := "/".join(parts[first:]))
        yield _EXTENSION.sub("", tail)
    if number := _NUMBERED.search(_EXTENSION.sub("", name)):
        yield number[1]


@dataclass
class CaptionSet:
    """The images that every file of candidates has a caption for."""

    images: list[ImageCaptions]  # with their references as texts
    candidates: list[list[str]]  # per file, a caption for each image
    faults: list[dict[str, list[str]]] = field(default_factory=list)  # per file

    def add_genres(self, path: Path) -> None:
        listed = [each for each in read_captions(path, ("genre",)) if any(each.texts)]
        names = Names(each.names for each in listed)
        for image in self.images:
            if (number := names.find(image.names)) is not None:
                image.genre = listed[number].texts[0]
        _report(path, "have no genre", [image.names[0] for image in self.images if not image.genre])

    def files(self, folder: Path) -> list[str | InputError]:
        found = image_files([str(folder)])
        names = Names([os.path.relpath(file, folder)] for file in found)

        def locate(image: ImageCaptions) -> str | InputError:
            if (number := names.find(image.names)) is not None:
                return found[number]
            message = f"{folder} has no image of this name, or more than one"
            return InputError("not_found", message, image.names[0])

        return [locate(image) for image in self.images]


def read_set(candidates: Sequence[Path], references: Path | None) -> CaptionSet:
    """Warns of every image that is missing, surplus or repeated."""
    files = [read_captions(path) for path in candidates]
    if references:
        listed = read_captions(references)
        images = [image for image in listed if image.texts]
        _report(references, "have no reference", [i.names[0] for i in listed if not i.texts])
    else:
        images = [ImageCaptions(image.names, [], image.genre) for image in files[0]]
    names = Names(image.names for image in images)
    matched, faults = zip(
        *(_match(p, f, images, names) for p, f in zip(candidates, files, strict=True)), strict=True
    )
    common = [n for n in range(len(images)) if all(n in captions for captions in matched)]
    if not common:
        against = f" and {references}" if references else ""
        sources = ", ".join(map(str, candidates))
        raise SetupError("bad_captions", f"no image has a caption in {sources}{against}")
    captions = [[each[number] for number in common] for each in matched]
    return CaptionSet([images[number] for number in common], captions, list(faults))


def _match(
    path: Path, given: list[ImageCaptions], images: list[ImageCaptions], names: Names
) -> tuple[dict[int, str], dict[str, list[str]]]:
    captions: dict[int, str] = {}
    surplus, repeated = [], []
    for entry in given:
        if (number := names.find(entry.names)) is None:
            surplus.append(entry.names[0])
        elif entry.texts:
            if number in captions or len(entry.texts) > 1:
                repeated.append(entry.names[0])
            captions.setdefault(number, entry.texts[0])
            images[number].names += [n for n in entry.names if n not in images[number].names]
            images[number].genre = images[number].genre or entry.genre
    missing = [image.names[0] for number, image in enumerate(images) if number not in captions]
    _report(path, "are missing, or have no caption, and are left out", missing)
    _report(path, "are surplus, matching no reference or several, and are left out", surplus)
    _report(path, "are repeated, and the first caption counts", repeated)
    return captions, {"missing": missing, "surplus": surplus, "repeated": repeated}


def _report(path: Path, fault: str, names: list[str]) -> None:
    if names:
        more = ", ..." if len(names) > _EXAMPLES else ""
        _log.warning(
            "%s: %d image(s) %s: %s%s", path, len(names), fault, ", ".join(names[:_EXAMPLES]), more
        )
