"""Writes wrn.safetensors: three steps of WRN-16-1 by PyTorch in float64. Run it with bench/ on PYTHONPATH."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch_wrn import wide_resnet


def thinned(x: Tensor) -> Tensor:
    return x.detach().flatten()[::97].float().clone()


def main() -> None:
    torch.manual_seed(0)
    net = wide_resnet(16, 1)
    for name, weights in net.named_parameters():
        wave = (torch.arange(weights.numel(), dtype=torch.float64) + len(name)).square().sin()
        weights.data.copy_((0.5 + 0.4 * wave if weights.dim() == 1 else 0.1 * wave).reshape(weights.shape))
    net.double()
    sgd = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9, nesterov=True, weight_decay=5e-4)
    images, labels = torch.randn(5, 3, 9, 10), torch.tensor([3, 0, 9, 3, 5])
    tensors = {"images": images, "labels": labels}
    for step in range(3):
        sgd.zero_grad()
        logits = net(images.double())
        torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1).backward()
        if step == 0:
            tensors["logits"] = logits.detach().float()
            tensors["gradients"] = torch.cat([thinned(x.grad) for _, x in sorted(net.named_parameters())])
        sgd.step()
    tensors |= {name: thinned(x) for name, x in net.state_dict(prefix="after.").items()}
    tensors["eval_logits"] = net.eval()(images.double()).detach().float()
    save_file(tensors, Path(__file__).parent / "wrn.safetensors")


if __name__ == "__main__":
    main()
