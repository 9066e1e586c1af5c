"""Every fast CPU path against the same model in plain torch."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

from backbones.tiny import build_tiny_runner
from dermcil.backbones import blocks, devices, onednn, registry
from dermcil.core.errors import UserError
from dermcil.core.features import compute_cosines

x86 = pytest.mark.skipif(not onednn.is_available(), reason="needs an x86 processor with AVX2")


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "list_gpus", list)


@pytest.fixture
def inputs():
    return list(torch.randn(7, 3, 160, 160, generator=torch.Generator().manual_seed(0)))


def assert_close(actual, expected, tolerance=1e-4):
    for one, other in zip(actual.values(), expected.values(), strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance)


@x86
@pytest.mark.parametrize(
    ("name", "settings", "fused"),
    [
        ("test_vit", {}, True),
        ("test_vit", {"act_layer": "quick_gelu", "qkv_bias": False, "pre_norm": True}, True),
        ("test_vit2", {}, True),  # layer scales, a register token and no class token
        ("test_vit", {"qk_norm": True}, False),
        ("test_vit", {"act_layer": "gelu_tanh"}, False),
        ("test_convnext", {}, False),
        ("test_resnet", {}, False),
    ],
)
@pytest.mark.parametrize("use_onednn", [True, False])
def test_x86_kernels_give_the_vectors_of_plain_torch(
    no_gpu, monkeypatch, inputs, name, settings, fused, use_onednn
):
    monkeypatch.setattr(onednn, "is_faster_than_mkl", lambda: use_onednn)
    runner = devices.build_runner(partial(build_tiny_runner, name, **settings), "float32")
    assert any(type(part) is blocks.FusedBlock for part in runner.model.modules()) == fused
    assert_close(runner(inputs), build_tiny_runner(name, **settings)(inputs))


def test_without_onednn_float32_runs_and_int8_is_rejected(no_gpu, monkeypatch, inputs):
    monkeypatch.setattr(onednn, "is_available", lambda: False)
    assert_close(
        devices.build_runner(build_tiny_runner, "float32")(inputs), build_tiny_runner()(inputs), 0
    )
    with pytest.raises(UserError, match="needs an x86 processor"):
        devices.build_runner(build_tiny_runner, "int8")


@x86
@pytest.mark.parametrize("activation", ["gelu", "quick_gelu"])
def test_int8_is_near_float32_and_independent_of_the_batch(inputs, activation):
    tiny = partial(build_tiny_runner, act_layer=activation)
    together, exact = devices.build_runner(tiny, "int8")(inputs), tiny()(inputs)
    for actual, expected in zip(together.values(), exact.values(), strict=True):
        assert compute_cosines(actual, expected).min() > 0.999 and not np.allclose(
            actual, expected, atol=1e-4
        )
    assert_close(
        devices.build_runner(tiny, "int8")(inputs[5:6]), {k: v[5:6] for k, v in together.items()}, 0
    )


@x86
def test_int8_does_not_saturate_without_vnni():
    """The largest weights times the largest inputs, on oneDNN's AVX2 kernels."""
    code = (
        "import torch; from dermcil.backbones.int8 import Int8Linear;"
        "x = torch.tensor([0., 1, -1]).view(1, 3, 1).repeat(1, 1, 64);"
        "product = Int8Linear(torch.ones(32, 64), torch.zeros(32), 'none'); product(x);"
        "print(product(x)[0, :, 0].round().tolist())"
    )
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == "[0.0, 64.0, -64.0]"


@x86
def test_int8_is_rejected_where_it_is_not_built():
    with pytest.raises(UserError, match="plain vision transformers only"):
        devices.build_runner(partial(build_tiny_runner, "test_resnet"), "int8")
    with pytest.raises(UserError, match="float32 only"):
        registry.resolve_backbone("derm", precision="int8")


def test_a_cpu_computes_float16_in_float32(no_gpu, inputs):
    assert_close(
        devices.build_runner(build_tiny_runner, "float16")(inputs), build_tiny_runner()(inputs)
    )
