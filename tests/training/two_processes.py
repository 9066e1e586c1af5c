"""Under torchrun: the processes' mean gradient is that of one process with the whole batch."""

import torch
from torch.nn.parallel import DistributedDataParallel

from dermcil.core.transformer_config import resolve_config
from dermcil.training.distributed import join_process_group
from dermcil.training.pretraining import PretrainingObjective, sample_masks

with join_process_group() as context:
    torch.manual_seed(0)
    images, masks = torch.randn(16, 3, 32, 32), sample_masks(16, 4, torch.device("cpu"))
    images, masks, config = (
        images.to(context.device),
        masks.to(context.device),
        resolve_config("tiny", "full", 32),
    )
    single, replica = (
        PretrainingObjective(config).to(context.device),
        PretrainingObjective(config, context.gather_batches).to(context.device),
    )
    replica.load_state_dict(single.state_dict())
    single(images, masks)["loss"].backward()
    model = DistributedDataParallel(replica)
    model(images.chunk(2)[context.rank], masks.chunk(2)[context.rank])["loss"].backward()
    for expected, actual in zip(single.parameters(), replica.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad, atol=1e-4, rtol=1e-3)
    print("equal gradients")
