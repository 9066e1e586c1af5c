"""The GPU path against the CPU path. Each test also runs with the CPU in the role of the GPU."""

import io
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import sha256
from threading import Barrier

import numpy as np
import pytest
import torch
from PIL import Image

from backbones.tiny import build_tiny_runner
from dermcil.backbones import compilation, devices, gpu_inputs, registry, vit
from dermcil.backbones.gpu import GpuRunner, Replica
from dermcil.backbones.views import VIEWS
from dermcil.core.errors import UserError
from dermcil.core.features import compute_cosines
from dermcil.extraction import batching
from dermcil.extraction.extract import embed
from dermcil.imaging import gpu_decoding
from extraction.fake_backbone import write_manifest


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


def draw_image(seed=0, size=(480, 360)):
    """Smooth colour noise, which differs under every rotation and flip."""
    noise = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def encode_image(image, format="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def embed_contents(runner, contents):
    jobs = [(sha256(data).hexdigest(), data) for data in contents]
    results = list(
        batching.run_jobs(runner, registry.resolve_backbone("clip"), jobs, lambda result: result)
    )
    vectors = {
        d: r.features.readouts["final"][row] for r in results for row, d in enumerate(r.digests)
    }
    return vectors, {d: reason for r in results for d, reason in r.errors.items()}


IMAGE = draw_image()
JPEG = encode_image(IMAGE)
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
GPU_FILES = {
    "4:2:0": JPEG,
    "4:2:2": encode_image(IMAGE, subsampling=1),
    "4:4:4": encode_image(IMAGE, subsampling=0),
    "odd size": encode_image(draw_image(1, (203, 301))),
    "upscaled": encode_image(draw_image(2, (120, 90)), subsampling=0),
    "trailing bytes": JPEG + b"video",
    "two frames": encode_image(IMAGE, "MPO", save_all=True, append_images=[draw_image(3)]),
    **{f"orientation {n}": encode_image(IMAGE, orientation=n) for n in range(1, 9)},
}
CPU_FILES = {
    "progressive": encode_image(IMAGE, progressive=True),
    "CMYK": encode_image(IMAGE.convert("CMYK")),
    "greyscale": encode_image(IMAGE.convert("L")),
    "RGB without YCbCr": encode_image(IMAGE, keep_rgb=True),
    "XMP orientation": encode_image(IMAGE, xmp=XMP),
    "orientation of type LONG": encode_image(
        IMAGE, exif=b"Exif\0\0MM" + struct.pack(">HIHHHIII", 42, 8, 1, 0x0112, 4, 1, 6, 0)
    ),
    "PNG": encode_image(IMAGE, "PNG", orientation=6),
}
CORRUPT_FILES = {
    "truncated": JPEG[: len(JPEG) // 2],
    "truncated after a thumbnail": encode_image(IMAGE, comment=b"\xff\xd9")[: len(JPEG) // 2],
    "header only": JPEG[:100],
    "empty": b"",
    "web page": b"<html>",
    "thin": encode_image(draw_image(4, (4000, 33))),
}
ALL_FILES = GPU_FILES | CPU_FILES | CORRUPT_FILES


def test_only_plain_jpeg_files_go_to_the_gpu_decoder():
    accepted = {name for name, data in ALL_FILES.items() if gpu_decoding.count_gpu_pixels(data)}
    assert accepted == set(GPU_FILES)


def test_gpu_decoding_gives_pillows_pixels_and_errors(device):
    replica = Replica(build_tiny_runner, device, half=True)
    expected_errors, errors = {}, {}
    expected = GpuRunner([replica]).prepare_files(ALL_FILES, expected_errors, [*VIEWS])
    actual = GpuRunner([replica], gpu_decoding=True).prepare_files(ALL_FILES, errors, [*VIEWS])
    if device.type == "cuda":
        torch.cuda.synchronize()
    assert errors == expected_errors and set(errors) == set(CORRUPT_FILES)
    for name in GPU_FILES | CPU_FILES:
        for view, pixels, reference in zip(VIEWS, actual[name], expected[name], strict=True):
            assert pixels.device == (device if name in GPU_FILES else torch.device("cpu"))
            difference = (pixels.cpu().float() - reference).abs().mean()
            assert difference <= (1.5 if name in GPU_FILES else 0), (name, view)


def test_a_batch_that_the_gpu_decoder_rejects_is_decoded_on_the_cpu(device, monkeypatch):
    def reject_files(*args, **kwargs):
        raise RuntimeError("Failed to decode JPEG")

    monkeypatch.setattr(gpu_inputs, "decode_jpeg", reject_files)
    runner = GpuRunner([Replica(build_tiny_runner, device, half=True)], gpu_decoding=True)
    inputs = runner.prepare_files({"a": JPEG}, {}, ["center"])
    assert torch.equal(inputs["a"][0], runner.prepare_image(Image.open(io.BytesIO(JPEG))))


@pytest.mark.parametrize("name", ["test_vit", "test_vit2", "test_resnet"])
@pytest.mark.parametrize("half", [False, True])
def test_vectors_and_errors_match_the_cpu_path(device, name, half):
    builder = partial(build_tiny_runner, name)
    runner = GpuRunner([Replica(builder, device, half=half)], gpu_decoding=half)
    runner.batch_size = 8
    expected, expected_errors = embed_contents(builder(), ALL_FILES.values())
    actual, errors = embed_contents(runner, ALL_FILES.values())
    assert errors == expected_errors and actual.keys() == expected.keys()
    for digest, vector in actual.items():
        assert compute_cosines(vector, expected[digest]) > (0.9995 if half else 0.999999)


@pytest.mark.parametrize("outcome", ["correct", "incorrect", "error"])
def test_one_compiled_graph_serves_full_batches_unless_it_fails_the_comparison(
    device, outcome, monkeypatch, caplog
):
    graphs, compiled_sizes, compile_function = [], [], torch.compile

    def compile_graph(graph, _inputs):
        def run_graph(*inputs):
            outputs = graph(*inputs)
            compiled_sizes.append(len(outputs[0]))
            return [output.abs() if outcome == "incorrect" else output for output in outputs]

        graphs.append(graph)
        if outcome == "error":
            raise RuntimeError("Failed to find C compiler")
        return run_graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(compile_function, backend=compile_graph))
    monkeypatch.setattr(GpuRunner, "batch_size", 4)
    contents = [encode_image(draw_image(seed)) for seed in range(10)]
    runner = GpuRunner([Replica(build_tiny_runner, device, half=True)])
    expected = embed_contents(runner, contents)[0]
    assert not graphs  # the run is too short
    monkeypatch.setattr(compilation, "MIN_COMPILED_WORK", 0)
    embed_contents(runner, contents)
    compiled_sizes.clear()
    for digest, vector in embed_contents(runner, contents)[0].items():
        assert compute_cosines(vector, expected[digest]) > 0.999999
    assert len(graphs) == 1
    block_count = len(runner.first_runner.model.blocks)
    assert compiled_sizes == [4] * 2 * block_count * (outcome == "correct")
    assert caplog.text.count("runs eagerly") == (outcome != "correct")


@pytest.mark.gpu
def test_blocks_compiled_by_inductor_match_the_cpu_path(monkeypatch, caplog):
    monkeypatch.setattr(compilation, "MIN_COMPILED_WORK", 0)
    monkeypatch.setattr(GpuRunner, "batch_size", 4)
    runner = GpuRunner([Replica(build_tiny_runner, torch.device("cuda:0"), half=True)])
    expected = embed_contents(build_tiny_runner(), GPU_FILES.values())[0]
    for digest, vector in embed_contents(runner, GPU_FILES.values())[0].items():
        assert compute_cosines(vector, expected[digest]) > 0.9999
    assert "runs eagerly" not in caplog.text


def test_a_device_other_than_cuda_gets_no_cuda_call(monkeypatch):
    runner = GpuRunner([Replica(build_tiny_runner, torch.device("cpu"), half=False)])
    monkeypatch.delattr(torch.cuda, "stream")  # with Apple's MPS, even `stream(None)` raises
    assert runner([runner.prepare_image(IMAGE)])["final"].shape == (1, 64)


def test_the_batch_is_halved_until_it_fits(device):
    def build_limited(capacity):
        def check_size(_module, images):
            sizes.append(len(images[0]))
            if len(images[0]) > capacity:
                raise torch.OutOfMemoryError

        runner = build_tiny_runner()
        runner.model.patch_embed.register_forward_pre_hook(check_size)
        return runner

    contents, sizes = [encode_image(draw_image(seed)) for seed in range(7)], []
    runner = GpuRunner([Replica(partial(build_limited, 3), device, half=False)])
    expected = embed_contents(build_tiny_runner(), contents)[0]
    for _ in range(2):
        for digest, vector in embed_contents(runner, contents)[0].items():
            assert compute_cosines(vector, expected[digest]) > 0.999999
    assert sizes == [7, 3, 3, 1, 3, 3, 1]
    with pytest.raises(UserError, match="CUDA_VISIBLE_DEVICES"):
        embed_contents(GpuRunner([Replica(partial(build_limited, 0), device, half=False)]), [JPEG])


def test_an_image_that_overflows_float16_is_recomputed_in_float32(device):
    def build_unnormalized():
        runner = build_tiny_runner()
        runner.transform = None
        return runner

    inputs = list(torch.randn(4, 3, 160, 160, generator=torch.Generator().manual_seed(0)))
    inputs[2] *= 1e6
    actual = GpuRunner([Replica(build_unnormalized, device, half=True)])(inputs)["final"]
    expected = build_tiny_runner()(inputs)["final"]
    np.testing.assert_allclose(actual[2], expected[2], atol=1e-2 if device.index == 0 else 1e-4)
    assert compute_cosines(actual, expected).min() > 0.9999
    assert not np.allclose(actual[0], expected[0], atol=1e-5)


def test_every_gpu_gets_a_model_and_some_batches(device, monkeypatch):
    both_busy = Barrier(2, timeout=20)

    def build_waiting():
        runner = build_tiny_runner()
        runner.model.norm.register_forward_hook(lambda *_: [both_busy.wait(), None][1])
        return runner

    monkeypatch.setattr(devices, "list_gpus", lambda: [device, device])
    runner, plain = devices.build_runner(build_waiting, "float32"), build_tiny_runner()
    with ThreadPoolExecutor(2) as pool:
        for vectors in pool.map(runner, [[runner.prepare_image(IMAGE)]] * 2):
            assert (
                compute_cosines(vectors["final"], plain([plain.prepare_image(IMAGE)])["final"])
                > 0.999999
            )


def test_auto_is_fast_on_a_gpu_and_its_store_serves_a_cpu(device, tmp_path, monkeypatch):
    monkeypatch.setattr(vit, "load", lambda spec: build_tiny_runner())
    monkeypatch.setattr("dermcil.extraction.extractor.MIN_CHECKED_IMAGES", 4)
    monkeypatch.setattr(devices, "list_gpus", lambda: [device])
    paths = [tmp_path / f"{seed}.jpg" for seed in range(6)]
    for seed, path in enumerate(paths):
        path.write_bytes(encode_image(draw_image(seed)))
    manifest = write_manifest(tmp_path / "m.csv", paths)
    fast = embed(manifest, "clip", tmp_path / "fast.h5")
    assert fast.recipe["precision"] == "float16"
    assert fast.recipe["decoding"] == ("1-gpu" if device.type == "cuda" else "1")

    monkeypatch.setattr(devices, "list_gpus", list)
    with monkeypatch.context() as patch:
        patch.delattr(registry, "load_backbone")
        reused = embed(manifest, "clip", tmp_path / "reused.h5")
    np.testing.assert_array_equal(reused.vectors("layers"), fast.vectors("layers"))

    exact = embed(manifest, "clip", tmp_path / "exact.h5", precision="float32")
    assert (exact.recipe["precision"], exact.recipe["decoding"]) == ("float32", "1")
    assert not np.array_equal(exact.vectors("final"), fast.vectors("final"))
    exact.feature_spec.validate_compatibility(fast.feature_spec, exact.path, fast.path)
