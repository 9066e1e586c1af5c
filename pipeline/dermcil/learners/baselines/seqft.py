"""SeqFT: sequential fine-tuning."""

from dermcil.learners.baselines.network import NetworkLearner


class SeqFT(NetworkLearner):
    """The shared network, fine-tuned on each task with no protection against forgetting."""

    learning_rate = 1e-3
    weight_decay = 10.0
