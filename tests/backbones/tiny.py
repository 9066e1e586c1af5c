"""Small random transformers, and their vectors as plain torch computes them."""

import timm
import torch
from timm.data import create_transform

from dermcil.backbones.readout import build_timm_forward
from dermcil.backbones.runtime import TorchRunner


def build_tiny_runner(name="test_vit", **settings):
    """Build a seeded model in which no bias is zero and no scale is one."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0, **settings).requires_grad_(False)
    for weight in model.parameters():
        weight += 0.05 * torch.randn_like(weight)
    size = model.pretrained_cfg["input_size"]
    return TorchRunner(model, build_timm_forward(model, model.forward_head), create_transform(size))
