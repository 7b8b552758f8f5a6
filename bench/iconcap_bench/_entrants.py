"""Who takes part in a benchmark: our backends, and PyTorch on the same devices."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from iconcap_edge._errors import BackendError, SetupError
from iconcap_edge.backends import NAMES, open_backend
from iconcap_edge.backends._contract import Backend

_log = logging.getLogger("iconcap_edge")

OURS, EAGER, COMPILED = "iconcap-edge", "pytorch eager", "torch.compile"


@dataclass(frozen=True)
class Entrant:
    runtime: str
    backend: str  # for PyTorch, its device
    precision: str


def entrants(precisions: Sequence[str], backends: Sequence[str] = ("cpu",)) -> list[Entrant]:
    """For each device, its baseline and then the rest. "auto" is each backend that is usable."""
    by_device: dict[str, list[Entrant]] = {}
    for name in NAMES if "auto" in backends else dict.fromkeys(backends):
        try:
            with closing(open_backend(name)) as backend:
                offered = [each for each in precisions if each in ("auto", *backend.precisions)]
        except BackendError as error:
            if name in backends:
                raise
            _log.warning("%s", error)
            continue
        if not offered:
            raise SetupError("bad_setting", f"{name} has no precision {' or '.join(precisions)}")
        if backend.is_software and name not in backends:
            continue
        device = _torch_device(backend)
        if device not in by_device:
            peers = [(EAGER, "fp32"), (EAGER, "fp16"), (COMPILED, "fp16")]
            peers = peers[:1] if device == "cpu" else peers
            by_device[device] = [Entrant(runtime, device, each) for runtime, each in peers]
        by_device[device] += [Entrant(OURS, name, each) for each in offered]
    return [entrant for field in by_device.values() for entrant in field]


def _torch_device(backend: Backend) -> str:
    """PyTorch's name for the backend's device, or "cpu" if PyTorch cannot use that."""
    if backend.device == "cpu" or backend.is_software:
        return "cpu"
    import torch

    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        return accelerator.type
    _log.warning("this PyTorch cannot use the GPU, so %s is held against the CPU", backend.name)
    return "cpu"
