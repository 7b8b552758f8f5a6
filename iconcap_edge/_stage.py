"""What the encoder, the detector and the decoder share: graphs and memory on a backend."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from iconcap_edge._bundle import Bundle
from iconcap_edge._errors import SetupError
from iconcap_edge._manifest import PRECISIONS, GraphFiles, GraphStage
from iconcap_edge.backends._contract import Backend, Graph, Memory, Profile


def check_precision(precision: str) -> None:
    if precision not in ("auto", *PRECISIONS):
        known = ", ".join(PRECISIONS)
        raise SetupError("bad_setting", f"no precision {precision!r}; use auto, {known}")


def choose_graphs(
    bundle: Bundle, stage: GraphStage, backend: Backend, precision: str
) -> list[GraphFiles]:
    """Those of the precision asked for or, for "auto", all that the backend runs, fastest first."""
    usable = {g.precision: g for g in stage.graphs if g.device in ("any", backend.device)}
    offered = [name for name in backend.precisions if name in usable]
    if chosen := [usable[name] for name in offered if precision in ("auto", name)]:
        return chosen
    raise SetupError(
        "precision_unavailable",
        f"{bundle.folder} has no {precision!r} graph for the {backend.name} backend; it has "
        f"{', '.join(offered) or 'none'}. `iconcap-edge calibrate` adds fp16 and int8",
    )


class Stage:
    """Safe to share between threads: their runs take turns, each on all the backend's cores."""

    def __init__(self, bundle: Bundle, files: GraphFiles, backend: Backend) -> None:
        bundle.file(files.weights)
        self.precision = files.precision
        self._bundle, self._files, self._backend = bundle, files, backend
        self._owned = ExitStack()
        self._lock = threading.Lock()
        self._is_closed = False

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._owned.close()

    def _load(self, part: str, profiles: Sequence[Profile]) -> Graph:
        graph = self._backend.load(self._bundle.file(self._files.parts[part]), profiles)
        self._owned.callback(graph.close)
        return graph

    def _allocate(self, elements: int) -> Memory:
        """For tensors that pass between graphs, which are FP16 in FP16 graphs."""
        dtype = np.float16 if self.precision == "fp16" else np.float32
        memory = self._backend.allocate(elements, dtype)
        self._owned.callback(memory.free)
        return memory

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise SetupError("closed", "this Captioner has been closed")
            yield
