"""A checkpoint from `dermcil pretrain` or `finetune`, as a frozen backbone."""

from timm.data import create_transform

from dermcil.backbones.hierarchical import load_network
from dermcil.backbones.hub import resolve_weights_path
from dermcil.backbones.runtime import TorchRunner
from dermcil.backbones.specs import BackboneSpec


def load(backbone: BackboneSpec) -> TorchRunner:
    """Load the checkpoint that `backbone.weights` names, with its readouts and transform."""
    model = load_network(resolve_weights_path(backbone.weights))
    return TorchRunner(model, model.compute_readouts, create_transform(**backbone.transform))
