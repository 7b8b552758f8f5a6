import copy

import pytest

from iconcap_bench import _decoder_gate
from iconcap_bench._entrants import entrants
from iconcap_bench._seeded import seeded_decoder
from iconcap_calibration import _int8_per_token
from iconcap_calibration._calibrate import calibrate
from iconcap_calibration._decoder import is_finer
from iconcap_edge.vlp import END
from iconcap_train._trained import save_checkpoint
from iconcap_train._vlp import VlpConfig


@pytest.fixture(scope="module")
def regions(vlp_reference):
    return sorted(map(str, (vlp_reference / "regions").iterdir()))


def test_every_contender_is_judged_on_a_checkpoint(small_vlp, vlp_bundle, regions, tmp_path):
    save_checkpoint(tmp_path / "same.safetensors", small_vlp)
    other = copy.deepcopy(small_vlp)
    other.model.word_bias.data[END] += 1000
    save_checkpoint(tmp_path / "other.safetensors", other)

    def judged(name):
        return _decoder_gate.judge(entrants(["fp32"]), 1, vlp_bundle, tmp_path / name, regions)

    _, ours = judged("same.safetensors")
    assert ours == {"trained": {"next_token": 1, "places": 54}, "passes_gate": True}
    _, ours = judged("other.safetensors")  # only the ten captions' ends can agree
    assert 0 < ours["trained"]["next_token"] <= 10 / 54 and not ours["passes_gate"]


def test_the_timed_decoder_has_the_recipe_that_passed(vlp_bundle, regions, tmp_path, monkeypatch):
    def timed_like(bundle, name):
        (tmp_path / name).mkdir()
        config = VlpConfig(width=64, layers=1, heads=4, inner_width=64, vocabulary=300)
        seeded = seeded_decoder(config, ["fp16", "int8"], tmp_path / name, bundle)
        return {g.precision: is_finer(seeded, g) for g in seeded.manifest.head.graphs[1:]}

    assert timed_like(vlp_bundle, "a") == {}
    first = calibrate(vlp_bundle, regions, ["int8"], 0, tmp_path / "first")
    assert timed_like(first, "b") == {"int8": False}
    scales = _int8_per_token.column_scales
    monkeypatch.setattr(_int8_per_token, "column_scales", lambda matrix: 200 * scales(matrix))
    second = calibrate(vlp_bundle, regions, ["int8"], 0, tmp_path / "second")
    assert timed_like(second, "c") == {"int8": True}
