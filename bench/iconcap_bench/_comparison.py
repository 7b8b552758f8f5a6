"""Makes the docs' table and plot from the results of `bench --peer`.

`python -m iconcap_bench._comparison PLOT.svg RESULT.json...` prints the table and writes the plot.
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from iconcap_bench._entrants import OURS
from iconcap_bench._table import figure_at, markdown_table

# For each suite's jobs: a title, and the keys of the measured time and of its lower bound.
_JOBS = {
    "captioner": [
        ("Default model, one image", "latency_ms.p50", "limit_ms"),
        ("Default model, batched", "batched_ms", "limit_ms"),
    ],
    "decoder": [
        ("Decoder, greedy", "greedy.latency_ms.p50", "greedy.limit_ms"),
        ("Decoder, 5 beams", "beams.latency_ms.p50", "beams.limit_ms"),
    ],
    "detector": [("Detector", "regions.latency_ms.p50", "regions.limit_ms")],
    "scorer": [("CLIP, a pair", "pair_ms", "limit_ms")],
}
# For each suite: the key of the figure that its quality gate checks.
_QUALITY = {
    "captioner": "mean_cosine",
    "decoder": "greedy.same_tokens",
    "detector": "agreement.overlap",
    "scorer": "largest_difference",
}
_TRAINED = "trained.next_token"  # in its place, if the decoder was judged on a checkpoint
_COLOURS = {True: "#0b6bb5", False: "#9aa3ab"}  # ours, and the others
_MISSED: dict[str, Any] = {"hatch": "////", "fill": False}


class _Entry(NamedTuple):
    ms: float
    limit_ms: float | None
    quality: float
    passes_gate: bool


_Jobs = dict[str, dict[str, _Entry]]  # by title, and then by contender, the baseline first


def _jobs(reports: list[dict[str, Any]]) -> _Jobs:
    return {
        title: {
            f"{r['runtime']} {r['precision']}": _Entry(
                ms=figure_at(r, time),
                limit_ms=figure_at(r, limit),
                quality=figure_at(r, _TRAINED if "trained" in r else _QUALITY[report["suite"]]),
                passes_gate=r["passes_gate"],
            )
            for r in report["results"]
        }
        for report in reports
        for title, time, limit in _JOBS[report["suite"]]
    }


def _table(jobs: _Jobs) -> str:
    def cell(entry: _Entry | None) -> str:
        if entry is None:
            return "-"
        limit = f" ({entry.limit_ms / entry.ms:.0%})" if entry.limit_ms else ""
        return f"{entry.ms:,.0f}{limit}<br>*{entry.quality:.4f}*{'' if entry.passes_gate else ' †'}"

    def lead(entries: dict[str, _Entry]) -> str:
        ours, theirs = (
            [e.ms for name, e in entries.items() if e.passes_gate and _is_ours(name) == side]
            for side in (True, False)
        )
        return f"**{min(theirs) / min(ours):.2f} x**" if ours else "-"

    names = sorted(dict.fromkeys(name for job in jobs.values() for name in job), key=_is_ours)
    rows = [[name, *(cell(job.get(name)) for job in jobs.values())] for name in names]
    rows.append(["Lead over the best peer, within the gate", *map(lead, jobs.values())])
    return markdown_table(["Milliseconds<br>*Quality*", *jobs], rows)


def _plot(jobs: _Jobs, path: Path) -> None:
    rows = (len(jobs) + 1) // 2
    figure = Figure((9, 1 + 2 * rows), layout="constrained")
    for number, (title, entries) in enumerate(jobs.items(), 1):
        axes, baseline = figure.add_subplot(rows, 2, number), next(iter(entries.values()))
        for name, entry in entries.items():
            colour, style = _COLOURS[_is_ours(name)], {} if entry.passes_gate else _MISSED
            bar = axes.barh(name, baseline.ms / entry.ms, color=colour, edgecolor=colour, **style)
            axes.bar_label(bar, fmt="%.2f", padding=3)
        axes.set_title(title, loc="left")
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("Speed, as a multiple of eager PyTorch's in FP32")
    key = Patch(edgecolor=_COLOURS[False], label="misses the quality gate", **_MISSED)
    figure.legend(handles=[key], loc="outside lower right", frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def _is_ours(name: str) -> bool:
    return name.startswith(OURS)


if __name__ == "__main__":
    found = _jobs([json.loads(Path(name).read_bytes()) for name in sys.argv[2:]])
    _plot(found, Path(sys.argv[1]))
    print(_table(found))
