"""ResNet-18 with timm's and torchvision's tensor names. Usage: resnet18.py model.safetensors out.onnx

The weights of timm/resnet18.a1_in1k, on the Hugging Face Hub, load as they are.
"""

import sys

import tachy
from tachy import Rng, Tensor, nn


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, rng: Rng) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, rng, stride=stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, rng, padding=1, bias=False)
        self.bn2 = nn.BatchNorm(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            conv = nn.Conv2d(inputs, outputs, 1, rng, stride=stride, bias=False)
            self.downsample = nn.Sequential(conv, nn.BatchNorm(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(tachy.relu(self.bn1(self.conv1(x)))))
        return tachy.relu(y + self.downsample(x))


def stage(inputs: int, outputs: int, stride: int, rng: Rng) -> nn.Sequential:
    return nn.Sequential(BasicBlock(inputs, outputs, stride, rng), BasicBlock(outputs, outputs, 1, rng))


class ResNet18(nn.Module):
    def __init__(self, classes: int, rng: Rng) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, rng, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm(64)
        self.layer1 = stage(64, 64, 1, rng)
        self.layer2 = stage(64, 128, 2, rng)
        self.layer3 = stage(128, 256, 2, rng)
        self.layer4 = stage(256, 512, 2, rng)
        self.fc = nn.Linear(512, classes, rng)

    def forward(self, images: Tensor) -> Tensor:
        x = tachy.max_pool2d(tachy.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        return self.fc(tachy.global_avg_pool2d(self.layer4(self.layer3(self.layer2(self.layer1(x))))))


def load(path: str) -> ResNet18:
    weights = tachy.load_safetensors(path)
    net = ResNet18(len(weights["fc.bias"]), Rng(0))
    net.load_state(weights)
    net.eval()
    return net


if __name__ == "__main__":
    tachy.export_onnx(load(sys.argv[1]), [tachy.zeros([1, 3, 224, 224])], sys.argv[2])
