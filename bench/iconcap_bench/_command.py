"""`iconcap-edge bench`."""

import json
from contextlib import nullcontext
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from iconcap_bench._entrants import OPENVINO, PEERS, entrants
from iconcap_bench._labels import Example, read_labels
from iconcap_bench._table import as_markdown
from iconcap_edge.backends import NAMES
from iconcap_edge.base import SetupError
from iconcap_edge.cli import Model, Threads, needs_extra
from iconcap_edge.images import image_files
from iconcap_edge.outputs import new_text_file
from iconcap_edge.regions import is_region_file
from iconcap_edge.stages import MAX_BATCH_SIZE
from iconcap_edge.store import DEFAULT_MODEL, DEFAULT_SCORER, open_model

app = typer.Typer()
_FORMAT = 2
_DECODER_ROUNDS = 12


class _Suite(str, Enum):
    captioner = "captioner"
    decoder = "decoder"
    detector = "detector"
    host = "host"
    quality = "quality"
    regions = "regions"
    scorer = "scorer"
    server = "server"
    throughput = "throughput"
    views = "views"


_PRECISIONS = {
    _Suite.captioner: ["auto"],
    _Suite.decoder: ["fp32", "auto"],
    _Suite.detector: ["fp32", "auto"],
    _Suite.quality: ["auto"],
    _Suite.regions: ["fp32"],
    _Suite.scorer: ["fp32"],
    _Suite.server: ["auto"],
    _Suite.views: ["auto"],
}


@app.command()
def bench(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="Images and folders, or one .jsonl file of labelled images. For the decoder, "
            "regions on which to compare the precisions of --model.",
        ),
    ] = None,
    suite: Annotated[_Suite, typer.Option(help="What to measure.")] = _Suite.captioner,
    model: Model = DEFAULT_MODEL,
    precision: Annotated[
        list[str] | None,
        typer.Option(
            metavar="auto|fp32|fp16|int8", help="A precision to measure. May be repeated."
        ),
    ] = None,
    backend: Annotated[
        list[str] | None,
        typer.Option(
            metavar="|".join(("auto", *NAMES)),
            help="A backend to measure, or auto for each that works here. May be repeated. "
            "Default: cpu, but for --suite throughput and host the first that works.",
        ),
    ] = None,
    quick: Annotated[
        bool,
        typer.Option(
            "--quick",
            help="Tell in about a minute what this machine can do. It needs no extra and no INPUT.",
        ),
    ] = False,
    batch: Annotated[
        list[int] | None,
        typer.Option(
            min=1,
            max=MAX_BATCH_SIZE,
            metavar="N",
            help="A batch size to measure. May be repeated. It implies --suite throughput.",
        ),
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            min=0.01,
            max=3600,
            metavar="NUMBER",
            help="For --suite throughput and host: how long each measurement lasts. Default: 10.",
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="For --suite throughput: also write a plot, as SVG, PNG or PDF."
        ),
    ] = None,
    peer: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"Another runtime to measure on the CPU: all, or one of {', '.join(PEERS)}.",
        ),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            metavar="FILE",
            help="For --suite decoder: the checkpoint that --model was exported from. Every "
            "contender's quality is then judged with it, on the regions given.",
        ),
    ] = None,
    features: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            metavar="DIR",
            help="Stored features, for --suite regions.",
        ),
    ] = None,
    captions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For --suite scorer: texts to pair with the images."),
    ] = None,
    boxes: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            metavar="FILE",
            help="VLP's merged file of boxes, for --features.",
        ),
    ] = None,
    gallery: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            metavar="DIR",
            help="For --suite views: real frames to use instead of simulated ones. The folder "
            "holds works.csv and frames.jsonl.",
        ),
    ] = None,
    works: Annotated[
        int,
        typer.Option(
            min=1,
            metavar="N",
            help="For --gallery: how many works to teach. The inputs make up the number, and "
            "then altered copies of them.",
        ),
    ] = 500,
    requests: Annotated[
        int,
        typer.Option(
            min=0, metavar="N", help="For --suite server: requests in its endurance test."
        ),
    ] = 5000,
    threads: Threads = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use only the first N images.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also write JSON, to a new file."),
    ] = None,
) -> None:
    """Measure speed and quality beside eager PyTorch, or this machine's throughput."""
    if suite is _Suite.captioner and (quick or batch):
        suite = _Suite.throughput
    if (suite is _Suite.regions) != bool(features):
        raise SetupError("bad_setting", "--suite regions and --features go together")
    if (suite is _Suite.scorer) != bool(captions):
        raise SetupError("bad_setting", "--suite scorer and --captions go together")
    if checkpoint and not (suite is _Suite.decoder and inputs):
        raise SetupError("bad_setting", "--checkpoint needs --suite decoder and region files")
    if gallery and suite is not _Suite.views:
        raise SetupError("bad_setting", "--gallery is for --suite views")
    if peer and suite not in (_Suite.captioner, _Suite.decoder, _Suite.detector, _Suite.scorer):
        raise SetupError("bad_setting", f"--suite {suite.value} has no peers")
    if (quick or plot) and suite is not _Suite.throughput:
        raise SetupError("bad_setting", "--quick and --plot are for --suite throughput")
    if suite in (_Suite.throughput, _Suite.host):
        from iconcap_bench._rates import Request, measure_rates

        request = Request(
            files=[example.file for example in _examples(inputs)[:limit]] if inputs else [],
            model=model,
            backends=backend or [],
            precisions=precision or ["auto"],
            batch_sizes=sorted(set(batch or ())),
            threads=threads,
            seconds=seconds,
            is_quick=quick,
        )
        measure_rates({"format": _FORMAT, "suite": suite.value}, request, output, plot)
        return
    if batch or seconds:
        raise SetupError("bad_setting", "--batch and --seconds are for --suite throughput and host")

    with needs_extra("bench", "torch", "transformers", "onnx"):
        from iconcap_bench import (
            _captioning,
            _decoder_gate,
            _decoding,
            _detecting,
            _limit,
            _machine,
            _quality,
            _real_frames,
            _scoring,
            _serving,
            _stored_regions,
            _viewing,
        )
        from iconcap_train._feature_files import FeatureFiles

    field = entrants(precision or _PRECISIONS[suite], backend or ["cpu"], peer or ())
    optional = ("openvino", "nncf") if any(each.runtime == OPENVINO for each in field) else ()
    threads = threads or _machine.usable_cores()
    report: dict[str, Any] = {"format": _FORMAT, "suite": suite.value, "threads": threads}
    with (
        needs_extra("peers", *optional),
        new_text_file(output) if output else nullcontext() as file,
    ):
        if checkpoint and inputs:
            bundle, files = open_model(model), image_files(inputs, is_region_file)
            judged = _decoder_gate.judge(field, threads, bundle, checkpoint, files)
            report |= _decoding.run(field, threads, limit or _DECODER_ROUNDS, like=bundle)
            for row, verdict in zip(report["results"], judged, strict=True):
                row |= verdict
        elif suite is _Suite.decoder:
            if inputs:
                files = image_files(inputs, is_region_file)
                report["agreement"] = _decoder_gate.next_token_agreement(open_model(model), files)
            report |= _decoding.run(field, threads, limit or _DECODER_ROUNDS)
        elif suite is _Suite.captioner:
            report |= _captioning.run(_examples(inputs)[:limit], model, field, threads)
        elif suite is _Suite.quality:
            report |= _quality.run(_examples(inputs)[:limit], model, field, threads)
        elif gallery:
            others = [example.file for example in _examples(inputs)[:limit]] if inputs else []
            report |= _real_frames.run(gallery, others, works, model, field, threads)
        elif suite is _Suite.views:
            report |= _viewing.run(_examples(inputs)[:limit], model, field, threads)
        else:
            files = [example.file for example in _examples(inputs)[:limit]]
            if suite is _Suite.server:
                report |= _serving.run(files, model, field, threads, requests)
            elif features:
                stored = FeatureFiles(features, boxes)
                report |= _stored_regions.run(files, open_model(model), stored, field, threads)
            elif captions:
                report |= _scoring.run(files, captions, model != DEFAULT_SCORER, field, threads)
            else:
                with needs_extra("bench", "detectron2"):
                    report |= _detecting.run(files, field, threads)
        report |= {"hardware": _machine.hardware(), "versions": _machine.versions()}
        if peer:
            report["best_rates"] = _limit.best_rates(threads)
        print(as_markdown(report))
        if file:
            print(json.dumps(report, indent=2), file=file)


def _examples(inputs: list[str] | None) -> list[Example]:
    if not inputs:
        raise SetupError("bad_setting", "give images, folders or a .jsonl file of labels")
    if not any(name.lower().endswith(".jsonl") for name in inputs):
        return [Example(file) for file in image_files(inputs)]
    if len(inputs) > 1:
        raise SetupError("bad_setting", "give one file of labels, or images, but not both")
    return read_labels(Path(inputs[0]))
