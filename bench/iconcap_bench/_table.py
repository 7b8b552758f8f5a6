"""A benchmark's result as Markdown tables, which read well in a terminal too."""

import functools
import operator
from typing import Any

_SPEED = (
    ("Single image, p50 (ms)", "latency_ms.p50", ".1f"),
    ("Single image, p90 (ms)", "latency_ms.p90", ".1f"),
    ("Single image, p99 (ms)", "latency_ms.p99", ".1f"),
    ("Speed-up at p50", "speed_up", ".2f"),
    ("Batched (images/s)", "images_per_second", ".2f"),
    ("Start to first caption (s)", "start_up_seconds", ".2f"),
    ("Peak memory (MB)", "peak_memory_mb", ".0f"),
    ("Stage: read (ms)", "stage_ms.read", ".1f"),
    ("Stage: encode (ms)", "stage_ms.encode", ".1f"),
    ("Stage: subjects (ms)", "stage_ms.subjects", ".1f"),
    ("Mean cosine with PyTorch", "mean_cosine", ".4f"),
)
_QUALITY = (
    ("Top-1", "quality.top1", ".3f"),
    ("Top-5", "quality.top5", ".3f"),
    ("Top-1, catalogued images", "quality.catalogued.top1", ".3f"),
    ("Top-5, catalogued images", "quality.catalogued.top5", ".3f"),
    ("First subject accepted", "quality.accepted", ".3f"),
    ("Hits among those", "quality.hits_of_accepted", ".3f"),
    ("Calibration error", "quality.calibration_error", ".3f"),
)


def as_markdown(report: dict[str, Any]) -> str:
    results, hardware = report["results"], report["hardware"]
    names = [f"{result['runtime']} {result['precision']}" for result in results]
    has_quality = results[0]["quality"] is not None
    rows = [
        [label, *(_cell(result, path, style) for result in results)]
        for label, path, style in _SPEED + (_QUALITY if has_quality else ())
    ]
    parts = [
        f"{report['model']} {report['revision']} on {report['images']} images; "
        f"{report['threads']} threads of {hardware['cpu']} ({', '.join(hardware['cpu_flags'])})\n"
        + ", ".join(f"{name} {version}" for name, version in report["versions"].items()),
        _table(["", *names], rows),
    ]
    if has_quality:
        curve = [
            [_cell(point, key, ".2f") for key in ("threshold", "accepted", "hits_of_accepted")]
            for point in results[-1]["quality"]["curve"]
        ]
        parts.append(_table([f"Threshold ({names[-1]})", "Accepted", "Hits among those"], curve))
    return "\n\n".join(parts)


def _cell(result: dict[str, Any], path: str, style: str) -> str:
    value = functools.reduce(operator.getitem, path.split("."), result)
    return "-" if value is None else format(value, style)


def _table(header: list[str], rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    return "\n".join(
        f"| {row[0].ljust(first)} | {' | '.join(map(str.rjust, row[1:], widths))} |"
        for row in (header, rule, *rows)
    )
