"""Benchmarks the VLP decoder against PyTorch with a KV cache, on equal work."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from iconcap_bench._contender import baselines, latency, started, take_turns, timed
from iconcap_bench._entrants import OURS, Entrant
from iconcap_bench._limit import limits_ms
from iconcap_calibration._decoder import MIN_AGREEMENT
from iconcap_edge.backends import Backend, open_backend
from iconcap_edge.base import SetupError
from iconcap_edge.bundle import Bundle, RegionSizes, SearchDefaults
from iconcap_edge.regions import Regions
from iconcap_edge.vlp import Beam, open_decoder

STEPS = 20
_BEAMS = {"greedy": 1, "beams": 5}


def run(
    field: list[Entrant],
    threads: int,
    rounds: int,
    sizes: dict[str, Any] | None = None,
    like: Bundle | None = None,
) -> dict[str, Any]:
    """Run the suite. `sizes` overrides fields of `VlpConfig`, whose defaults are the paper's.

    With `like`, our decoder is timed in the precisions and recipes that this bundle has.
    """
    from iconcap_bench._seeded import lower_precisions, seeded_decoder
    from iconcap_export._vlp import made_up_regions
    from iconcap_train._vlp import VlpConfig

    config = VlpConfig(**sizes or {})
    with tempfile.TemporaryDirectory() as folder:
        seeded_decoder(config, lower_precisions(field), Path(folder), like)
        images = [made_up_regions(RegionSizes(), 10 + seed) for seed in range(rounds)]
        rows: list[dict[str, Any]] = [{} for _ in field]
        for name, beams in _BEAMS.items():
            search = SearchDefaults(beams=beams, min_tokens=STEPS, max_tokens=STEPS)
            arguments = (Path(folder), sizes or {}, search, threads, images[0])
            with started(field, _Worker, *arguments) as contenders:
                answers = take_turns(contenders, "write", images, f"Decoding with {beams} beam(s)")
                for row, (each, baseline) in zip(rows, baselines(contenders).items(), strict=True):
                    row |= each.finish() | {name: _summary(answers[each], answers[baseline])}
            write = partial(_write_one, Bundle.open(Path(folder)), search, images[0])
            for row, limit in zip(rows, limits_ms(field, write, threads), strict=True):
                row[name]["limit_ms"] = limit
    for row in rows:
        row["passes_gate"] = row["greedy"]["same_tokens"] >= MIN_AGREEMENT
    title = f"VLP decoder, {config.layers} seeded layers, {STEPS} steps, {rounds} images"
    return {"title": title, "steps": STEPS, "images": rounds, "results": rows}


def _write_one(
    bundle: Bundle, search: SearchDefaults, regions: Regions, entrant: Entrant, backend: Backend
) -> None:
    open_decoder(bundle, backend, entrant.precision, search).write([regions.decoder_inputs()])


def open_writer(
    entrant: Entrant, folder: Path, sizes: dict[str, Any], search: SearchDefaults, threads: int
) -> tuple[str, Callable[[Regions], Beam]]:
    """Return the precision that the entrant really runs, and its decoding function."""
    if entrant.runtime == OURS:
        bundle, backend = Bundle.open(folder), open_backend(entrant.backend, threads)
        decoder = open_decoder(bundle, backend, entrant.precision, search)
        return decoder.precision, lambda regions: decoder.write([regions.decoder_inputs()])[0]

    from iconcap_bench._pytorch import PyTorchDecoder
    from iconcap_bench._seeded import seeded_vlp
    from iconcap_train._vlp import VlpConfig

    reference = PyTorchDecoder(entrant, seeded_vlp(VlpConfig(**sizes)), threads)
    return entrant.precision, lambda regions: reference.write(regions, search)


def _summary(ours: list[tuple[float, Beam]], baseline: list[tuple[float, Beam]]) -> dict[str, Any]:
    if {len(beam.logits) for _, beam in ours} != {STEPS}:
        raise SetupError("unequal_work", f"a contender did not take exactly {STEPS} steps")
    pairs = [(a.tokens, b.tokens) for (_, a), (_, b) in zip(ours, baseline, strict=True)]
    same = [a == b for a, b in pairs]
    # Two captions can be compared only up to their first difference, where their histories part.
    agreed = sum(a[:n] == b[:n] for a, b in pairs for n in range(1, len(a) + 1))
    shares = {"same_captions": sum(same) / len(same)}
    shares["same_tokens"] = agreed / (agreed + same.count(False))
    times = ([seconds for seconds, _ in calls] for calls in (ours, baseline))
    return latency(*times) | shares


class _Worker:
    def __init__(
        self,
        entrant: Entrant,
        folder: Path,
        sizes: dict[str, Any],
        search: SearchDefaults,
        threads: int,
        warm_up: Regions,
    ) -> None:
        self._precision, self._write = open_writer(entrant, folder, sizes, search, threads)
        self._write(warm_up)

    def precision(self) -> str:
        return self._precision

    def write(self, regions: Regions) -> tuple[float, Beam]:
        return timed(self._write, regions)
