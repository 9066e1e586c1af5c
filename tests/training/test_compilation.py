import pytest
import torch

from dermcil.backbones.hierarchical import HierarchicalTransformer
from dermcil.core.transformer_config import SIZES, TransformerConfig
from dermcil.training.compilation import CompiledBlockRunner, compile_deepest_stage

CONFIG = TransformerConfig(image_size=32, patch_size=8, width=32, depths=(1, 4))


def compute_gradients(network, device="cpu"):
    torch.manual_seed(0)
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        loss = network(torch.randn(8, 3, 32, 32, device=device)).float().square().mean()
    return torch.autograd.grad(loss, list(network.parameters()))


@pytest.mark.parametrize("has_compiler", [True, False])
def test_one_graph_serves_all_drop_rates_and_a_failure_falls_back(
    monkeypatch, caplog, has_compiler
):
    graphs, compile_function = [], torch.compile

    def record_graph(graph, _inputs):
        graphs.append(graph)
        if not has_compiler:
            raise RuntimeError("Failed to find C compiler")
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(
        torch, "compile", lambda f, **options: compile_function(f, backend=record_graph, **options)
    )
    network = HierarchicalTransformer(CONFIG, 3, drop_path_rate=0.5)
    expected, names = compute_gradients(network), list(network.state_dict())
    network.stages[1].training_runner = CompiledBlockRunner()
    torch.testing.assert_close(compute_gradients(network), expected)
    network.eval()(torch.randn(3, 3, 32, 32))
    assert len(graphs) == 1
    assert list(network.state_dict()) == names
    assert caplog.text.count("training runs eagerly") == (not has_compiler)


@pytest.mark.parametrize(
    ("size", "image_count", "device", "expected"),
    [
        ("paper", 1_000_000, "cuda", [1]),
        ("paper", 20_000, "cuda", []),
        ("paper", 1_000_000, "cpu", []),
        ("tiny", 1_000_000, "cuda", []),
    ],
)
def test_only_long_cuda_runs_are_compiled(monkeypatch, size, image_count, device, expected):
    linspace = torch.linspace  # the drop rates are read, so they cannot be meta tensors
    monkeypatch.setattr(torch, "linspace", lambda *arguments: linspace(*arguments, device="cpu"))
    with torch.device("meta"):
        network = HierarchicalTransformer(SIZES[size].config)
    compile_deepest_stage(network, image_count, torch.device(device))
    assert [i for i, stage in enumerate(network.stages) if stage.training_runner] == expected
