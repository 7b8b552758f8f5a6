"""`python -m iconcap_export._shipped_scorers DIR` writes the built-in scorers, less weights."""

import sys
from pathlib import Path

import open_clip
from safetensors.numpy import load_file, save

from iconcap_edge._bundle import new_folder, seal
from iconcap_edge._manifest import Credit
from iconcap_edge._scorer_models import DEFAULT_SCORER
from iconcap_edge._text_encoder import text_stage
from iconcap_export._command import OPENAI_CLIP, SIGLIP, SIGLIP_REVISION
from iconcap_export._open_clip import open_clip_source
from iconcap_export._scorer_bundle import write_scorer
from iconcap_export._two_towers import transformers_source

_CLIP_REPOSITORY = "timm/vit_base_patch32_clip_224.openai"
_CLIP_REVISION = "a6f597a30f7b82c51704746581f9a4e41421e878"


def write_clip(folder: Path) -> None:
    """From random weights, of which nothing stays: so it has no checksums and no known outputs."""
    model, _, transform = open_clip.create_model_and_transforms(OPENAI_CLIP)
    source = open_clip_source(
        _CLIP_REPOSITORY, model.eval(), transform, open_clip.get_tokenizer(OPENAI_CLIP)
    )
    source.vision.update(
        checkpoint_revision=_CLIP_REVISION, checkpoint_file="open_clip_model.safetensors"
    )
    bundle = write_scorer(source, DEFAULT_SCORER, folder)
    images, texts = (folder / stage.known for stage in bundle.manifest.graph_stages())
    images.write_bytes(save({"pixels": load_file(images)["pixels"]}))
    texts.write_bytes(save({}))
    bundle.manifest.credits = [Credit(what="OpenAI's CLIP", source=_CLIP_REPOSITORY, licence="MIT")]
    seal(folder, bundle.manifest, unpinned=bundle.manifest.recipes())


def write_siglip(folder: Path) -> None:
    bundle = write_scorer(transformers_source(SIGLIP, SIGLIP_REVISION), "siglip2", folder)
    text = text_stage(bundle)
    text.fetched = text.tokenizer
    bundle.manifest.credits[0].licence = "Apache-2.0"
    seal(folder, bundle.manifest)
    (folder / text.tokenizer).unlink()


if __name__ == "__main__":
    for name, write in ((DEFAULT_SCORER, write_clip), ("siglip2", write_siglip)):
        with new_folder(Path(sys.argv[1]) / name) as draft:
            write(draft)
            for weights in draft.glob("*.weights"):
                weights.unlink()
