"""Profile a small Llama's training steps, for `conformance profile`. See docs/profiling.md."""

import sys

import torch
from torch import nn
from torch.fx.traceback import annotate
from torch.nn import functional as F

VOCABULARY, WIDTH, HEADS, LAYERS, TOKENS = 2048, 256, 4, 2, 128


class RMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return x * scale * self.weight


def rotate(x, angles):
    first, second = x.chunk(2, dim=-1)
    return x * angles.cos() + torch.cat((-second, first), dim=-1) * angles.sin()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x, angles):
        qkv = self.qkv(x).unflatten(-1, (3, HEADS, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
        q, k = rotate(q, angles), rotate(k, angles)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(y.transpose(1, 2).flatten(2))


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.down = nn.Linear(3 * WIDTH, WIDTH, bias=False)

    def forward(self, x):
        hidden = F.silu(self.gate(x)) * self.up(x)
        return self.down(hidden)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.attention = RMSNorm(), Attention()
        self.mlp_norm, self.mlp = RMSNorm(), MLP()

    def forward(self, x, angles):
        x = x + self.attention(self.attention_norm(x), angles)
        return x + self.mlp(self.mlp_norm(x))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = RMSNorm(), nn.Linear(WIDTH, VOCABULARY, bias=False)
        frequencies = 10_000 ** -torch.arange(0, 1, 2 * HEADS / WIDTH)
        self.angles = nn.Buffer(torch.outer(torch.arange(TOKENS), frequencies).repeat(1, 2))

    def forward(self, tokens, targets):
        x = self.embedding(tokens)
        for number, layer in enumerate(self.layers):
            with annotate({"pp_stage": number}):
                x = layer(x, self.angles)
        logits = self.head(self.norm(x))
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def step():
    optimizer.zero_grad()
    compiled(tokens, targets).backward()
    optimizer.step()


torch.manual_seed(0)
model = Llama()
# Without this option, a trace has no event for a C++ kernel.
compiled = torch.compile(model, options={"cpp.enable_kernel_profile": True})
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
tokens, targets = torch.randint(VOCABULARY, (2, 4, TOKENS))

step()  # compiles
with torch.profiler.profile() as profiler:
    for _ in range(5):
        step()
profiler.export_chrome_trace(sys.argv[1])
