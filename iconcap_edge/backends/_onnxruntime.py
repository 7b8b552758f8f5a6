"""ONNX Runtime on the CPU."""

import os
from collections.abc import Mapping
from pathlib import Path

from iconcap_edge._bundle import Precision
from iconcap_edge._errors import SetupError
from iconcap_edge._weights import Array

# Official builds report to Microsoft unless this is set before they load (their Privacy.md).
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime


class CpuBackend:
    name = "cpu"
    device = "cpu"
    precisions: tuple[Precision, ...] = ("int8", "fp32", "fp16")  # most CPUs only emulate FP16

    def __init__(self, threads: int | None) -> None:
        self._threads = threads or _allowed_cores()

    def load(self, path: Path) -> "_Session":
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors reach the caller as exceptions
        options.intra_op_num_threads = self._threads
        # Threads spin between operators, which is fast, but not once a run is over.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            return _Session(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]))
        except Exception as error:  # its exceptions have no narrower base
            message = f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {error}"
            raise SetupError("cannot_load_graph", message) from error


class _Session:
    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._outputs = [output.name for output in session.get_outputs()]

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))

    def close(self) -> None:
        self._session = None


def _allowed_cores() -> int:
    """0 lets ONNX Runtime take one thread per physical core, but it would ignore `taskset`."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return allowed if allowed != os.cpu_count() else 0
