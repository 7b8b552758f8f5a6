import json
import re
from types import SimpleNamespace

import pytest
import torch

from iconcap_bench import _captioning, _decoding, _entrants
from iconcap_bench._entrants import COMPILED, EAGER, OURS, Entrant, entrants
from iconcap_bench._labels import Example, read_labels
from iconcap_bench._quality import quality
from iconcap_edge import SetupError, Subject


def result(confidence, *notations):
    fields = {"text": "", "confidence": confidence, "accepted": confidence > 0.5, "uri": ""}
    return SimpleNamespace(subjects=[Subject(notation=n, **fields) for n in notations])


def test_quality_by_the_yardstick():
    examples = [Example("", ("73A5",), catalogued=True), *[Example("", ("73A5",))] * 3]
    results = [
        result(0.95, "73A52"),
        result(0.65, "73A", "73A5"),  # a parent is a miss
        result(0.25, "73A6"),  # so is a sibling
        result(0.25, *["25H"] * 5, "73A5"),  # and the sixth
    ]
    found = quality(examples, results)
    assert (found["top1"], found["top5"]) == (0.25, 0.5)
    assert found["catalogued"] == {"images": 1, "top1": 1, "top5": 1}
    assert (found["accepted"], found["hits_of_accepted"]) == (0.5, 0.5)
    assert found["calibration_error"] == pytest.approx((0.05 + 0.65 + 0.5) / 4)
    assert found["curve"][-1] == {"threshold": 0.8, "accepted": 0.25, "hits_of_accepted": 1}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "line 2"),
        ('{"file": "a.jpg", "accept": "73A5"}', "must be a list"),
        ('{"file": "a.jpg", "accept": [""]}', "everything a hit"),
        ('{"file": "a.jpg", "accept": ["73A5"]}', "no file .*a.jpg"),
        ("", "lists no images"),
    ],
)
def test_bad_labels_name_the_cause(tmp_path, line, cause):
    (tmp_path / "labels.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(SetupError, match=cause):
        read_labels(tmp_path / "labels.jsonl")


def test_the_decoder_is_timed_on_equal_steps():
    sizes = {"width": 64, "layers": 2, "heads": 4, "inner_width": 128, "vocabulary": 300}
    pytorch, fp32, int8 = _decoding.run(entrants(["fp32", "auto"]), 1, 2, sizes)["results"]
    assert int8["precision"] == "int8"
    for search in ("greedy", "beams"):
        assert fp32[search]["same_captions"] == 1
        ratio = pytorch[search]["latency_ms"]["p50"] / int8[search]["latency_ms"]["p50"]
        assert int8[search]["speed_up"] == pytest.approx(ratio)


def test_a_gpu_is_held_against_pytorch_on_that_gpu(monkeypatch):
    gpu = SimpleNamespace(device="gpu", precisions=("fp16",), is_software=False, close=list)
    open_real = _entrants.open_backend
    monkeypatch.setattr(_entrants, "open_backend", lambda n: gpu if n == "cuda" else open_real(n))
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    assert [tuple(vars(each).values()) for each in entrants(["auto"], ["cuda", "cpu"])] == [
        (EAGER, "cuda", "fp32"),
        (EAGER, "cuda", "fp16"),
        (COMPILED, "cuda", "fp16"),
        (OURS, "cuda", "auto"),
        (EAGER, "cpu", "fp32"),
        (OURS, "cpu", "auto"),
    ]


def test_the_fp16_baseline_does_the_same_work(tiny_bundle, pictures):
    examples = [Example(str(file)) for file in sorted(pictures.iterdir())[:4]]
    field = [Entrant(EAGER, "cpu", precision) for precision in ("fp32", "fp16")]
    _, half = _captioning.run(examples, str(tiny_bundle.folder), field, 1)["results"]
    assert half["precision"] == "fp16" and half["mean_cosine"] > 0.999


def test_the_scorer_is_held_against_open_clip(cli, pictures, tmp_path):
    (tmp_path / "texts.json").write_text(json.dumps({"a": ["a dog", "ships, " * 50]}))
    options = ("--captions", tmp_path / "texts.json", "--limit", 3, "-o", tmp_path / "bench.json")
    done = cli("bench", "--suite", "scorer", pictures, *options)
    assert done.returncode == 0, done.stderr
    theirs, ours = json.loads((tmp_path / "bench.json").read_text())["results"]
    assert ours["largest_difference"] < 0.005 and ours["mean_score"] > 0.1
    assert ours["speed_up"] == pytest.approx(ours["pairs_per_second"] / theirs["pairs_per_second"])


def test_regions_are_compared_with_stored_ones(
    cli, detector_bundle, detector_reference, detector_answers, sample
):
    options = ("--model", detector_bundle.folder, "--features", detector_reference / "regions")
    done = cli("bench", "--suite", "regions", *detector_answers[320], sample, *options)
    assert re.search(r"Images compared +\| +6 .*\n.*\| +(1\.000|0\.99\d) ", done.stdout), (
        done.stderr
    )
    assert "sample.jpg" in done.stderr


def test_the_command_measures_both_sides_on_equal_work(cli, tiny_bundle, pictures, tmp_path):
    rows = [{"file": str(file), "accept": list("1234567")} for file in pictures.iterdir()]
    (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ("--model", tiny_bundle.folder, "--precision", "fp32", "--precision", "int8")
    options += ("--peer", "nncf")
    done = cli("bench", tmp_path / "labels.jsonl", *options, "-o", tmp_path / "bench.json")
    assert done.returncode == 0, done.stderr
    assert "| Top-5 " in done.stdout and "iconcap-edge int8" in done.stdout

    report = json.loads((tmp_path / "bench.json").read_text())
    pytorch, peer, fp32, int8 = report["results"]
    assert (peer["runtime"], peer["precision"]) == ("openvino", "int8")
    assert 0.9 < peer["mean_cosine"] < 0.99999 and "| Quality gate " in done.stdout
    assert peer["limit_ms"] is None and int8["limit_ms"] > 0 and int8["passes_gate"]
    assert report["images"] == 16 and {"torch", "onnxruntime"} <= set(report["versions"])
    assert fp32["mean_cosine"] > 0.9999 and 0.99 < int8["mean_cosine"] < fp32["mean_cosine"]
    assert int8["speed_up"] == pytest.approx(
        pytorch["latency_ms"]["p50"] / int8["latency_ms"]["p50"]
    )
    assert int8["peak_memory_mb"] < pytorch["peak_memory_mb"]
    assert int8["quality"]["top1"] == 1
