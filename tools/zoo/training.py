"""Models of torch's own layers, and the ways in which people fine-tune, shrink and step them."""

import torch
from torch import nn
from torch.optim.adamw import adamw

from tools.zoo.parts import VOCABULARY, Example, tokens, with_labels
from tools.zoo.text import decoder


class Recommender(nn.Module):
    """A recommender like DLRM: bags of embeddings and dense features, which interact in pairs."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(VOCABULARY, 8, mode="sum") for _ in range(3))
        self.bottom = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(14, 8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, dense: torch.Tensor, sparse: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(dense)
        features = torch.stack([dense, *(table(sparse) for table in self.tables)], 1)
        rows, columns = torch.tril_indices(4, 4, -1)
        pairs = (features @ features.transpose(1, 2))[:, rows, columns]
        return self.top(torch.cat([dense, pairs], 1)).sigmoid()


class Tagger(nn.Module):
    def __init__(self, recurrent: nn.Module, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 8)
        self.recurrent = recurrent
        self.head = nn.Linear(width, 5)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        states, _ = self.recurrent(self.embedding(words))
        return self.head(states).log_softmax(-1)


def dlrm() -> Example:
    return Recommender(), (torch.randn(2, 4), tokens(3)), {}


def lstm() -> Example:
    return Tagger(nn.LSTM(8, 8, batch_first=True, bidirectional=True), 16), (tokens(3),), {}


def gru() -> Example:
    return Tagger(nn.GRU(8, 8, num_layers=2, batch_first=True), 8), (tokens(3),), {}


def transformer() -> Example:
    model = nn.Transformer(16, 2, 1, 1, dim_feedforward=24, batch_first=True)
    return model, (torch.randn(2, 5, 16), torch.randn(2, 4, 16)), {}


def _llama() -> nn.Module:
    return decoder("LlamaForCausalLM", num_key_value_heads=1, num_hidden_layers=1)


def llama_lora() -> Example:
    import peft

    adapters = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"])
    return with_labels(peft.get_peft_model(_llama(), adapters))


def int8_weights() -> Example:
    from torchao import quantization

    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8))
    quantization.quantize_(model.requires_grad_(False), quantization.Int8WeightOnlyConfig())
    return model, (torch.randn(4, 16),), {}


def llama_checkpointed() -> Example:
    model = _llama()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return with_labels(model)


class AdamWStep(nn.Module):
    """One step of torch's AdamW, with the weights and the optimizer's state as buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.randn(4, 3))
        self.mean = nn.Buffer(torch.randn(4, 3))
        self.square = nn.Buffer(torch.rand(4, 3))
        self.step = nn.Buffer(torch.ones(()))

    def forward(self, gradient: torch.Tensor) -> torch.Tensor:
        state = [self.weight], [gradient], [self.mean], [self.square]
        settings = {"beta1": 0.9, "beta2": 0.99, "lr": 0.1, "weight_decay": 0.01, "eps": 1e-8}
        adamw(*state, [], [self.step], amsgrad=False, maximize=False, foreach=False, **settings)
        return self.weight.norm()


def adamw_step() -> Example:
    return AdamWStep(), (torch.randn(4, 3),), {}
