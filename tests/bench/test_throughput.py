"""The suites of the base install: throughput by batch size, power and the host's ceiling."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from iconcap_bench import _host, _power, _throughput
from iconcap_bench._entrants import OURS, Entrant
from iconcap_edge import InputError, SetupError
from iconcap_edge.backends import ort_cpu
from iconcap_edge.base import BackendError
from iconcap_edge.captioning import PipelineOptions

STORED = Path(__file__).parent.parent / "promises" / "format-1"
IMAGES = sorted(map(str, (STORED / "images").iterdir()))
ON_CPU = Entrant(OURS, "cpu", "fp32")
BRIEFLY = ("--model", STORED / "embedding-decoder", "--threads", 1, "--seconds", 0.05)


def test_the_quick_form_needs_no_extra_and_no_images(tmp_path):
    for extra in ("torch", "transformers", "onnx", "matplotlib", "scipy", "cv2", "fastapi"):
        (tmp_path / f"{extra}.py").write_text(f"raise ModuleNotFoundError(name={extra!r})")
    arguments = map(str, ("bench", "--quick", "--batch", 2, *BRIEFLY))
    done = subprocess.run(
        [sys.executable, "-m", "iconcap_edge", *arguments],
        cwd=tmp_path,  # which `-m` searches first, and so do the processes that it starts
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Recommended: --backend cpu --precision auto --batch-size 2" in done.stdout
    assert "Host ceiling. This is not the model's speed" in done.stdout


def test_each_batch_size_gets_a_row_and_a_point(command, tmp_path):
    files = ("-o", tmp_path / "bench.json", "--plot", tmp_path / "bench.svg")
    sizes = ("--batch", 9, "--batch", 1, "--backend", "cpu", "--precision", "int8")
    done = command("bench", *IMAGES[:3], *sizes, *BRIEFLY, *files)
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "bench.json").read_text())
    assert report["suite"] == "throughput"
    assert [row["batch_size"] for row in report["results"]] == [1, 9]
    for row in report["results"]:
        assert f" {row['images_per_second']:.1f} |" in done.stdout
        assert row["precision"] == "int8+fp32" and row["peak_memory_mb"] > 30
        assert 0 < row["latency_ms"]["p50"] <= row["latency_ms"]["p99"]
    assert "--precision int8 --batch-size" in done.stdout
    assert "cpu int8+fp32" in (tmp_path / "bench.svg").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--batch", 0], "Invalid value"),
        (["--checkpoint", __file__], "--checkpoint needs --suite decoder"),
        (["--batch", 2, "--suite", "decoder"], "--batch and --seconds are for"),
        (["--quick", "--peer", "all"], "has no peers"),
        (["--quick", "--plot", "plot.doc"], "needs a .svg"),
        (["--suite", "host", "--plot", "plot.svg"], "are for --suite throughput"),
    ],
)
def test_wrong_options_are_refused_before_any_run(command, options, cause):
    done = command("bench", "--model", "unread", *options)
    assert done.returncode == 2 and cause in done.stderr


def test_a_stream_counts_whole_batches_and_refuses_a_bad_file(monkeypatch):
    now = SimpleNamespace(seconds=0)

    def caption_all(files):
        for file in files:
            now.seconds += 0.25
            yield InputError("empty", "it is empty") if file == "bad" else file

    monkeypatch.setattr(_throughput, "time", SimpleNamespace(perf_counter=lambda: now.seconds))
    pipeline = SimpleNamespace(options=PipelineOptions(batch_size=3), caption_all=caption_all)
    assert _throughput.stream(pipeline, ["a", "b"], seconds=2) == (9, 2.25)
    with pytest.raises(InputError, match="it is empty"):
        _throughput.stream(pipeline, ["a", "bad"], seconds=2)


@pytest.mark.parametrize(
    ("skips_slow", "rates", "measured", "best"),
    [
        (False, {1: 50, 4: 96, 16: 100}, [1, 4, 16], 4),
        (False, {1: 50, 4: 94, 16: 100}, [1, 4, 16], 16),
        (False, {1: 50, 4: 96, 16: None}, [1, 4], 4),
        (True, {1: 2, 4: 2, 16: 9}, [1, 4], 1),
    ],
)
def test_the_smallest_batch_near_the_best_rate_is_recommended(
    monkeypatch, caplog, skips_slow, rates, measured, best
):
    def measure(files, model, entrant, threads, size, seconds):
        if not rates[size]:
            raise BackendError("backend_failed", "out of memory")
        row = {"backend": "cpu", "asked_precision": "fp32", "batch_size": size}
        return row | {"images_per_second": rates[size]}

    monkeypatch.setattr(_throughput, "_measure", measure)
    options = {"batch_sizes": list(rates), "seconds": 3, "skips_slow": skips_slow}
    report = _throughput.run(IMAGES, str(STORED / "embedding-decoder"), [ON_CPU], 1, **options)
    assert [row["batch_size"] for row in report["results"]] == measured
    assert report["recommended"]["batch_size"] == best
    assert ("of 16 is left out: out of memory" in caplog.text) == (None in rates.values())


@pytest.mark.parametrize(
    ("rails", "nvml", "uses_gpu", "expected"),
    [
        (["VDD_IN", "VDD_CPU_GPU_CV", "VDD_SOC"], None, False, ("Jetson module", 5)),
        (["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0", "sum"], "[N/A]", True, ("Jetson module", 30)),
        (["Vcore"], "71.25", True, ("GPU", 71.25)),
        ([], "71.25", False, None),
        ([], "[N/A]", True, None),
    ],
)
def test_power_is_read_where_a_sensor_gives_it(
    monkeypatch, tmp_path, rails, nvml, uses_gpu, expected
):
    """The files are laid out as NVIDIA documents them. This proves nothing about a real Jetson."""
    (folder := tmp_path / "hwmon3").mkdir()
    for channel, rail in enumerate(rails, 1):
        (folder / f"in{channel}_label").write_text(f"{rail}\n")
        (folder / f"in{channel}_input").write_text("5000\n")
        (folder / f"curr{channel}_input").write_text(f"{channel}000\n")
    monkeypatch.setattr(_power, "_SENSORS", tmp_path)
    monkeypatch.setattr(_power, "ask_nvidia", lambda fields: nvml)
    meter = _power.find_meter(uses_gpu)
    assert (meter and (meter.of, meter.watts())) == expected


def test_power_is_averaged_over_the_readings_that_succeed(monkeypatch):
    readings, all_read = ["10", "[N/A]", "30"], threading.Event()

    def watts():
        if not readings:
            all_read.set()
        return float(readings.pop() if readings else "")

    monkeypatch.setattr(_power, "_SETTLING_SECONDS", 0)
    monkeypatch.setattr(_power, "_INTERVAL_SECONDS", 0)
    with _power.PowerLog(_power.Meter("GPU", watts)) as log:
        all_read.wait(60)
    assert log.summary(images_per_second=40) == {"of": "GPU", "watts": 20, "joules_per_image": 0.5}


@pytest.mark.parametrize("model", ["taught", "embedding-decoder", "detector-decoder"])
def test_the_ceiling_runs_no_graph_and_is_confined_to_its_cores(monkeypatch, model):
    runs, seen, run, allowed = [], [], ort_cpu._Session.run, os.sched_getaffinity(0)

    def stream(pipeline, files, seconds):
        runs.clear()
        found = [result.source for result in pipeline.caption_all(files * 2)]
        seen.append((len(os.sched_getaffinity(0)), len(runs), found == files * 2))
        return 30, 2

    monkeypatch.setattr(ort_cpu._Session, "run", lambda *given: runs.append(1) or run(*given))
    monkeypatch.setattr(_host, "stream", stream)
    rows = _host.run(IMAGES[:3], str(STORED / model), ON_CPU, 2, [2], 600)["host_ceiling"]
    assert seen == [(cores, 0, True) for cores in (1, 2)[: len(allowed)]]
    assert {(row["images_per_second"], row["recorded_images"]) for row in rows} == {(15, 4)}
    assert os.sched_getaffinity(0) == allowed


def test_a_replay_that_changes_the_captions_is_refused(monkeypatch):
    rewind = _host.Tape.rewind

    def swap_the_two_images(tape):
        half = len(tape._runs) // 2
        tape._runs = tape._runs[half:] + tape._runs[:half]
        rewind(tape)

    monkeypatch.setattr(_host.Tape, "rewind", swap_the_two_images)
    with pytest.raises(SetupError, match="gave other captions"):
        _host.run(IMAGES[:2], str(STORED / "taught"), ON_CPU, 1, [1], 600)
