"""Adds lower precisions to a bundle, if they agree with FP32 on inputs they have not seen."""

import hashlib
import logging
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from iconcap_calibration._decoder import DecoderCalibration
from iconcap_calibration._encoder import EncoderCalibration
from iconcap_calibration._job import Calibration
from iconcap_edge._bundle import Bundle, new_folder, seal
from iconcap_edge._errors import InputError, SetupError
from iconcap_edge._manifest import DecoderHead, EncoderStage, Precision

_log = logging.getLogger("iconcap_edge")

MIN_INPUTS = 8
MAX_INPUTS = 192  # bounds the time, however large the folder
_HELD_OUT = 4  # one input in this many


def calibrate(
    source: Bundle, files: list[str], precisions: list[Precision], merge: float, output: Path
) -> Bundle:
    manifest = source.manifest.model_copy(deep=True)
    with new_folder(output) as draft:
        jobs: list[Calibration] = []
        if isinstance(manifest.vision, EncoderStage):
            jobs.append(EncoderCalibration(source, manifest.vision, merge))
        if isinstance(manifest.head, DecoderHead):
            jobs.append(DecoderCalibration(source, manifest.head))
        for job in jobs:
            job.stage.graphs = [g for g in job.stage.graphs if g.precision not in precisions]
        source.copy_files(manifest.names(), draft)
        for job in jobs:
            inputs = _distinct_inputs(files, job.read)
            seen = [each for number, each in enumerate(inputs) if number % _HELD_OUT]
            for precision in precisions:
                graphs = job.make(precision, seen, draft)
                job.stage.graphs += graphs
                bundle = seal(draft, manifest)
                for files_made in graphs:
                    files_made.gate = job.gate(bundle, files_made, inputs[::_HELD_OUT])
        seal(draft, manifest)
    return Bundle.open(output)


def _distinct_inputs(files: list[str], read: Callable[[str], Any]) -> list[Any]:
    """An even, repeatable sample. Copies are dropped, or one might be on both sides of the gate."""
    inputs = {}
    for file in sorted(files, key=lambda f: hashlib.sha256(os.fsencode(Path(f).name)).digest()):
        try:
            values = read(file)
        except InputError as error:
            _log.warning("skipped %s", error)
            continue
        inputs[hashlib.sha256(pickle.dumps(values)).digest()] = values
        if len(inputs) == MAX_INPUTS:
            break
    if len(inputs) < MIN_INPUTS:
        message = f"calibration needs at least {MIN_INPUTS} different images; got {len(inputs)}"
        raise SetupError("too_few_images", message)
    return list(inputs.values())
