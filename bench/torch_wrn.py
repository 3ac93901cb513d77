"""Wide ResNet in PyTorch, with tachy's tensor names: a baseline for speed and a reference for results."""

from collections import OrderedDict

from torch import Tensor, nn


def convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), convolution(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), convolution(outputs, outputs, 3)
        self.convShortcut = convolution(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.bn1(x).relu_()
        residual = self.conv2(self.bn2(self.conv1(activated)).relu_())
        return residual + (x if self.convShortcut is None else self.convShortcut(activated))


def wide_resnet(depth: int, width: int, classes: int = 10, channels: int = 3) -> nn.Module:
    parts: dict[str, nn.Module] = {"conv1": convolution(channels, 16, 3)}
    inputs = 16
    for group in range(3):
        outputs = 16 * 2**group * width
        blocks = [Block(inputs, outputs, 2 if group else 1)]
        blocks += [Block(outputs, outputs, 1) for _ in range((depth - 4) // 6 - 1)]
        parts[f"block{group + 1}"] = nn.Sequential(OrderedDict(layer=nn.Sequential(*blocks)))
        inputs = outputs
    parts |= {"bn1": nn.BatchNorm2d(inputs), "relu": nn.ReLU(inplace=True), "pool": nn.AdaptiveAvgPool2d(1)}
    return nn.Sequential(OrderedDict(parts | {"flatten": nn.Flatten(), "fc": nn.Linear(inputs, classes)}))
