"""The models in whose graphs faults are planted, and on which the benchmark scales."""

import torch
from torch import nn
from torch.fx.traceback import annotate
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        split = (batch, length, self.heads, width // self.heads)
        query = self.query(x).view(split).transpose(1, 2)
        key = self.key(x).view(split).transpose(1, 2)
        value = self.value(x).view(split).transpose(1, 2)
        with annotate({"kernel": "attention"}):
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        mixed = mixed.transpose(1, 2).contiguous()
        return self.out(mixed.view(batch, length, width))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads=2)
        self.mlp_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with annotate({"part": "attention"}):
            attended = self.attention(self.attention_norm(x))
        x = x + self.dropout(attended)
        with annotate({"part": "mlp"}):
            hidden = functional.gelu(self.up(self.mlp_norm(x)))
            hidden = self.down(hidden)
        return x + hidden


class Transformer(nn.Module):
    def __init__(self, layers: int, width: int = 16) -> None:
        super().__init__()
        self.embedding = nn.Embedding(32, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 32)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens)
        for index, block in enumerate(self.blocks):
            with annotate({"pp_stage": index}):
                x = block(x)
        return self.head(self.norm(x)).log_softmax(-1)


def zero_initialised() -> nn.Module:
    """Build a transformer whose branches give zeros, so that many nodes have the same value."""
    return _with_branches_scaled(0)


def with_faint_branches() -> nn.Module:
    return _with_branches_scaled(1e-6)


def _with_branches_scaled(factor: float) -> nn.Module:
    model = Transformer(2)
    for block in model.blocks:
        for parameter in (*block.attention.out.parameters(), *block.down.parameters()):
            parameter.data.mul_(factor)
    return model


def in_bfloat16() -> nn.Module:
    return Transformer(2).bfloat16()


def tokens() -> tuple[torch.Tensor]:
    return (torch.randint(32, (2, 6)),)


class GatedConvolution(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channels, channels, 3, padding=1)
        self.norm = nn.GroupNorm(2, channels)
        self.gate = nn.Conv2d(channels, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = functional.silu(self.norm(self.convolution(x)))
        with annotate({"quantize": False}):
            pooled = y.mean((2, 3), keepdim=True)
            gate = self.gate(pooled).sigmoid()
        return x + y * gate


class RecurrentCell(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(2 * width, 2 * width)

    def forward(self, x: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        joined = torch.cat([x, state], -1)
        update, candidate = self.gates(joined).chunk(2, -1)
        update = update.sigmoid()
        return update * state + (1 - update) * candidate.tanh()


class ConvolutionalRecurrent(nn.Module):
    def __init__(self, channels: int = 8) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, channels, 3, padding=1)
        self.stages = nn.ModuleList(GatedConvolution(channels) for _ in range(4))
        self.cell = RecurrentCell(channels)
        self.head = nn.Linear(channels, 5)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self.stem(images).relu(), 2)
        for index, stage in enumerate(self.stages):
            with annotate({"fsdp_bucket": index}):
                x = stage(x)
        columns = x.amax(2).permute(2, 0, 1)
        state = columns.mean(0)
        for step in range(len(columns)):
            with annotate({"step": step}):
                state = self.cell(columns[step], state)
        return self.head(state).softmax(-1)


def images() -> tuple[torch.Tensor]:
    return (torch.randn(2, 3, 8, 12),)
