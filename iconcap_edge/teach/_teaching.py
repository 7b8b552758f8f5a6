"""From a bundle and a curator's table to a new bundle."""

import itertools
import logging
import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from iconcap_edge._bundle import Bundle, new_folder, seal
from iconcap_edge._crop import read_cropped
from iconcap_edge._encoder import Encoder, encoder_stage, open_encoder, unit
from iconcap_edge._errors import InputError, SetupError
from iconcap_edge._examples import Examples, Work
from iconcap_edge._iconclass import Iconclass
from iconcap_edge._manifest import Credit, SubjectHead, TaughtFiles
from iconcap_edge._outputs import printable
from iconcap_edge._policy import Policy
from iconcap_edge._progress import progress
from iconcap_edge._sources import Prepared, read_ahead, run_batch
from iconcap_edge._subjects import SubjectIndex
from iconcap_edge._thumbnails import thumbnail
from iconcap_edge._vocabulary import Vocabulary
from iconcap_edge._weights import Array
from iconcap_edge.backends import open_on
from iconcap_edge.teach._labels import MOST_WORKS, Labels, refuse
from iconcap_edge.teach._learning import FOLDS, Learner, Trial
from iconcap_edge.teach._new_subjects import add_subjects

_log = logging.getLogger("iconcap_edge")
_SAME_IMAGE = 0.97
_FILES = TaughtFiles(works="works.json", tensors="works.safetensors")


class Course(NamedTuple):
    table: Path
    language: str = "en"  # of the column `caption`
    crop: bool = False
    backend: str = "auto"
    precision: str = "auto"
    threads: int | None = None


class _Seen(NamedTuple):
    work: Work
    embedding: Array
    thumbnail: Array


def teach(source: Bundle, course: Course, output: Path) -> str:
    """Returns a summary. What `source` was taught stays, unless the table says otherwise."""
    manifest = source.manifest.model_copy(deep=True)
    head = manifest.head
    if not isinstance(head, SubjectHead):
        message = f"{manifest.name} has no subject index to teach; `train` fits a decoder"
        raise SetupError("bad_setting", message)
    iconclass, known = Iconclass(), Vocabulary.load(source.file(head.vocabulary))
    labels = Labels(course.table, course.language, iconclass, known)
    earlier = Examples.load(source, head.taught)[:3] if head.taught else ((), (), ())
    known_works = [_Seen(*each) for each in zip(*earlier, strict=True)]
    if len(labels.files) > MOST_WORKS or len(known_works) >= MOST_WORKS:
        raise SetupError("bad_table", f"a bundle can be taught {MOST_WORKS:,} works at most")

    with new_folder(output) as draft:
        seen = _merged(known_works, _look_at(labels, source, course))
        works = [each.work for each in seen]
        notations = {notation for work in works for notation in work.notations}
        if blocked := sorted(itertools.filterfalse(Policy().allows, notations)):
            _log.warning("%s will be said only if a --policy allows it", ", ".join(blocked))
        head.taught = None
        source.copy_files(manifest.names(), draft)
        add_subjects(draft, head, notations, labels.texts, iconclass)

        embeddings = np.stack([each.embedding for each in seen])
        lenient = Policy(allow=tuple(notation.upper() for notation in blocked))
        index = SubjectIndex(
            seal(draft, manifest, copied=encoder_stage(source).names()),
            head,
            lenient,
            also_listed=notations,
        )
        learner = Learner(index, works, embeddings, iconclass.nearest)
        if trial := learner.cross_validate(head.subject_confidence):
            head.subject_confidence = trial.confidence
        thumbnails = np.stack([each.thumbnail for each in seen])
        Examples(works, embeddings, thumbnails, learner.fit()).save(draft, _FILES)
        head.taught, manifest.name = _FILES, output.resolve().name
        table = printable(course.table.name)
        manifest.credits.append(Credit(what="taught works", source=table, licence="the museum's"))
        seal(draft, manifest, copied=encoder_stage(source).names())
    own = sorted(notation for notation in labels.texts if not iconclass.nearest(notation))
    return _summary(works, own, labels, trial)


def _look_at(labels: Labels, source: Bundle, course: Course) -> list[_Seen]:
    """Copies of a file are one work."""
    backend, encoder = open_on(
        course.backend, course.threads, lambda b: open_encoder(source, b, course.precision)
    )
    seen: dict[str, _Seen] = {}
    faults = []
    with closing(backend), closing(encoder):
        for file, image in zip(labels.files, _embedded(labels, encoder, course.crop), strict=True):
            label = labels.files[file]
            if isinstance(image, InputError):
                faults.append((label.row, str(image)))
                continue
            assert image.sha256
            work = Work(
                name=printable(file.name),
                sha256=image.sha256,
                notations=label.notations,
                captions=label.captions,
                group=label.group or image.sha256,
            )
            if copy := seen.get(work.sha256):
                work.notations = list(dict.fromkeys(copy.work.notations + work.notations))
                if copy.work.captions | work.captions != work.captions | copy.work.captions:
                    faults.append((label.row, f"it is {copy.work.name}, with another caption"))
                work.captions |= copy.work.captions
            seen[work.sha256] = _Seen(work, *image.values)
    refuse(course.table, faults)
    return list(seen.values())


def _merged(earlier: list[_Seen], new: list[_Seen]) -> list[_Seen]:
    """A work is known by its pixels, since saving a file again changes its checksum."""
    if not earlier:
        return new
    patterns = [unit(np.stack([s.thumbnail for s in some]) + 1e-3) for some in (new, earlier)]
    vectors = [np.stack([each.embedding for each in some]) for some in (new, earlier)]
    likeness = np.minimum(patterns[0] @ patterns[1].T, vectors[0] @ vectors[1].T)
    replaced = set()
    for each, row in zip(new, likeness, strict=True):
        if row.max() >= _SAME_IMAGE:
            replaced.add(number := int(row.argmax()))
            work, old = each.work, earlier[number].work
            work.notations = work.notations or old.notations
            work.captions = old.captions | work.captions
    return [each for number, each in enumerate(earlier) if number not in replaced] + new


def _embedded(labels: Labels, encoder: Encoder, crop: bool) -> Iterator[Prepared | InputError]:
    def prepare(file: str) -> Prepared:
        return encoder.prepare(read_cropped(file) if crop else file)

    def look(batch: list[Array]) -> Iterator[tuple[Array, Array]]:
        thumbnails = [thumbnail(Image.fromarray(pixels)) for pixels in batch]
        return zip(encoder.embed(batch), thumbnails, strict=True)

    images = read_ahead(prepare, map(os.fspath, labels.files), 2 * encoder.batch_size)
    with progress("Looking at the works", len(labels.files)) as advance:
        while batch := list(itertools.islice(images, encoder.batch_size)):
            yield from run_batch(look, batch)
            advance(len(batch))


def _summary(works: list[Work], own: list[str], labels: Labels, trial: Trial | None) -> str:
    subjects = len({notation for work in works for notation in work.notations})
    approved = sum(bool(work.captions) for work in works)
    lines = [f"Taught {len(works):,} work(s): {subjects:,} subject(s), {approved:,} caption(s)."]
    if own:
        lines.append(printable(f"Not in Iconclass, so taken as your own: {', '.join(own)}."))
    if names := labels.unlisted_names():
        lines.append(printable(f"Iconclass does not list these names: {', '.join(names)}."))
    if bare := sum(not work.notations for work in works):
        lines.append(f"{bare:,} work(s) have a caption alone, so their subjects are still guessed.")
    if labels.passed_over:
        lines.append(
            f"Passed over {labels.passed_over:,} row(s) with no new caption, notations or tick. "
            "Other columns, and emptied cells, teach nothing."
        )
    if trial:
        figures = f"{trial.before:.3f} before, {trial.after:.3f} after"
        lines.append(f"Cross-validated top-1 accuracy on {trial.works:,} works: {figures}.")
    else:
        lines.append(f"Cross-validated accuracy needs {FOLDS} works with notations.")
    return "\n".join(lines)
