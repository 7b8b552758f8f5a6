"""The captioner against eager PyTorch: the same files on the same cores, taking turns."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from iconcap_bench import _machine
from iconcap_bench._contender import PYTORCH, STAGES, Call, Contender
from iconcap_bench._labels import Example
from iconcap_bench._quality import quality
from iconcap_edge._captioner import BATCH_SIZE
from iconcap_edge._models import open_model
from iconcap_edge._progress import track

FORMAT = 1
_TURN = 16  # images in a row. Short turns spread a machine's slow spells over all contenders.
_BATCHED_IMAGES = 64
_WARM_UP = 2


def run(examples: list[Example], model: str, precisions: list[str], threads: int) -> dict[str, Any]:
    manifest = open_model(model).manifest  # a first run's download is not start-up time
    files = [example.file for example in examples]
    batched_files = files[:_BATCHED_IMAGES]
    with ExitStack() as stack:
        kinds = [PYTORCH, *(precisions or ["auto"])]
        contenders = [stack.enter_context(closing(Contender(k, model, threads))) for k in kinds]
        start_up = {each: each.start(files[0]) for each in reversed(contenders)}
        for each in contenders:
            each.single_calls(files[:_WARM_UP])
            each.batched(files[:BATCH_SIZE])

        calls: dict[Contender, list[Call]] = {each: [] for each in contenders}
        for each, turn in _turns(contenders, files, "Single images"):
            calls[each] += each.single_calls(turn)
        batched = dict.fromkeys(contenders, 0.0)
        for each, turn in _turns(contenders, batched_files, "Batches"):
            batched[each] += each.batched(turn)

        rows = [
            {
                "runtime": "pytorch eager" if each.kind == PYTORCH else "iconcap-edge",
                **_summary(examples, calls[each], baseline=calls[contenders[0]]),
                "images_per_second": len(batched_files) / batched[each],
                "start_up_seconds": start_up[each],
                "peak_memory_mb": each.peak_bytes() / 1e6,
            }
            for each in contenders
        ]
    return {
        "format": FORMAT,
        "model": manifest.name,
        "revision": manifest.revision,
        "images": len(files),
        "threads": threads,
        "batch_size": BATCH_SIZE,
        "hardware": _machine.hardware(),
        "versions": _machine.versions(),
        "results": rows,
    }


def _turns(
    contenders: list[Contender], files: list[str], description: str
) -> Iterator[tuple[Contender, list[str]]]:
    for number, start in enumerate(track(range(0, len(files), _TURN), description)):
        for contender in contenders[:: -1 if number % 2 else 1]:
            yield contender, files[start : start + _TURN]


def _summary(examples: list[Example], calls: list[Call], baseline: list[Call]) -> dict[str, Any]:
    seconds = np.array([call.seconds for call in calls])
    cosines = [ours.embedding @ its.embedding for ours, its in zip(calls, baseline, strict=True)]
    results = [call.result for call in calls]
    return {
        "backend": results[0].backend,
        "precision": results[0].precision,
        "latency_ms": {f"p{p}": 1000 * float(np.percentile(seconds, p)) for p in (50, 90, 99)},
        "speed_up": float(np.median([call.seconds for call in baseline]) / np.median(seconds)),
        "stage_ms": {s: 1000 * float(np.median([c.stages[s] for c in calls])) for s in STAGES},
        "mean_cosine": float(np.mean(cosines)),
        "quality": quality(examples, results) if examples[0].accept else None,
    }
