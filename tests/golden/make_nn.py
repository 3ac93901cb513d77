"""Writes nn.safetensors and types.safetensors: what PyTorch and sb3-contrib give, for the C++ tests."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from sb3_contrib.common.torch_layers import BatchRenorm1d
from sb3_contrib.common.utils import quantile_huber_loss
from torch import Tensor, nn, optim
from torch.distributions import Categorical, Normal, TanhTransform, TransformedDistribution, kl_divergence
from torch.nn import functional

HERE = Path(__file__).parent


def layers() -> dict[str, Tensor]:
    x = torch.randn(2, 3, 4, requires_grad=True)
    linear = nn.ModuleList([nn.Linear(4, 6), nn.Linear(6, 5)])
    norm = nn.LayerNorm(5)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    tensors = {"x": x, **linear.state_dict(prefix="mlp.layers."), **norm.state_dict(prefix="norm.")}
    for name in ("relu", "tanh", "elu", "gelu", "leaky_relu", "sigmoid", "silu"):
        y = norm(linear[1](getattr(functional, name)(linear[0](x))))
        tensors |= {f"{name}.y": y, f"{name}.slope": torch.autograd.grad(y.square().sum(), x)[0]}
    return tensors


def probability(a: Tensor, b: Tensor) -> dict[str, Tensor]:
    labels = torch.tensor([6, 0, 2])
    p = Normal(a, b.sigmoid())
    results = {
        "mse": functional.mse_loss(a, b),
        "l1": functional.l1_loss(a, b, reduction="sum"),
        "huber": functional.huber_loss(a, b, delta=0.7, reduction="none"),
        "cross_entropy": functional.cross_entropy(a, labels),
        "binary_cross_entropy": functional.binary_cross_entropy_with_logits(a, b.sigmoid()),
        "normal.log_prob": p.log_prob(b),
        "normal.entropy": p.entropy() + 0 * a,
        "normal.kl": kl_divergence(p, Normal(b, a.exp())),
        "squashed.log_prob": TransformedDistribution(p, TanhTransform()).log_prob(b.tanh()),
        "categorical.entropy": Categorical(logits=a).entropy(),
        "categorical.kl": kl_divergence(Categorical(logits=a), Categorical(logits=b)),
    }
    slopes = {f"{name}.slope": torch.autograd.grad(y.sum(), a)[0] for name, y in results.items()}
    return {"labels": labels, **results, **slopes}


def optimizers(a: Tensor, b: Tensor) -> dict[str, Tensor]:
    makers: dict[str, Callable[[list[Tensor]], optim.Optimizer]] = {
        "sgd": lambda w: optim.SGD(w, 0.1),
        "momentum": lambda w: optim.SGD(w, 0.1, momentum=0.9),
        "nesterov": lambda w: optim.SGD(w, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
        "adam": lambda w: optim.Adam(w, 0.1),
        "adam_decay": lambda w: optim.Adam(w, 0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
        "adamw": lambda w: optim.AdamW(w, 0.1),
        "rmsprop": optim.RMSprop,
        "rmsprop_momentum": lambda w: optim.RMSprop(w, 0.02, 0.9, 1e-3, weight_decay=0.1, momentum=0.8),
    }
    tensors = {}
    for name, make in makers.items():
        weights = a.detach().clone().requires_grad_()
        optimizer = make([weights])
        for _ in range(5):
            optimizer.zero_grad()
            (weights.sin() * b).sum().backward()
            optimizer.step()
        tensors[f"after.{name}"] = weights
    return tensors


def quantiles() -> dict[str, Tensor]:
    """sb3-contrib's loss of each row, with TQC's two critics and with QR-DQN's one."""
    tensors = {}
    for name, shape in {"tqc": (3, 2, 8), "qrdqn": (3, 16)}.items():
        x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
        targets = torch.randn(3, 7, dtype=torch.float64)
        rows = zip(x, targets[:, None] if name == "tqc" else targets, strict=True)
        y = torch.stack([quantile_huber_loss(q[None], t[None], sum_over_quantiles=False) for q, t in rows])
        slope = torch.autograd.grad(y.square().sum(), x)[0]
        tensors |= {f"{name}.x": x, f"{name}.targets": targets, f"{name}.y": y, f"{name}.slope": slope}
    return tensors


def renorms() -> dict[str, Tensor]:
    """Four batches in training and one in evaluation. The channels reach each limit of r and d, or none.

    After its warm-up, sb3-contrib departs from the paper by a term in epsilon, so that case has almost none.
    """
    x = torch.randn(5, 6, 3, dtype=torch.float64) * torch.tensor([1, 30, 0.1]) + torch.tensor([0.5, 400, -30])
    x.requires_grad_()
    tensors = {"renorm.x": x}
    for name, norm in {
        "warm": BatchRenorm1d(3),
        "corrected": BatchRenorm1d(3, 1e-14, 0.001, warmup_steps=1),
    }.items():
        norm.double()
        y = torch.stack([norm.train(i < 4)(batch) for i, batch in enumerate(x)])
        slopes = torch.autograd.grad(y.sin().sum(), [x, norm.scale, norm.bias])
        results = [y, *slopes, norm.ra_mean, norm.ra_var]
        tensors |= {f"renorm.{name}.{i}": result for i, result in enumerate(results)}
    return tensors


def types() -> dict[str, Tensor]:
    reals = dict.fromkeys(("float16", "bfloat16", "float32", "float64"), [-1.5, 2**-20, 1024, torch.inf])
    integers = dict.fromkeys(("int8", "int16", "int32", "int64", "bool"), [-128.0, 0, 127])
    return {
        name: torch.tensor(values).to(getattr(torch, name)) for name, values in (reals | integers).items()
    }


def main() -> None:
    torch.manual_seed(0)
    a = torch.randn(3, 7, dtype=torch.float64, requires_grad=True)
    b = torch.randn(3, 7, dtype=torch.float64)
    tensors = {
        "a": a,
        "b": b,
        **layers(),
        **probability(a, b),
        **optimizers(a, b),
        **quantiles(),
        **renorms(),
    }
    save_file({name: x.detach().contiguous() for name, x in tensors.items()}, HERE / "nn.safetensors")
    save_file(types(), HERE / "types.safetensors")


if __name__ == "__main__":
    main()
