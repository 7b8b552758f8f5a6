"""Gives an index a row, and its vocabulary an entry, for each taught notation that it lacks."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from iconcap_edge._iconclass import Iconclass
from iconcap_edge._manifest import SubjectHead
from iconcap_edge._vocabulary import BRACKETED_NAME, Entry, Vocabulary

_NEVER = -1e4  # the bias of a row that only examples can raise


def add_subjects(
    folder: Path,
    head: SubjectHead,
    notations: Iterable[str],
    texts: Mapping[str, str],
    iconclass: Iconclass,
) -> None:
    vocabulary, tensors = Vocabulary.load(folder / head.vocabulary), load_file(folder / head.index)
    entries, wanted = vocabulary.entries, sorted(set(notations))
    for notation in wanted:
        nearest = iconclass.nearest(notation)
        for step in iconclass.path(nearest) if nearest else ():
            if step not in entries:
                entries[step] = iconclass.entry(step)
        if text := texts.get(notation):
            entries[notation] = Entry(parent=nearest, catalogue=text, wall={"en": text})
            if not nearest:
                entries[notation]["is_own"] = True
        elif nearest and notation not in entries:
            entries[notation] = _named(notation, nearest, entries[nearest])

    places = {notation: place for place, notation in enumerate(entries)}
    lines = [[place for place in line if place >= 0] for line in tensors["lineages"].tolist()]
    known, end = {line[0] for line in lines}, len(lines)
    lines += [[places[s] for s in vocabulary.lineage(n)] for n in wanted if places[n] not in known]
    depth = max(2, *map(len, lines))
    tensors["lineages"] = np.array([own + [-1] * (depth - len(own)) for own in lines], np.int32)
    for name, value in (("vectors", 0), ("steps", 0), ("bias", _NEVER)):  # before "no subject"
        tensors[name] = np.insert(tensors[name], [end] * (len(lines) - end), value, axis=0)
    new_places = len(entries) - len(tensors["likeness"])
    tensors["likeness"] = np.pad(tensors["likeness"], (0, new_places), constant_values=1)
    (folder / head.index).write_bytes(save(tensors))
    vocabulary.save(folder / head.vocabulary)


def _named(notation: str, parent: str, of_parent: Entry) -> Entry:
    """`61B2(SMITH, John)` reads "historical person (Smith, John)"."""
    name = BRACKETED_NAME.search(notation)
    is_said = not name or name[1].lower() in f"{parent} {of_parent['catalogue']}".lower()
    suffix = "" if is_said or not name else f" ({name[1].title()})"
    wall = {language: text + suffix for language, text in of_parent["wall"].items()}
    return Entry(parent=parent, catalogue=of_parent["catalogue"], wall=wall)
