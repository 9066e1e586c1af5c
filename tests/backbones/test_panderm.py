import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from dermcil.backbones import panderm, registry
from dermcil.core.errors import UserError

TINY = {"embed_dim": 16, "depth": 4, "num_heads": 2}
SIZES = [("large", "panderm"), ("base", "panderm-base")]


def generate_images(height, width):
    """The two images that the reference outputs were made from."""
    n, y, x, c = np.ogrid[:2, :height, :width, :3]
    return ((3 * x + 5 * y + (x * y) // (7 + 4 * n) + 71 * c + 37 * n) % 256).astype(np.uint8)


@pytest.mark.parametrize(("size", "name"), SIZES)
def test_network_and_transform_match_the_authors(real_data, embed_images, size, name):
    directory = real_data / "fixtures/panderm"
    expected = json.loads((directory / "expected.json").read_text())[size]
    backbone = registry.resolve_backbone(name, directory / expected["file"])
    runner = panderm.load(backbone, **{key: expected[key] for key in TINY})
    tensors = (torch.tensor(generate_images(224, 224)).permute(0, 3, 1, 2).float() - 128) / 64
    np.testing.assert_allclose(runner(list(tensors))["final"], expected["from_tensor"], 0, 1e-4)
    images = [Image.fromarray(image) for image in generate_images(450, 600)]
    np.testing.assert_allclose(
        embed_images(runner, images)["final"], expected["from_image"], 0, 1e-4
    )


@pytest.mark.parametrize(("size", "name"), SIZES)
def test_a_full_size_checkpoint_loads(real_data, tmp_path, images, embed_images, size, name):
    shapes = real_data / f"fixtures/panderm/{size}_full_encoder_shapes.json"
    # Views of one random buffer have the real shapes and make a small file.
    noise = 0.02 * torch.randn(4096 * 1024, generator=torch.Generator().manual_seed(0))
    state = {k: noise[: np.prod(s)].view(s) for k, s in json.loads(shapes.read_text()).items()}
    torch.save(state, tmp_path / "w.pth")
    runner = registry.load_backbone(registry.resolve_backbone(name, tmp_path / "w.pth"))
    embeddings, layers = embed_images(runner, images[:1]).values()
    width = {"large": 1024, "base": 768}[size]
    assert (embeddings.shape, layers.shape) == ((1, width), (1, 8, width))
    assert np.isfinite(embeddings).all()


@pytest.fixture
def model():
    torch.manual_seed(0)
    tiny = timm.create_model("vit_large_patch16_224", num_classes=0, init_values=0.5, **TINY)
    for block in tiny.blocks:
        torch.nn.init.normal_(block.attn.qkv.bias)
    return tiny.eval().requires_grad_(False)


@pytest.fixture
def state(model):
    """The model in PanDerm's layout. The keys' bias is left out: it cancels in the softmax."""
    converted = {"decoder.head.bias": torch.zeros(2)}
    for key, tensor in model.state_dict().items():
        key = "encoder." + key.replace("ls1.gamma", "gamma_1").replace("ls2.gamma", "gamma_2")
        if key.endswith("qkv.bias"):
            converted[key[:-8] + "q_bias"], _, converted[key[:-8] + "v_bias"] = tensor.chunk(3)
        else:
            converted[key] = tensor
    return converted


def load_checkpoint(content, directory):
    torch.save(content, directory / "w.pth")
    return panderm.load(registry.resolve_backbone("panderm", directory / "w.pth"), **TINY)


def test_the_release_wrapped_in_model_loads(model, state, tmp_path):
    images = torch.randn(2, 3, 224, 224)
    runner = load_checkpoint({"model": state, "epoch": 499}, tmp_path)
    np.testing.assert_allclose(runner(list(images))["final"], model(images), atol=1e-5)


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        ("encoder.blocks.3.gamma_2", None, "Missing key"),
        ("encoder.blocks.0.attn.v_bias", None, "v_bias"),
        ("encoder.extra", torch.zeros(1), "Unexpected key"),
        ("encoder.norm.bias", torch.zeros(17), "size mismatch"),
        ("fc_norm.weight", torch.zeros(16), "fine-tuned"),
        ("blocks.0.attn.relative_position_bias_table", torch.zeros(1), "fine-tuned"),
    ],
)
def test_another_checkpoint_is_rejected(state, tmp_path, key, tensor, message):
    with pytest.raises(UserError, match=message):
        load_checkpoint(
            {k: v for k, v in (state | {key: tensor}).items() if v is not None}, tmp_path
        )


def test_a_checkpoint_with_python_objects_is_rejected(state, tmp_path):
    with pytest.raises(UserError, match="plain tensors"):
        load_checkpoint({"model": state, "directory": Path("runs")}, tmp_path)


@pytest.mark.parametrize("name", ["w.pth", "w.safetensors"])
@pytest.mark.parametrize("content", [b"", b"<html>Quota exceeded</html>", b"PK\x03\x04cut"])
def test_a_corrupt_download_is_rejected(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match="download it again"):
        panderm.load(registry.resolve_backbone("panderm", tmp_path / name), **TINY)
