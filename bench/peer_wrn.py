"""Prints the seconds of PyTorch's fastest training step of a Wide ResNet.

Usage: peer_wrn.py wrn-DEPTH-WIDTH nchw|nhwc STEPS fp32|bf16
"""

import sys
import time

import torch
from torch_wrn import wide_resnet


def main() -> None:
    layout = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}[sys.argv[2]]
    _, depth, width = sys.argv[1].split("-")
    net = wide_resnet(int(depth), int(width)).to(memory_format=layout)
    sgd = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9, nesterov=True, weight_decay=5e-4)
    images, labels = torch.randn(128, 3, 32, 32).to(memory_format=layout), torch.randint(10, (128,))
    seconds = []
    for _ in range(int(sys.argv[3])):
        start = time.perf_counter()
        sgd.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=sys.argv[4] == "bf16"):
            loss = torch.nn.functional.cross_entropy(net(images), labels)
        torch.autograd.backward(loss)
        sgd.step()
        seconds.append(time.perf_counter() - start)
    print(min(seconds))


if __name__ == "__main__":
    main()
