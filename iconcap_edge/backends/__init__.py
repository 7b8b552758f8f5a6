"""Where graphs run. Private: choose a backend through `Captioner(backend=...)`."""

from iconcap_edge._errors import SetupError
from iconcap_edge.backends._contract import Backend


def open_backend(name: str, threads: int | None) -> Backend:
    if name not in ("auto", "cpu"):
        message = f"there is no backend {name!r} in this version; use auto or cpu"
        raise SetupError("backend_unavailable", message)
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= 1024):
        raise SetupError("bad_setting", f"threads must be from 1 to 1024, not {threads!r}")
    from iconcap_edge.backends._onnxruntime import CpuBackend

    return CpuBackend(threads)
