"""What the zoo's builders share."""

from typing import Any

import torch
import transformers

Example = tuple[Any, tuple[Any, ...], dict[str, Any]]

VOCABULARY = 64
# Under the names that most of transformers' configs accept.
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}


def configured(name: str, **settings: object) -> Any:
    """Build a model of transformers with random weights, in training mode."""
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings)).train()


def tokens(length: int = 8) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (2, length))


def images(size: int = 32) -> torch.Tensor:
    return torch.randn(2, 3, size, size)


def with_labels(model: Any) -> Example:
    return model, (), {"input_ids": tokens(), "labels": tokens()}
