"""One way to caption, in a process of its own, so that its start-up and memory are its own."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import psutil

from iconcap_edge import Caption, Captioner, InputError
from iconcap_edge._weights import Array

PYTORCH = "pytorch"
STAGES = ("read", "encode", "subjects")


@dataclass(frozen=True)
class Call:
    """One call from a file to its caption."""

    seconds: float
    stages: dict[str, float]
    embedding: Array
    result: Caption


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    value = function(*arguments)
    return time.perf_counter() - start, value


class Contender:
    """`kind` is PYTORCH or one of our precisions."""

    def __init__(self, kind: str, model: str, threads: int) -> None:
        self.kind, self._settings = kind, (kind, model, threads)
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def start(self, file: str) -> float:
        """Seconds from starting Python to the first caption."""
        return timed(self._ask, _start, *self._settings, file)[0]

    def single_calls(self, files: list[str]) -> list[Call]:
        calls: list[Call] = self._ask(_single_calls, files)
        return calls

    def batched(self, files: list[str]) -> float:
        """Seconds that `caption_many` takes."""
        return float(self._ask(_batched, files))

    def peak_bytes(self) -> int:
        return int(self._ask(_peak_bytes))

    def close(self) -> None:
        self._process.shutdown(cancel_futures=True)

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._process.submit(function, *arguments).result()


# The rest runs in the contender's process, which holds one captioner.
_captioner: Captioner
_latest: dict[str, tuple[float, Any]] = {}  # each stage's seconds and result


def _start(kind: str, model: str, threads: int, file: str) -> None:
    global _captioner
    if kind == PYTORCH:
        from iconcap_bench._pytorch import PyTorchCaptioner

        _captioner = PyTorchCaptioner(model, threads)
    else:
        _captioner = Captioner(model, precision=kind, threads=threads)
    _watch("read", _captioner._encoder, "prepare")
    _watch("encode", _captioner._encoder, "embed")
    _watch("subjects", _captioner, "_describe")
    _captioner.caption(file)


def _watch(stage: str, owner: object, method: str) -> None:
    """Time a stage inside the real call, so that there is no second pipeline to keep in step."""
    original = getattr(owner, method)

    def watched(*arguments: Any) -> Any:
        _latest[stage] = timed(original, *arguments)
        return _latest[stage][1]

    setattr(owner, method, watched)


def _single_calls(files: list[str]) -> list[Call]:
    calls = []
    for file in files:
        seconds, result = timed(_captioner.caption, file)
        stages = {stage: _latest[stage][0] for stage in STAGES}
        calls.append(Call(seconds, stages, _latest["encode"][1][0], result))
    return calls


def _batched(files: list[str]) -> float:
    seconds, results = timed(list, _captioner.caption_many(files))
    for result in results:
        if isinstance(result, InputError):
            raise result
    return seconds


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
