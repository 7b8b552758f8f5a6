"""All that the stages know of a backend: load a graph, and run it on named arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from iconcap_edge._bundle import Bundle, GraphFiles, Precision
from iconcap_edge._errors import SetupError
from iconcap_edge._weights import Array


class Graph(Protocol):
    """A loaded graph, for one thread at a time."""

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs belong to the caller."""

    def close(self) -> None: ...


class Backend(Protocol):
    name: str
    device: str  # "cpu" or "gpu": which of a bundle's graphs it can take
    precisions: tuple[Precision, ...]  # fastest first

    def load(self, path: Path) -> Graph: ...


def choose_graph(
    bundle: Bundle, graphs: list[GraphFiles], backend: Backend, precision: str
) -> GraphFiles:
    """The graph of the precision asked for or, for "auto", the backend's fastest."""
    usable = {g.precision: g for g in graphs if g.device in ("any", backend.device)}
    for candidate in backend.precisions:
        if candidate in usable and precision in ("auto", candidate):
            return usable[candidate]
    raise SetupError(
        "precision_unavailable",
        f"{bundle.folder} has no {precision!r} graph for the {backend.name} backend; it has "
        f"{', '.join(usable) or 'none'}. `iconcap-edge calibrate` adds fp16 and int8",
    )


def load_graph(bundle: Bundle, files: GraphFiles, backend: Backend) -> Graph:
    bundle.file(files.weights)
    return backend.load(bundle.file(files.graph))
