"""Adds lower precisions to a bundle, if they agree with FP32 on images they have not seen."""

import hashlib
import logging
import os
from contextlib import closing
from pathlib import Path

import numpy as np

from iconcap_calibration._fp16 import to_fp16
from iconcap_calibration._int8 import to_int8
from iconcap_calibration._merging import merge_tokens
from iconcap_calibration._network import Network
from iconcap_edge._bundle import Bundle, Precision, Preprocessing, new_folder, seal
from iconcap_edge._encoder import INPUT, OUTPUT, pixel_values, prepare, unit
from iconcap_edge._errors import InputError, SetupError
from iconcap_edge._progress import track
from iconcap_edge._weights import Array
from iconcap_edge.backends import open_backend
from iconcap_edge.backends._contract import Backend, choose_graph

_log = logging.getLogger("iconcap_edge")

MIN_COSINE = 0.99
MIN_IMAGES = 8
MAX_IMAGES = 192  # bounds the time, however large the folder
_HELD_OUT = 4  # one image in this many


def calibrate(
    source: Bundle, files: list[str], precisions: list[Precision], merge: float, output: Path
) -> Bundle:
    manifest = source.manifest.model_copy(deep=True)
    stage, backend = manifest.vision, open_backend("cpu", None)
    with new_folder(output) as draft:
        images = _distinct_images(files, stage.preprocessing)
        held_out = images[::_HELD_OUT]
        seen = [image for number, image in enumerate(images) if number % _HELD_OUT]

        fp32 = choose_graph(source, stage.graphs, backend, "fp32")
        network = Network.load(source, fp32)
        expected = _embed(source.folder / fp32.graph, held_out, stage.preprocessing, backend)
        stage.graphs = [graph for graph in stage.graphs if graph.precision not in precisions]
        source.copy_files(manifest.names(), draft)

        for precision in precisions:
            if precision == "fp16":
                graph = to_fp16(network).save(draft, "vision", "fp16")
            else:
                samples = (
                    {INPUT: pixel_values([image], stage.preprocessing)}
                    for image in track(seen, "Measuring ranges")
                )
                int8 = to_int8(merge_tokens(network, merge), "encoder.", samples, backend)
                graph = int8.save(draft, "vision", "int8", "cpu")
            found = _embed(draft / graph.graph, held_out, stage.preprocessing, backend)
            graph.gate = _gate(precision, (found * expected).sum(axis=1))
            stage.graphs.append(graph)
        seal(draft, manifest)
    return Bundle.open(output)


def _distinct_images(files: list[str], settings: Preprocessing) -> list[Array]:
    """An even, repeatable sample. Copies are dropped, or one might be on both sides of the gate."""
    images: dict[bytes, Array] = {}
    for file in sorted(files, key=lambda f: hashlib.sha256(os.fsencode(Path(f).name)).digest()):
        try:
            pixels = prepare(file, settings).pixels
        except InputError as error:
            _log.warning("skipped %s", error)
            continue
        images[hashlib.sha256(pixels.tobytes()).digest()] = pixels
        if len(images) == MAX_IMAGES:
            break
    if len(images) < MIN_IMAGES:
        message = f"calibration needs at least {MIN_IMAGES} different images; got {len(images)}"
        raise SetupError("too_few_images", message)
    return list(images.values())


def _embed(path: Path, images: list[Array], settings: Preprocessing, backend: Backend) -> Array:
    with closing(backend.load(path)) as graph:
        rows = [
            graph.run({INPUT: pixel_values([image], settings)})[OUTPUT]
            for image in track(images, f"Running {path.name}")
        ]
    return unit(np.concatenate(rows))


def _gate(precision: Precision, cosines: Array) -> dict[str, float]:
    mean = float(cosines.mean())
    if not mean >= MIN_COSINE:  # so written that NaN fails too
        advice = " Try more varied images, or --merge 0." if precision == "int8" else ""
        raise SetupError(
            "gate_failed",
            f"the {precision} graph has a mean cosine of {mean:.4f} with FP32 on {len(cosines)} "
            f"held-out images, under the required {MIN_COSINE}. Nothing was written.{advice}",
        )
    worst = float(cosines.min())
    return {"mean_cosine": round(mean, 5), "min_cosine": round(worst, 5), "images": len(cosines)}
