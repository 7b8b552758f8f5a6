"""A benchmark's result as Markdown tables, which read well in a terminal too."""

from collections.abc import Sequence
from typing import Any

# Per suite: a row's label, its place in a result, and its format. Rows with no figure are left out.
_QUALITY = (
    ("Status ok", "quality.ok", ".3f"),
    ("Top-1", "quality.top1", ".3f"),
    ("Top-5", "quality.top5", ".3f"),
    ("Top-1, catalogued images", "quality.catalogued.top1", ".3f"),
    ("Top-5, catalogued images", "quality.catalogued.top5", ".3f"),
    ("Stories right", "quality.stories.right", ".3f"),
    ("Stories' mean confidence", "quality.stories.confidence", ".3f"),
    ("Stories told", "quality.stories.told", ".3f"),
    ("Kinds given", "quality.kinds.given", ".3f"),
    ("Kinds that fit", "quality.kinds.fit", ".3f"),
    ("Motifs, precision", "quality.motifs.precision", ".3f"),
    ("Motifs, recall", "quality.motifs.recall", ".3f"),
)
_LATENCY = (
    ("Single image, p50 (ms)", "latency_ms.p50", ".1f"),
    ("Single image, p90 (ms)", "latency_ms.p90", ".1f"),
    ("Single image, p99 (ms)", "latency_ms.p99", ".1f"),
    ("Speed-up at p50", "speed_up", ".2f"),
)
_MEMORY = (
    ("Peak memory (MB)", "peak_memory_mb", ".0f"),
    ("Device memory (MB)", "device_memory_mb", ".0f"),
)
_AGREEMENT = (
    ("Regions equal to the baseline's", "agreement.same_regions", ".3f"),
    ("Mean overlap of regions", "agreement.overlap", ".3f"),
    ("Mean cosine of features", "agreement.cosine", ".4f"),
)
_ROWS = {
    "detector": (
        ("File to regions, p50 (ms)", "regions.latency_ms.p50", ".0f"),
        ("File to regions, speed-up", "regions.speed_up", ".2f"),
        ("File to regions, this CPU's limit (ms)", "regions.limit_ms", ".0f"),
        ("File to caption, p50 (ms)", "caption.latency_ms.p50", ".0f"),
        ("File to caption, speed-up", "caption.speed_up", ".2f"),
        ("Stage: read and resize (ms)", "stage_ms.read", ".0f"),
        ("Stage: backbone and proposals (ms)", "stage_ms.proposals", ".0f"),
        ("Stage: pooling and box head (ms)", "stage_ms.run_head", ".0f"),
        ("Stage: class-wise NMS (ms)", "stage_ms.choose", ".0f"),
        ("Stage: decoder, 5 beams (ms)", "stage_ms.decode", ".0f"),
        *_MEMORY,
        *_AGREEMENT,
    ),
    "scorer": (
        ("Pairs per second", "pairs_per_second", ".1f"),
        ("Speed-up", "speed_up", ".2f"),
        ("This CPU's limit for a pair (ms)", "limit_ms", ".1f"),
        ("Largest difference of a score", "largest_difference", ".5f"),
        *_MEMORY,
    ),
    "server": (
        ("Encoder alone (images/s)", "encoder", ".2f"),
        ("caption_many (images/s)", "caption_many", ".2f"),
        ("Server (images/s)", "server", ".2f"),
        ("caption_many, of the encoder alone", "many_of_encoder", ".3f"),
        ("Server, of caption_many", "server_of_many", ".3f"),
        ("Requests, one in ten junk", "requests", "d"),
        ("Lost", "lost", "d"),
        ("Memory after a tenth (MB)", "early_mb", ".0f"),
        ("Memory at the end (MB)", "late_mb", ".0f"),
    ),
    "views": (
        ("Top-1, clean images", "clean", ".3f"),
        *(
            (f"{camera.title()} camera: {label}", f"{camera}.{key}", style)
            for camera in ("ordinary", "poor")
            for label, key, style in (
                ("top-1", "top1", ".3f"),
                ("taught works recognised", "recognised", ".3f"),
                ("taught works mistaken", "mistaken", "d"),
                ("other works mistaken", "untaught_mistaken", "d"),
            )
        ),
        ("Labelled works in real frames", "real.labelled", "d"),
        ("Found", "real.found", "d"),
        ("Further matches, to be judged by eye", "real.further", "d"),
        ("Frames with a labelled work", "real.frames", "d"),
        ("Of them, captioned as a work in view", "real.captioned", "d"),
        ("Corners' median error, of the work's size", "real.corner_error", ".3f"),
        ("Frame to caption, p50 (ms)", "latency_ms.p50", ".0f"),
        ("Frame to caption, p90 (ms)", "latency_ms.p90", ".0f"),
        ("Frame to caption, slowest (ms)", "latency_ms.p100", ".0f"),
        ("Following a work, p50 (ms)", "following_ms", ".0f"),
        *_MEMORY,
        ("Teaching (s)", "teaching.seconds", ".0f"),
        ("Teaching, peak memory (MB)", "teaching.peak_memory_mb", ".0f"),
        ("Local features on disk (MB)", "teaching.features_mb", ".0f"),
    ),
    "regions": (("Images compared", "agreement.images", "d"), *_AGREEMENT),
    "quality": (
        *_QUALITY,
        ("Images with a title", "titled.images", "d"),
        ("With titles: top-1", "titled.top1", ".3f"),
        ("With titles: top-5", "titled.top5", ".3f"),
        ("With titles: stories right", "titled.stories.right", ".3f"),
        ("With titles: stories told", "titled.stories.told", ".3f"),
    ),
    "captioner": (
        *_LATENCY,
        ("This CPU's limit (ms)", "limit_ms", ".1f"),
        ("Batched (images/s)", "images_per_second", ".2f"),
        ("Start to first caption (s)", "start_up_seconds", ".2f"),
        *_MEMORY,
        ("Stage: read (ms)", "stage_ms.read", ".1f"),
        ("Stage: encode (ms)", "stage_ms.encode", ".1f"),
        ("Stage: head (ms)", "stage_ms.subjects", ".1f"),
        ("Mean cosine with PyTorch", "mean_cosine", ".4f"),
        *_QUALITY,
    ),
    "decoder": (
        ("Greedy, p50 (ms)", "greedy.latency_ms.p50", ".1f"),
        ("Greedy, p90 (ms)", "greedy.latency_ms.p90", ".1f"),
        ("Greedy, speed-up", "greedy.speed_up", ".2f"),
        ("Greedy, this CPU's limit (ms)", "greedy.limit_ms", ".1f"),
        ("Greedy, next tokens equal to PyTorch's", "greedy.same_tokens", ".3f"),
        ("Greedy, captions equal to PyTorch's", "greedy.same_captions", ".2f"),
        ("5 beams, p50 (ms)", "beams.latency_ms.p50", ".1f"),
        ("5 beams, p90 (ms)", "beams.latency_ms.p90", ".1f"),
        ("5 beams, speed-up", "beams.speed_up", ".2f"),
        ("5 beams, this CPU's limit (ms)", "beams.limit_ms", ".1f"),
        ("5 beams, captions equal to PyTorch's", "beams.same_captions", ".2f"),
        ("Checkpoint, next tokens equal to PyTorch's", "trained.next_token", ".4f"),
        ("Checkpoint, places compared", "trained.places", "d"),
        *_MEMORY,
    ),
}


# The suites without a baseline have a row for each result, and these are their columns.
_THROUGHPUT = (
    ("Backend", "backend", ""),
    ("Precision", "precision", ""),
    ("Batch", "batch_size", "d"),
    ("Images/s", "images_per_second", ".1f"),
    *((f"{p} (ms)", f"latency_ms.{p}", ".1f") for p in ("p50", "p90", "p99")),
    ("Batches timed", "timed_batches", "d"),
    *_MEMORY,
    ("Power of", "power.of", ""),
    ("Watts", "power.watts", ".1f"),
    ("Joules an image", "power.joules_per_image", ".3f"),
)
_HOST_CEILING = (
    ("Cores", "cores", "d"),
    ("Batch", "batch_size", "d"),
    ("Ceiling (images/s)", "images_per_second", ".1f"),
    ("CPU time an image (ms)", "cpu_ms", ".2f"),
    *((f"{s.title()} (ms)", f"stage_ms.{s}", ".2f") for s in ("prepare", "infer", "describe")),
    ("Images recorded", "recorded_images", "d"),
)
_CEILING_LABEL = (
    "Host ceiling. This is not the model's speed: its graphs do not run, and their recorded "
    "outputs are replayed. It is the most that any GPU could reach with this CPU."
)


def rates_as_markdown(report: dict[str, Any]) -> str:
    """The result of the throughput suite, of the host suite, or of both."""
    parts = [_heading(report)]
    if best := report.get("recommended"):
        flags = "--backend {backend} --precision {asked_precision} --batch-size {batch_size}"
        parts += [_listed(report["results"], _THROUGHPUT), f"Recommended: {flags.format(**best)}"]
    if ceilings := report.get("host_ceiling"):
        parts += [_CEILING_LABEL, _listed(ceilings, _HOST_CEILING)]
    return "\n\n".join(parts)


def _listed(results: list[dict[str, Any]], columns: Sequence[tuple[str, str, str]]) -> str:
    shown = [c for c in columns if any(figure_at(result, c[1]) is not None for result in results)]
    rows = [[_cell(result, path, style) for _, path, style in shown] for result in results]
    return markdown_table([label for label, _, _ in shown], rows)


def _heading(report: dict[str, Any]) -> str:
    hardware = report["hardware"]
    cpu = f"{report['threads']} threads of {hardware['cpu']} ({', '.join(hardware['cpu_flags'])})"
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    title = "; ".join(filter(None, [report["title"], cpu, hardware["gpu_and_driver"]]))
    return f"{title}\n{versions}"


def as_markdown(report: dict[str, Any]) -> str:
    results = report["results"]
    names = [
        f"{r['runtime']} {r['precision']}" + f" on {r['backend']}" * (r["backend"] != "cpu")
        for r in results
    ]
    rows = [
        [label, *(_cell(result, path, style) for result in results)]
        for label, path, style in (*_ROWS[report["suite"]], ("Quality gate", "passes_gate", ""))
    ]
    parts = [
        _heading(report),
        markdown_table(["", *names], [row for row in rows if set(row[1:]) != {"-"}]),
    ]
    if agreement := report.get("agreement"):
        shares = [[k, f"{v['next_token']:.3f}", str(v["places"])] for k, v in agreement.items()]
        parts.append(
            markdown_table(["The given model", "Next token equal to FP32's", "Places"], shares)
        )
    return "\n\n".join(parts)


def figure_at(result: dict[str, Any], path: str) -> Any:
    value: Any = result
    for key in path.split("."):
        value = (value or {}).get(key)
    return value


def _cell(result: dict[str, Any], path: str, style: str) -> str:
    value = figure_at(result, path)
    if isinstance(value, bool):
        return "passed" if value else "MISSED"
    return "-" if value is None else format(value, style)


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    return "\n".join(
        f"| {row[0].ljust(first)} | {' | '.join(map(str.rjust, row[1:], widths))} |"
        for row in (header, rule, *rows)
    )
