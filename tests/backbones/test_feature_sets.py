"""Views, rich readouts, joins and their names, on a tiny transformer with independent oracles."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform

import dermcil
from backbones.tiny import build_tiny_runner
from dermcil.backbones import assembly, devices, feature_sets, onednn, registry, vit
from dermcil.backbones.feature_sets import combine_options, resolve_feature_set
from dermcil.backbones.patch_terms import compute_patch_terms
from dermcil.backbones.training_data import find_overlap_notes, is_dermatology
from dermcil.backbones.views import VIEWS
from dermcil.core.errors import UserError
from dermcil.core.features import FeatureSpec, compute_cosines
from dermcil.extraction import extract
from extraction.fake_backbone import write_manifest

JOIN = "clip@rich@2views+dinov2-small@3views"


def load_tiny(spec):
    """Load a transformer of 8 × 8 patches. The one for `clip` is wider, and has QuickGELU."""
    clip = {"act_layer": "quick_gelu", "embed_dim": 96} if spec.name == "clip" else {}
    runner = build_tiny_runner(img_size=32, patch_size=4, depth=4, init_values=0.5, **clip)
    runner.transform = create_transform(**spec.transform | {"input_size": 32})
    return runner


@pytest.fixture(autouse=True)
def loads(monkeypatch):
    """The names of the backbones that were loaded, all as tiny transformers."""
    names = []
    monkeypatch.setattr(vit, "load", lambda spec: names.append(spec.name) or load_tiny(spec))
    monkeypatch.setattr(devices, "list_gpus", list)
    return names


@pytest.fixture
def paths(tmp_path, images):
    files = [tmp_path / f"{index}.png" for index in range(len(images))]
    for image, path in zip(images, files, strict=True):
        image.save(path)
    return files


@pytest.fixture
def embed(tmp_path, paths):
    def embed_manifest(backbone, files=paths, **options):
        manifest = write_manifest(tmp_path / "m.csv", files)
        cache = dermcil.embed(manifest, backbone, tmp_path / "o.h5", precision="float32", **options)
        return cache, cache.vectors("final"), cache.vectors("layers")

    return embed_manifest


def normalize(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def test_the_views_are_the_documented_crops_and_rotations(images):
    image, turn = images[0], Image.Transpose  # 301 × 224
    expected = {
        "center": image,
        "close": image.crop((72, 33, 229, 190)).transpose(turn.TRANSPOSE),
        "whole": image.resize((224, 224)).transpose(turn.ROTATE_180),
        "closer": image.crop((94, 56, 206, 168)).transpose(turn.ROTATE_90),
        "turned": image.crop((38, 0, 262, 224)).transpose(turn.ROTATE_270),
    }
    assert list(VIEWS)[:5] == list(expected)
    for name, reference in expected.items():
        np.testing.assert_array_equal(VIEWS[name].transform_image(image), reference)
    assert len({(v.transpose, v.flip_rows, v.flip_columns) for v in VIEWS.values()}) == 8
    assert all(v.transform_image(Image.new("RGB", (1, 1))).size == (1, 1) for v in VIEWS.values())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_rich_readouts_match_hooks_on_the_plain_model(images, embed_images, precision):
    if precision == "bfloat16" and not onednn.has_bfloat16():
        pytest.skip("needs an x86 processor with AVX512-BF16")
    spec = replace(registry.resolve_backbone("clip", precision=precision), rich=True)
    plain, outputs = load_tiny(spec), []
    for block in plain.model.blocks:
        for module in (block.mlp.act, block):
            module.register_forward_hook(lambda _m, _i, output: outputs.append(output.numpy()))
    expected = embed_images(plain)
    units, tokens = (np.stack(outputs[start::2], 1)[:, :, 1:] for start in (0, 1))
    tokens = (tokens - tokens.mean(3, keepdims=True)) / np.sqrt(tokens.var(3, keepdims=True) + 1e-5)
    resize, crop = plain.transform.transforms[:2]
    pixels = np.stack([crop(resize(image)) for image in images]) / 255
    grey = pixels.reshape(2, 8, 4, 8, 4, 3).mean((2, 4, 5)).reshape(2, 64)
    window = np.exp(-((np.arange(8) - 3.5) ** 2) / (2 * 2.5**2))
    darkness = (np.quantile(grey, 0.8, axis=1, keepdims=True) - grey).clip(0)
    weights = darkness * np.outer(window, window).ravel() + 1e-4
    expected |= {
        "lesion": np.einsum("np,nlpd->nld", weights / weights.sum(1, keepdims=True), tokens),
        "hidden": np.sqrt(units.clip(0).mean(2)),
    }
    actual = embed_images(registry.load_backbone(spec))
    for name, array in actual.items():
        if precision == "float32":
            np.testing.assert_allclose(array, expected[name], atol=5e-4, err_msg=name)
        else:
            assert 0.999 < compute_cosines(array, expected[name]).min() < 1 - 1e-8, name


def test_a_cache_has_the_mean_over_views_and_each_is_embedded_once(embed, images, monkeypatch):
    runner = load_tiny(registry.resolve_backbone("clip"))
    views = [[v.transform_image(image) for image in images] for v in list(VIEWS.values())[:3]]
    expected = [runner(list(map(runner.prepare_image, view)))["layers"] for view in views]
    np.testing.assert_allclose(embed("clip")[2], expected[0], atol=1e-4)
    prepared, prepare = [], type(runner).prepare_image
    monkeypatch.setattr(type(runner), "prepare_image", lambda *a: prepared.append(a) or prepare(*a))
    cache, _, layers = embed("clip", views=3)
    np.testing.assert_allclose(layers, np.mean(expected, 0), atol=1e-4)
    assert cache.backbone == "clip@3views" and len(prepared) == 2 * 2
    np.testing.assert_allclose(embed("clip@2views")[2], np.mean(expected[:2], 0), atol=1e-4)
    assert len(prepared) == 2 * 2


def test_a_join_stacks_what_the_store_holds(embed, loads):
    _, rich_final, rich_layers = embed("clip@rich@2views")
    _, final, layers = embed("dinov2-small@3views")
    embed("clip@2views")  # rich shards hold the plain readouts
    _, joined_final, joined = embed(JOIN)
    assert loads == ["clip", "dinov2-small"]
    np.testing.assert_allclose(joined_final, np.hstack([normalize(rich_final), normalize(final)]))
    np.testing.assert_array_equal(joined[:, :-4], rich_layers)
    np.testing.assert_allclose(joined[:, -4:, :128], normalize(layers).reshape(2, 4, 128))
    assert not joined[:, -4:, 128:].any()


@pytest.mark.parametrize("chunk_size", [1, 10])
def test_streaming_gives_the_cache_from_a_partly_filled_store(
    embed, paths, tmp_path, monkeypatch, loads, chunk_size
):
    embed("clip@rich+dinov2-small@3views", paths[:1])
    monkeypatch.setattr(extract, "_CHUNK_SIZE", chunk_size)
    (bad := tmp_path / "bad.png").write_text("no image")
    feature_set, actual = resolve_feature_set(JOIN, precision="float32"), {}
    with pytest.raises(extract.UnusableImagesError, match="1 of 4 images"):
        for batch in extract.embed_files([*paths, bad, paths[0]], feature_set, keep=False):
            actual |= zip(batch.positions, batch.features.get_array(), strict=True)
    assert loads == ["clip", "dinov2-small"] * 2
    expected = embed(JOIN)[2][[0, 1, 0]]
    np.testing.assert_allclose([actual[index] for index in (0, 1, 3)], expected, atol=1e-5)


@pytest.mark.skipif(not onednn.has_bfloat16(), reason="needs an x86 processor with AVX512-BF16")
def test_auto_is_bfloat16_only_with_its_instructions(paths, tmp_path, monkeypatch, loads):
    def get_precision(backbone, precision):
        manifest = write_manifest(tmp_path / "m.csv", paths)
        cache = dermcil.embed(manifest, backbone, tmp_path / "o.h5", precision=precision)
        return cache.recipe["precision"]

    assert get_precision("clip", "auto") == "bfloat16"
    assert get_precision("dinov2-base", "auto") == "float32"  # too few images for the check
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert get_precision("clip", "auto") == "bfloat16" and loads.count("clip") == 1
    assert get_precision("clip", "float32") == get_precision("clip-b32", "auto") == "float32"
    with pytest.raises(UserError, match="AVX512-BF16"):
        get_precision("dinov2-small", "bfloat16")


def test_wide_rows_are_split_and_lose_no_value():
    rng = np.random.default_rng(0)
    shapes = {"final": (5,), "layers": (8, 700), "lesion": (4, 700), "hidden": (4, 4100)}
    arrays = {name: rng.normal(size=(1, *shape)) for name, shape in shapes.items()}
    layers = assembly.assemble_features({"a": arrays}, "a").get_array()
    parts = arrays["layers"][:, ::2], arrays["layers"][:, 1::2], arrays["lesion"]
    rows = np.concatenate(list(map(normalize, parts)), 2), normalize(arrays["hidden"][:, 1:3])
    np.testing.assert_allclose(layers[layers != 0], np.concatenate(rows, None), atol=1e-6)
    assert layers.shape == (1, 4 * 2 + 2 * 3, 1367)


@pytest.mark.parametrize("name", ["clip", "clip@8views", JOIN])
def test_patch_terms_sum_to_the_input(embed, images, name):
    vector, terms = compute_patch_terms(resolve_feature_set(name, precision="float32"), images[0])
    np.testing.assert_allclose(vector, embed(name)[2][0], atol=1e-4)
    total = np.zeros(vector.size)
    for start, tokens, weights, _ in terms:
        total[start : start + tokens.shape[2]] += np.einsum("rc,rcd->d", weights, tokens)
    np.testing.assert_allclose(total[total != 0], vector.ravel()[total != 0], atol=1e-4)
    assert np.count_nonzero(total) >= 4 * 96


def test_every_view_locates_a_dark_spot_in_the_upright_image():
    image = Image.new("RGB", (300, 200), "white")
    image.paste("black", (165, 60, 195, 90))
    _, terms = compute_patch_terms(resolve_feature_set("clip@rich@8views"), image)
    lesion_terms = [term for term in terms if term.weights.max() > 20 * np.median(term.weights) > 0]
    assert len(lesion_terms) == 8 * 4
    for _, _, weights, (left, top, right, bottom) in lesion_terms:
        row, column = (np.average(np.arange(8) + 0.5, weights=weights.sum(a)) / 8 for a in (1, 0))
        centre = 300 * (left + column * (right - left)), 200 * (top + row * (bottom - top))
        np.testing.assert_allclose(centre, (180, 75), atol=6)


def test_a_preset_is_recorded_as_its_expansion():
    for preset, expansion in feature_sets.PRESETS.items():
        assert resolve_feature_set(preset).name == combine_options(None, preset) == expansion
    assert combine_options(None) == feature_sets.PRESETS["balanced"]
    assert combine_options("clip@5views@rich + derm", views=2) == "clip@rich@2views+derm@2views"
    assert resolve_feature_set("clip@1view").recipe == registry.resolve_backbone("clip").recipe


def test_the_recipe_of_a_join_compares_each_backbone():
    auto, reduced, int8 = (
        FeatureSpec(JOIN, resolve_feature_set(JOIN, precision=precision).recipe)
        for precision in ("auto", "bfloat16", "int8")
    )
    auto.validate_compatibility(reduced, "a", "b")
    with pytest.raises(UserError, match=r"clip.precision is 'auto'.* one --precision"):
        auto.validate_compatibility(int8, "a", "b")


@pytest.mark.parametrize(
    ("backbone", "options", "message"),
    [
        ("clip+", {}, "each backbone once"),
        ("clip+clip@rich", {}, "each backbone once"),
        ("clip@9views", {}, "from 1 to 8"),
        ("clip", {"views": 0}, "from 1 to 8"),
        ("clip@rihc", {}, "dinov2-small"),
        ("fast@rich", {}, "takes no suffix"),
        ("clip", {"preset": "fast"}, "exclude each other"),
        (None, {"preset": "quick"}, "balanced"),
        (JOIN, {"weights": "w.pth"}, "single backbone"),
    ],
)
def test_an_invalid_feature_set_is_rejected(embed, backbone, options, message):
    with pytest.raises(UserError, match=message):
        embed(backbone, **options)


def test_a_convolutional_network_has_no_rich_readouts(embed, tmp_path):
    import timm

    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "w.pth")
    with pytest.raises(UserError, match="Leave @rich out for timm:test_resnet"):
        embed("timm:test_resnet@rich", weights=tmp_path / "w.pth")


def test_known_training_data_is_named():
    (note,) = find_overlap_notes("clip+medsiglip@2views", "PAD-UFES-20")
    assert note.startswith("medsiglip was trained on PAD-UFES-20")
    assert find_overlap_notes("hf-hub:google/medsiglip-448@main", "pad")
    assert not find_overlap_notes("medsiglip", "padua") + find_overlap_notes("a++", "pad")
    assert is_dermatology("clip+monet") and not is_dermatology("balanced")
