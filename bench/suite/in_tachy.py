"""The model suite on tachy's public API. in_pytorch.py has the same models, with the same tensor names."""

import sys
from collections.abc import Callable
from pathlib import Path

import tachy
from tachy import Rng, Tensor, nn

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples" / "python"))

from gpt import Gpt
from resnet18 import ResNet18

WIDTH = 256


class Recurrent(nn.Module):
    def __init__(self, layer: nn.Lstm | nn.Gru, rng: Rng) -> None:
        super().__init__()
        self.layer = layer
        self.head = nn.Linear(WIDTH, 10, rng)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layer(x)[0])


class Loop(nn.Module):
    """An LSTM, with four gates, or a GRU, with three, as a user's loop over slices."""

    def __init__(self, gates: int, rng: Rng) -> None:
        super().__init__()
        self.sizes = [WIDTH] * gates
        self.input = nn.Linear(WIDTH, gates * WIDTH, rng)
        self.hidden = nn.Linear(WIDTH, gates * WIDTH, rng)
        self.head = nn.Linear(WIDTH, 10, rng)

    def forward(self, x: Tensor) -> Tensor:
        inputs, outputs = self.input(x), []
        h = cell = tachy.zeros_like(x[0])
        for t in range(len(x)):
            if len(self.sizes) == 4:
                i, f, g, o = (inputs[t] + self.hidden(h)).split(self.sizes, 1)
                cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
                h = o.sigmoid() * cell.tanh()
            else:
                (xr, xz, xn), (hr, hz, hn) = (
                    inputs[t].split(self.sizes, 1),
                    self.hidden(h).split(self.sizes, 1),
                )
                z = (xz + hz).sigmoid()
                h = (1 - z) * (xn + (xr + hr).sigmoid() * hn).tanh() + z * h
            outputs.append(h)
        return self.head(tachy.stack(outputs))


def nature_cnn(rng: Rng) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(4, 32, 8, rng, stride=4), tachy.relu),
        *(nn.Conv2d(32, 64, 4, rng, stride=2), tachy.relu),
        *(nn.Conv2d(64, 64, 3, rng), tachy.relu, lambda x: x.flatten(1)),
        *(nn.Linear(3136, 512, rng), tachy.relu, nn.Linear(512, 6, rng)),
    )


def conv_unit(inputs: int, outputs: int, side: int, rng: Rng, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, side, rng, stride=stride, padding=side // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm(outputs), lambda x: x.clamp(0, 6))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int, rng: Rng) -> None:
        super().__init__()
        wide = inputs * expansion
        self.is_residual = stride == 1 and inputs == outputs
        self.conv = nn.Sequential(
            *([conv_unit(inputs, wide, 1, rng)] if expansion > 1 else []),
            conv_unit(wide, wide, 3, rng, stride, groups=wide),
            nn.Conv2d(wide, outputs, 1, rng, bias=False),
            nn.BatchNorm(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        return x + y if self.is_residual else y


class MobileNetV2(nn.Module):
    def __init__(self, rng: Rng) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(conv_unit(3, 32, 3, rng, stride=2)), 32
        stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
        for outputs, blocks, first_stride in stages:
            for stride in [first_stride] + [1] * (blocks - 1):
                self.features.append(
                    InvertedResidual(inputs, outputs, stride, 1 if outputs == 16 else 6, rng)
                )
                inputs = outputs
        self.features.append(conv_unit(inputs, 1280, 1, rng))
        self.classifier = nn.Sequential(tachy.global_avg_pool2d, nn.Linear(1280, 1000, rng))

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.features(x))
        return logits


def double_conv(inputs: int, outputs: int, rng: Rng) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, rng, padding=1), nn.GroupNorm(8, outputs), tachy.silu),
        *(nn.Conv2d(outputs, outputs, 3, rng, padding=1), nn.GroupNorm(8, outputs), tachy.silu),
    )


class UNet(nn.Module):
    def __init__(self, rng: Rng) -> None:
        super().__init__()
        self.encoders = [
            double_conv(inputs, outputs, rng) for inputs, outputs in [(3, 32), (32, 64), (64, 128)]
        ]
        self.ups = [nn.ConvTranspose2d(2 * width, width, 2, rng, stride=2) for width in (64, 32)]
        self.decoders = [double_conv(2 * width, width, rng) for width in (64, 32)]
        self.head = nn.Conv2d(32, 3, 1, rng)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for encoder in self.encoders:
            skips.append(encoder(tachy.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(tachy.concatenate([skips.pop(), up(x)], 1))
        return self.head(x)


class DeepMlp(nn.Module):
    def __init__(self, rng: Rng) -> None:
        super().__init__()
        self.blocks = [
            nn.Sequential(
                nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH, rng), tachy.gelu, nn.Linear(WIDTH, WIDTH, rng)
            )
            for _ in range(8)
        ]
        self.head = nn.Linear(WIDTH, 10, rng)

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


MODELS: dict[str, Callable[[Rng], nn.Module]] = {
    "gpt": lambda rng: Gpt(tokens=256, length=128, width=128, heads=4, layers=4, rng=rng),
    "lstm": lambda rng: Recurrent(nn.Lstm(WIDTH, WIDTH, rng), rng),
    "lstm-loop": lambda rng: Loop(4, rng),
    "gru": lambda rng: Recurrent(nn.Gru(WIDTH, WIDTH, rng), rng),
    "gru-loop": lambda rng: Loop(3, rng),
    "nature-cnn": nature_cnn,
    "resnet-18": lambda rng: ResNet18(1000, rng),
    "mobilenet-v2": MobileNetV2,
    "u-net": UNet,
    "deep-mlp": DeepMlp,
}


def loss_of(outputs: Tensor, targets: Tensor) -> Tensor:
    return nn.mse_loss(outputs, targets) if targets.dtype.is_floating else nn.cross_entropy(outputs, targets)
