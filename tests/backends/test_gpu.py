"""The real paths on a real GPU: `.ci/test -m gpu`. A backend that is not usable skips."""

import pytest

from iconcap_edge import SetupError
from iconcap_edge.backends import open_backend

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["tensorrt", "cuda", "webgpu"])
def backend(request):
    try:
        open_backend(request.param).close()
    except SetupError as error:
        pytest.skip(error.message)
    return request.param


def test_the_decoders_known_answers(backend, check_decoder):
    check_decoder(backend)


def test_the_detectors_known_regions(backend, check_detector):
    check_detector(backend)


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_default_model_agrees_with_the_cpu(backend, check_default_model, precision):
    check_default_model(backend, precision, images=8)


def test_scores(backend, check_scorer):
    check_scorer(backend)


def test_fp16_passes_its_check(backend, cli, paper_bundle_fp16):
    done = cli("verify", "--model", paper_bundle_fp16.folder, "--backend", backend)
    assert done.returncode == 0, done.stdout + done.stderr
