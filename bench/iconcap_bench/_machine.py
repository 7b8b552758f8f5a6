"""What a result was measured on."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import cpuinfo
import psutil

_FLAGS = ("avx2", "fma", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp")
_PACKAGES = (
    "iconcap-edge",
    "onnxruntime",
    "onnxruntime-gpu",
    "numpy",
    "pillow",
    "torch",
    "transformers",
    "detectron2",
)


def usable_cores() -> int:
    physical: int = psutil.cpu_count(logical=False) or 1
    process = psutil.Process()
    return (
        min(physical, len(process.cpu_affinity())) if hasattr(process, "cpu_affinity") else physical
    )


def hardware() -> dict[str, Any]:
    cpu = cpuinfo.get_cpu_info()
    return {
        "cpu": cpu.get("brand_raw", platform.machine()),
        "cpu_flags": [flag for flag in _FLAGS if flag in cpu.get("flags", ())],
        "cores": psutil.cpu_count(logical=False),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "system": f"{platform.system()} {platform.machine()}",
    }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
