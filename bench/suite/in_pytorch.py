"""The model suite in PyTorch. See in_tachy.py."""

from collections.abc import Callable

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 256


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.ModuleDict(
            {"layers": nn.ModuleList([nn.Linear(width, 4 * width), nn.Linear(4 * width, width)])}
        )

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).reshape(*x.shape[:2], 3, self.heads, -1)
        attended = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).reshape(x.shape))
        first, second = self.mlp["layers"]
        return x + second(functional.gelu(first(self.mlp_norm(x))))


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, 128), nn.Embedding(128, 128)
        self.blocks = nn.Sequential(*(Block(128, 4) for _ in range(4)))
        self.norm, self.head = nn.LayerNorm(128), nn.Linear(128, 256)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        return self.head(self.norm(self.blocks(x)))


class Recurrent(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer, self.head = layer, nn.Linear(WIDTH, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layer(x)[0])


class Loop(nn.Module):
    def __init__(self, gates: int) -> None:
        super().__init__()
        self.gates = gates
        self.input, self.hidden = nn.Linear(WIDTH, gates * WIDTH), nn.Linear(WIDTH, gates * WIDTH)
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        h = cell = torch.zeros_like(x[0])
        # unbind(), since PyTorch's gradient of inputs[t] in a loop is quadratic.
        for step in self.input(x).unbind():
            if self.gates == 4:
                i, f, g, o = (step + self.hidden(h)).chunk(4, 1)
                cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
                h = o.sigmoid() * cell.tanh()
            else:
                (xr, xz, xn), (hr, hz, hn) = step.chunk(3, 1), self.hidden(h).chunk(3, 1)
                z = (xz + hz).sigmoid()
                h = (1 - z) * (xn + (xr + hr).sigmoid() * hn).tanh() + z * h
            outputs.append(h)
        return self.head(torch.stack(outputs))


def nature_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(4, 32, 8, stride=4), nn.ReLU(inplace=True)),
        *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU(inplace=True)),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(inplace=True), nn.Flatten()),
        *(nn.Linear(3136, 512), nn.ReLU(inplace=True), nn.Linear(512, 6)),
    )


def double_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()),
        *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()),
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(double_conv(*sizes) for sizes in [(3, 32), (32, 64), (64, 128)])
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, stride=2) for width in (64, 32))
        self.decoders = nn.ModuleList(double_conv(2 * width, width) for width in (64, 32))
        self.head = nn.Conv2d(32, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for encoder in self.encoders:
            skips.append(encoder(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class DeepMlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(8)
        )
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


MODELS: dict[str, Callable[[], nn.Module]] = {
    "gpt": Gpt,
    "lstm": lambda: Recurrent(nn.LSTM(WIDTH, WIDTH)),
    "lstm-loop": lambda: Loop(4),
    "gru": lambda: Recurrent(nn.GRU(WIDTH, WIDTH)),
    "gru-loop": lambda: Loop(3),
    "nature-cnn": nature_cnn,
    "resnet-18": torchvision.models.resnet18,
    "mobilenet-v2": lambda: torchvision.models.mobilenet_v2(dropout=0.0),
    "u-net": UNet,
    "deep-mlp": DeepMlp,
}


def loss_of(outputs: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        return functional.mse_loss(outputs, targets)
    return functional.cross_entropy(outputs.flatten(0, -2), targets.flatten())
