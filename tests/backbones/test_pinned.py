"""The loader of the pinned models against timm and open_clip, on small random weights."""

import subprocess
import sys

import numpy as np
import open_clip
import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.models.vision_transformer import checkpoint_filter_fn

from dermcil.backbones import blocks, devices, pinned, registry, vit
from dermcil.backbones.feature_sets import resolve_feature_set
from dermcil.backbones.patch_terms import compute_patch_terms
from dermcil.backbones.readout import build_timm_forward
from dermcil.core.features import compute_cosines
from dermcil.extraction.extract import embed_files


def save_random_weights(model, path):
    torch.manual_seed(0)
    for weight in model.eval().requires_grad_(False).parameters():
        weight += 0.05 * torch.randn_like(weight)
    save_file(model.state_dict(), path)
    return path


def assert_outputs_match(path, compute_expected):
    images, model = torch.randn(2, 3, 56, 56), pinned.PinnedTransformer(path, 56)
    for _ in range(2):
        with torch.no_grad():
            for name, expected in compute_expected(images).items():
                np.testing.assert_allclose(model(images)[name], expected, atol=5e-5)
        if not isinstance(model.blocks[0], blocks.FusedBlock):
            blocks.fuse_blocks(model.requires_grad_(False), blocks.Linear)


def test_dinov2_matches_timm_with_resized_positions(tmp_path):
    sizes = {"embed_dim": 128, "num_heads": 2, "depth": 4}
    large, model = (
        timm.create_model("vit_small_patch14_dinov2", img_size=n, **sizes) for n in (126, 56)
    )
    path = save_random_weights(large, tmp_path / "w.safetensors")
    model.load_state_dict(checkpoint_filter_fn(large.state_dict(), model))
    assert_outputs_match(path, build_timm_forward(model.eval(), model.forward_head))


def test_clip_matches_open_clip(tmp_path):
    vision = {"image_size": 56, "layers": 2, "width": 128, "patch_size": 14}
    text = {"layers": 1, "width": 8, "heads": 1, "vocab_size": 8}
    model = open_clip.CLIP(16, vision, text, quick_gelu=True)
    path = save_random_weights(model, tmp_path / "w.safetensors")
    assert_outputs_match(path, lambda images: {"final": model.encode_image(images)})


@pytest.mark.parametrize("size", [(600, 450), (301, 224), (224, 227), (90, 251), (224, 224)])
def test_the_transform_gives_the_pixels_of_timm(images, size):
    settings, image = registry.resolve_backbone("clip").transform, images[0].resize(size)
    expected = timm.data.create_transform(**settings)(image)
    assert torch.equal(pinned.CenterCropTransform(settings)(image), expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_rich_views_in_float16_match_the_cpu_path(tmp_path, monkeypatch, images, device):
    sizes = {"img_size": 28, "embed_dim": 64, "num_heads": 1, "depth": 2}
    model = timm.create_model("vit_small_patch14_dinov2", **sizes)
    path = save_random_weights(model, tmp_path / "w.safetensors")
    monkeypatch.setattr(vit, "resolve_weights_path", lambda _: path)
    images[0].save(tmp_path / "a.jpg", quality=100, subsampling=0)
    vectors = []
    for precision, gpus in [("float32", []), ("float16", [torch.device(device)])]:
        monkeypatch.setattr(devices, "list_gpus", gpus.copy)
        feature_set = resolve_feature_set("dinov2-small@rich@3views", precision=precision)
        (batch,) = embed_files([tmp_path / "a.jpg"], feature_set, keep=False)
        vectors += [batch.features.get_array()[0], compute_patch_terms(feature_set, images[0])[0]]
    assert compute_cosines(np.stack(vectors), vectors[0]).min() > 0.999


def test_a_pinned_model_loads_without_timm_or_sympy(tmp_path):
    model = timm.create_model("vit_small_patch14_dinov2", img_size=28, embed_dim=192, depth=1)
    path = save_random_weights(model, tmp_path / "w.safetensors")
    code = (
        "import sys, pathlib; from dermcil.backbones import devices, registry, vit;"
        "devices.list_gpus = list; vit.resolve_weights_path = lambda _: pathlib.Path(sys.argv[1]);"
        "registry.load_backbone(registry.resolve_backbone('dinov2-small'));"
        "assert not {'timm', 'torchvision', 'sympy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
