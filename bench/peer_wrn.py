"""PyTorch's training step of a Wide ResNet. As a script, it prints the best seconds per CPU step.

Usage: peer_wrn.py wrn-DEPTH-WIDTH NCHW|channels-last STEPS fp32|bf16
"""

import sys
import timeit
from collections.abc import Callable

import torch
from torch import Tensor
from torch_wrn import wide_resnet

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def training_step(
    workload: str, precision: str, layout: str, batch_size: int, device: str
) -> Callable[[], Tensor]:
    _, depth, width = workload.split("-")
    torch.manual_seed(0)
    with torch.device(device):
        net = wide_resnet(int(depth), int(width))
        images = torch.randn(batch_size, 3, 32, 32).contiguous(memory_format=LAYOUTS[layout])
        labels = torch.randint(10, (batch_size,))
    for weight in net.parameters():
        if weight.dim() == 4:
            weight.data = weight.data.to(memory_format=LAYOUTS[layout])
    fused = device == "cuda"
    sgd = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9, nesterov=True, weight_decay=5e-4, fused=fused)

    def step() -> Tensor:
        sgd.zero_grad()
        # Autocast's cache does not mix with graph capture, and saves nothing when each weight is used once.
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(net(images), labels)
        torch.autograd.backward(loss)
        sgd.step()
        return loss.detach()

    return step


if __name__ == "__main__":
    _, model, layout, steps, precision = sys.argv
    print(
        min(timeit.repeat(training_step(model, precision, layout, 128, "cpu"), repeat=int(steps), number=1))
    )
