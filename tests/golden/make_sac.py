"""Writes sac.safetensors: ten SAC updates by PyTorch in float64, in Stable-Baselines3's order.

The noise is what tachy's generator draws from the stored state, worked out here from its definition.
"""

import copy
import math
from pathlib import Path

import torch
from philox import philox
from safetensors.torch import save_file
from torch import Tensor, nn, optim
from torch.distributions import Normal, TanhTransform, TransformedDistribution

UPDATES, BATCH, OBS, ACTIONS, WIDTH = 10, 12, 8, 2, 16
RATE, TAU, GAMMA = 3e-3, 0.1, 0.9
KEY = 42


class Mlp(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [nn.Linear(inputs, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, outputs)]
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers[2](self.layers[1](self.layers[0](x).relu()).relu())
        return y


def noise(draw: int) -> Tensor:
    units = [
        (word >> 8) / 2**24 for block in range(BATCH * ACTIONS // 4) for word in philox(KEY, draw, block)
    ]
    values = [
        math.sqrt(-2 * math.log(1 - u)) * wave(2 * math.pi * v)
        for u, v in zip(units[::2], units[1::2], strict=True)
        for wave in (math.cos, math.sin)
    ]
    return torch.tensor(values, dtype=torch.float64).reshape(BATCH, ACTIONS)


def sample(actor: Mlp, obs: Tensor, draw: int) -> tuple[Tensor, Tensor]:
    mean, log_std = actor(obs).chunk(2, -1)
    std = log_std.clamp(-20, 2).exp()
    squash = TanhTransform(cache_size=1)
    action = squash(mean + std * noise(draw))
    return action, TransformedDistribution(Normal(mean, std), squash).log_prob(action).sum(-1)


def values(critics: nn.ModuleDict, obs: Tensor, action: Tensor) -> Tensor:
    return torch.stack([q(torch.cat([obs, action], -1))[:, 0] for q in critics.values()])


def descend(optimizer: optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main() -> None:
    torch.manual_seed(0)
    actor = Mlp(OBS, 2 * ACTIONS).double()
    critics = nn.ModuleDict({name: Mlp(OBS + ACTIONS, 1) for name in ("q1", "q2")}).double()
    targets = copy.deepcopy(critics)
    log_alpha = torch.zeros((), dtype=torch.float64, requires_grad=True)
    actor_adam, critic_adam, alpha_adam = (
        optim.Adam(p, RATE) for p in (actor.parameters(), critics.parameters(), [log_alpha])
    )

    def state(prefix: str) -> dict[str, Tensor]:
        networks = nn.ModuleDict({"actor": actor, "critics": critics, "targets": targets})
        return {
            prefix + name: x.detach().float()
            for name, x in {"log_ent_coef": log_alpha, **networks.state_dict()}.items()
        }

    data = {
        "obs": torch.randn(UPDATES, BATCH, OBS),
        "action": torch.rand(UPDATES, BATCH, ACTIONS) * 2 - 1,
        "reward": torch.randn(UPDATES, BATCH),
        "next_obs": torch.randn(UPDATES, BATCH, OBS),
        "terminated": (torch.rand(UPDATES, BATCH) < 0.2).float(),
    }
    tensors = {**data, **state("before."), "before.rng": torch.tensor([KEY, 0])}
    figures = []
    for i in range(UPDATES):
        obs, action, reward, next_obs, terminated = (x[i].double() for x in data.values())
        new_action, log_prob = sample(actor, obs, 2 * i + 1)
        alpha = log_alpha.detach().exp()
        descend(alpha_adam, -(log_alpha * (log_prob - ACTIONS).detach()).mean())

        with torch.no_grad():
            next_action, next_log_prob = sample(actor, next_obs, 2 * i)
            next_value = values(targets, next_obs, next_action).amin(0) - alpha * next_log_prob
            target = reward + GAMMA * (1 - terminated) * next_value
        critic_loss = 0.5 * (values(critics, obs, action) - target).square().mean(1).sum()
        descend(critic_adam, critic_loss)

        actor_loss = (alpha * log_prob - values(critics, obs, new_action).amin(0)).mean()
        descend(actor_adam, actor_loss)
        for old, new in zip(targets.parameters(), critics.parameters(), strict=True):
            old.data.lerp_(new.data, TAU)
        figures.append([critic_loss.item(), actor_loss.item(), alpha.item()])

    tensors |= {"figures": torch.tensor(figures), **state("after.")}
    save_file(tensors, Path(__file__).parent / "sac.safetensors")


if __name__ == "__main__":
    main()
