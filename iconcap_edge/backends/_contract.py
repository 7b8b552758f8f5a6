"""All that the stages know of a backend: graphs to run, and memory that stays on its device."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from numpy.typing import DTypeLike

from iconcap_edge._manifest import Precision
from iconcap_edge._weights import Array


class Span(NamedTuple):
    """The sizes that a named dimension will take."""

    least: int
    usual: int
    most: int


Profile = Mapping[str, Span]


class Memory(Protocol):
    """A flat buffer on the device. It lives as long as its backend, or until it is freed."""

    def free(self) -> None: ...


class Resident(NamedTuple):
    """A tensor that starts at the start of a buffer, and may be shorter than it."""

    memory: Memory
    shape: tuple[int, ...]


class Graph(Protocol):
    """A loaded graph, for one thread at a time."""

    def run(
        self, inputs: Mapping[str, Array | Resident], into: Mapping[str, Resident] | None = None
    ) -> dict[str, Array]:
        """Outputs named in `into` stay on the device. The others belong to the caller.

        A backend may run the graph more than once, so doing that must give the same result.
        """

    def close(self) -> None: ...


class Backend(Protocol):
    name: str
    device: str  # "cpu" or "gpu": which of a bundle's graphs it can take
    precisions: tuple[Precision, ...]  # fastest first
    scatters_in_place: bool  # whether a ScatterND's input and output may share their memory

    def load(self, path: Path, profiles: Sequence[Profile] = ()) -> Graph:
        """Every run's shapes must lie within one of `profiles`."""

    def allocate(self, elements: int, dtype: DTypeLike) -> Memory:
        """Filled with zeros."""
