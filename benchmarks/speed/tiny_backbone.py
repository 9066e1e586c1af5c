"""The `dermcil` command with a one-block random transformer substituted for the backbone.

Its vectors have the real dimension, so a run measures the overhead around the model.
"""

from timm.data import create_transform
from timm.models.vision_transformer import VisionTransformer

from dermcil.backbones import vit
from dermcil.backbones.readout import build_timm_forward
from dermcil.backbones.runtime import TorchRunner
from dermcil.backbones.specs import BackboneSpec
from dermcil.cli import main


def load_tiny_backbone(backbone: BackboneSpec) -> TorchRunner:
    """Return the random transformer, for any `backbone`."""
    model = VisionTransformer(16, 16, num_classes=0, embed_dim=384, depth=1, num_heads=6)
    return TorchRunner(model, build_timm_forward(model, model.forward_head), create_transform(16))


if __name__ == "__main__":
    vit.load = load_tiny_backbone
    main()
