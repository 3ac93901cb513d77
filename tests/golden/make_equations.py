"""Writes equations.safetensors: updates by the papers' equations, in PyTorch and float64.

It has TQC, CrossQ, duelling and quantile DQN, PQN, A2C and recurrent PPO, in the form of make_algorithms.py.
PPO with gSDE is Stable-Baselines3's own.
"""

from pathlib import Path
from unittest.mock import patch

import torch
from make_algorithms import (
    CHOICES,
    GAMMA,
    RATE,
    TAU,
    UPDATES,
    WIDTH,
    Named,
    actor_and_critic,
    logged,
    means,
    new_model,
    prefixed,
    randn,
    rollout,
)
from make_sac import ACTIONS, BATCH, KEY, OBS, descend, noise
from safetensors.torch import save_file
from stable_baselines3 import PPO
from torch import Tensor, nn, optim
from torch.distributions import Categorical, Independent, Normal, TanhTransform, TransformedDistribution

QUANTILES, DROPPED = 5, 2
MOMENTUM = 0.3


class Renorm(nn.Module):
    """Algorithm 1 of Ioffe 2017, with the unbiased variance. It is batch norm during the warm-up."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, size: int, warmup: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(size)), nn.Parameter(torch.empty(size))
        # Far enough from a batch's statistics that some of r and d are clipped.
        self.register_buffer("running_mean", torch.randn(size))
        self.register_buffer("running_var", (2 * torch.randn(size) - 1).exp())
        self.warmup, self.batches = warmup, 0

    def forward(self, x: Tensor) -> Tensor:
        sigma = (self.running_var + 1e-3).sqrt()
        if not self.training:
            return self.weight * (x - self.running_mean) / sigma + self.bias
        mean, std = x.mean(0), (x.var(0) + 1e-3).sqrt()
        y = (x - mean) / std
        if self.batches > self.warmup:
            r, d = (std / sigma).clamp(1 / 3, 3), ((mean - self.running_mean) / sigma).clamp(-5, 5)
            y = y * r.detach() + d.detach()
        self.running_mean = self.running_mean.lerp(mean.detach(), MOMENTUM)
        self.running_var = self.running_var.lerp(x.var(0).detach(), MOMENTUM)
        self.batches += 1
        return self.weight * y + self.bias


class Head(nn.Module):
    """One hidden layer, under tachy's names."""

    def __init__(self, inputs: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, WIDTH), nn.Linear(WIDTH, outputs)])
        self.activation = activation()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers[1](self.activation(self.layers[0](x)))
        return y


class Renormed(Head):
    def __init__(self, inputs: int, outputs: int, warmup: int) -> None:
        super().__init__(inputs, outputs)
        self.renorms = nn.ModuleList([Renorm(inputs, warmup), Renorm(WIDTH, warmup)])

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers[1](self.renorms[1](self.layers[0](self.renorms[0](x)).tanh()))
        return y


class Dueling(Head):
    """Equation 9 of Wang et al. 2015, for each quantile."""

    def __init__(self, quantiles: int) -> None:
        super().__init__(OBS, CHOICES * quantiles)
        self.value = Head(OBS, quantiles)

    def forward(self, x: Tensor) -> Tensor:
        advantage = super().forward(x).view(len(x), CHOICES, -1)
        y: Tensor = self.value(x)[:, None] + advantage - advantage.mean(1, keepdim=True)
        return y


class LayerNormed(Head):
    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, CHOICES)
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH)])

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers[1](self.norms[0](self.layers[0](x)).relu())
        return y


class Remembering(nn.Module):
    def __init__(self, core: nn.RNNBase, outputs: int) -> None:
        super().__init__()
        self.core, self.head = core, Head(core.hidden_size, outputs, nn.Tanh)

    def forward(self, obs: Tensor, starts: Tensor, first: Tensor) -> Tensor:
        """One step at a time, with the state zeroed where an episode starts."""
        state, outputs = first.view(len(obs), -1, self.core.hidden_size).transpose(0, 1), []
        for x, start in zip(obs.unbind(1), starts.unbind(1), strict=True):
            state = (state * (1 - start[:, None])).contiguous()
            if isinstance(self.core, nn.LSTM):
                y, both = self.core(x[None], state.chunk(2))
                state = torch.cat(both)
            else:
                y, state = self.core(x[None], state)
            outputs.append(self.head(y[0]))
        return torch.stack(outputs, 1)


def networks(**modules: nn.Module) -> nn.ModuleDict:
    """Every weight is drawn anew, so no target equals its network."""
    whole = nn.ModuleDict(modules).double()
    for p in whole.parameters():
        p.data = randn(*p.shape) / 2
    return whole


def pair(first: nn.Module, second: nn.Module) -> nn.ModuleDict:
    return nn.ModuleDict({"q1": first, "q2": second})


def transitions(action: Tensor) -> Named:
    return {
        "obs": randn(UPDATES, BATCH, OBS),
        "action": action.double(),
        "reward": randn(UPDATES, BATCH),
        "next_obs": randn(UPDATES, BATCH, OBS),
        "terminated": (torch.rand(UPDATES, BATCH) < 0.2).double(),
    }


def sample(actor: nn.Module, obs: Tensor, draw: int) -> tuple[Tensor, Tensor]:
    mean, log_std = actor(obs).chunk(2, -1)
    std, squash = log_std.clamp(-20, 2).exp(), TanhTransform(cache_size=1)
    action = squash(mean + std * noise(draw))
    return action, TransformedDistribution(Normal(mean, std), squash).log_prob(action).sum(-1)


def outputs_of(critics: nn.Module, obs: Tensor, action: Tensor) -> Tensor:
    """[batch, critics, outputs]."""
    return torch.stack([q(torch.cat([obs, action], -1)) for q in critics.children()], 1)


def quantile_huber(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Equation 10 of Dabney et al. 2017 for each pair: [..., quantiles, targets]."""
    error = targets[..., None, :] - quantiles[..., None]
    fractions = (torch.arange(quantiles.shape[-1]) + 0.5)[:, None] / quantiles.shape[-1]
    huber = torch.where(error.abs() < 1, error.square() / 2, error.abs() - 0.5)
    return (fractions - (error < 0).double()).abs() * huber


def clipped_step(optimizer: optim.Optimizer, loss: Tensor, limit: float) -> None:
    optimizer.zero_grad()
    loss.backward()
    assert nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], limit) > limit
    optimizer.step()


def finished(case: Named, after: Named, figures: object) -> Named:
    return case | prefixed("after.", after) | {"figures": torch.tensor(figures)}


def tqc() -> Named:
    """Algorithm 1 of Kuznetsov et al. 2020."""
    heads = [Head(OBS + ACTIONS, QUANTILES) for _ in range(4)]
    nets = networks(actor=Head(OBS, 2 * ACTIONS), critics=pair(*heads[:2]), targets=pair(*heads[2:]))
    actor, critics, targets = nets.values()
    log_alpha = torch.zeros((), dtype=torch.float64, requires_grad=True)
    actor_adam, critic_adam = optim.Adam(actor.parameters(), RATE), optim.Adam(critics.parameters(), RATE)
    alpha_adam = optim.Adam([log_alpha], RATE)
    data, figures = transitions(torch.rand(UPDATES, BATCH, ACTIONS) * 2 - 1), []
    case = data | prefixed("before.", nets.state_dict() | {"rng": torch.tensor([KEY, 0])})
    for i, (obs, action, reward, next_obs, terminated) in enumerate(zip(*data.values(), strict=True)):
        alpha = log_alpha.detach().exp()
        with torch.no_grad():
            next_action, next_log_prob = sample(actor, next_obs, 2 * i)
            atoms = outputs_of(targets, next_obs, next_action).flatten(1).sort().values[:, : -2 * DROPPED]
            soft = atoms - alpha * next_log_prob[:, None]
            target = reward[:, None] + GAMMA * (1 - terminated[:, None]) * soft
        critic_loss = quantile_huber(outputs_of(critics, obs, action), target[:, None]).mean()
        descend(critic_adam, critic_loss)
        new_action, log_prob = sample(actor, obs, 2 * i + 1)
        actor_loss = (alpha * log_prob - outputs_of(critics, obs, new_action).mean((1, 2))).mean()
        descend(actor_adam, actor_loss)
        descend(alpha_adam, -(log_alpha * (log_prob - ACTIONS).detach()).mean())
        for old, new in zip(targets.parameters(), critics.parameters(), strict=True):
            old.data.lerp_(new.data, TAU)
        figures.append([critic_loss.item(), actor_loss.item(), alpha.item()])
    adams = means("critic_adam", critic_adam, dict(critics.named_parameters()))
    return finished(case, nets.state_dict() | adams | {"log_ent_coef": log_alpha}, figures)


def crossq(warmup: int) -> Named:
    """Figure 2 of Bhatt et al. 2024, with the actor moving in every second update."""
    heads = [Renormed(OBS + ACTIONS, 1, warmup) for _ in range(2)]
    nets = networks(actor=Renormed(OBS, 2 * ACTIONS, warmup), critics=pair(*heads))
    actor, critics = nets.values()
    log_alpha = torch.zeros((), dtype=torch.float64, requires_grad=True)
    actor_adam, critic_adam = (optim.Adam(m.parameters(), RATE, (0.5, 0.999)) for m in (actor, critics))
    alpha_adam = optim.Adam([log_alpha], RATE)
    data, figures = transitions(torch.rand(UPDATES, BATCH, ACTIONS) * 2 - 1), []
    case = data | prefixed("before.", nets.state_dict() | {"rng": torch.tensor([KEY, 0])})
    draws, actor_loss = iter(range(2 * UPDATES)), torch.zeros(())
    for i, (obs, action, reward, next_obs, terminated) in enumerate(zip(*data.values(), strict=True)):
        alpha = log_alpha.detach().exp()
        with torch.no_grad():
            next_action, next_log_prob = sample(actor.eval(), next_obs, next(draws))
        both = outputs_of(critics.train(), torch.cat([obs, next_obs]), torch.cat([action, next_action]))
        q, next_q = both[..., 0].chunk(2)
        target = reward + GAMMA * (1 - terminated) * (next_q.amin(1) - alpha * next_log_prob)
        critic_loss = 0.5 * (q - target.detach()[:, None]).square().mean(0).sum()
        descend(critic_adam, critic_loss)
        if i % 2 == 1:
            new_action, log_prob = sample(actor.train(), obs, next(draws))
            actor_loss = (alpha * log_prob - outputs_of(critics.eval(), obs, new_action).amin((1, 2))).mean()
            descend(actor_adam, actor_loss)
            descend(alpha_adam, -(log_alpha * (log_prob - ACTIONS).detach()).mean())
        figures.append([critic_loss.item(), actor_loss.item(), alpha.item()])
    return finished(case, nets.state_dict() | {"log_ent_coef": log_alpha}, figures)


def dqn(dueling: bool, quantiles: int, double_q: bool) -> Named:
    heads = [Dueling(quantiles) if dueling else Head(OBS, CHOICES * quantiles) for _ in range(2)]
    nets = networks(actor=heads[0], target=heads[1])
    adam, rows = optim.Adam(heads[0].parameters(), RATE), torch.arange(BATCH)
    data, figures = transitions(torch.randint(CHOICES, (UPDATES, BATCH, 1))), []
    case = data | prefixed("before.", nets.state_dict())
    for obs, action, reward, next_obs, terminated in zip(*data.values(), strict=True):
        online, frozen = (head(next_obs).detach().view(BATCH, CHOICES, quantiles) for head in heads)
        best = (online if double_q else frozen).mean(2).argmax(1)
        target = reward[:, None] + GAMMA * (1 - terminated[:, None]) * frozen[rows, best]
        value = heads[0](obs).view(BATCH, CHOICES, quantiles)[rows, action[:, 0].long()]
        if quantiles > 1:
            loss = quantile_huber(value, target).mean(2).sum(1).mean()
        else:
            loss = nn.functional.huber_loss(value, target)
        clipped_step(adam, loss, 0.2)
        figures.append([loss.item(), value.mean().item()])
    after = nets.state_dict() | means("adam", adam, dict(heads[0].named_parameters()))
    return finished(case, after, figures)


def steps(*shape: int, action: Tensor) -> Named:
    scalars = {name: randn(*shape) for name in ("log_prob", "value", "advantage", "returns")}
    return {"obs": randn(*shape, OBS), "action": action.double(), **scalars}


def pqn() -> Named:
    nets = networks(actor=LayerNormed(OBS))
    adam, figures = optim.Adam(nets.parameters(), RATE), []
    case = steps(BATCH, action=torch.randint(CHOICES, (BATCH, 1))) | prefixed("before.", nets.state_dict())
    for _ in range(3):
        value = nets["actor"](case["obs"]).gather(1, case["action"].long())[:, 0]
        loss = (value - case["returns"]).square().mean()
        clipped_step(adam, loss, 0.2)
        figures.append([loss.item(), value.mean().item()])
    return finished(case, nets.state_dict(), torch.tensor(figures).mean(0).tolist())


def pqn_returns() -> Named:
    """Q(lambda) of Gallici et al. 2024, for eight steps that observe how many of their episode's have passed.

    The first episode terminates after three steps, the second is truncated after three, and the rollout ends
    in the third. Each step earns half of the count after it. The best action is masked at odd counts.
    """
    nets = networks(actor=LayerNormed(1))
    q = nets["actor"](torch.arange(4.0).double()[:, None]).detach()
    masks = torch.ones(4, CHOICES)
    for count in (1, 3):
        masks[count, q[count].argmax()] = 0
    best = q.masked_fill(masks == 0, -torch.inf).amax(1)
    returns = torch.zeros(8, dtype=torch.float64)
    for t in reversed(range(8)):
        after = t % 3 + 1
        later = best[after] if t in (5, 7) else 0.65 * returns[t + 1] + 0.35 * best[after]
        returns[t] = after / 2 + (0 if t == 2 else GAMMA * later)
    return prefixed("before.", nets.state_dict()) | {"masks": masks, "returns": returns}


def a2c(discrete: bool) -> Named:
    """Two updates on one rollout. The continuous case has weight decay and normalised advantages."""
    nets = networks(actor=Head(OBS, CHOICES if discrete else ACTIONS, nn.Tanh), critic=Head(OBS, 1, nn.Tanh))
    if not discrete:
        nets["actor"].log_std = nn.Parameter(randn(ACTIONS) / 2)
    rms_prop = optim.RMSprop(nets.parameters(), RATE / 10, 0.99, 1e-5, weight_decay=0 if discrete else 0.05)
    action = torch.randint(CHOICES, (BATCH, 1)) if discrete else randn(BATCH, ACTIONS)
    case, figures = steps(BATCH, action=action) | prefixed("before.", nets.state_dict()), []
    advantage = case["advantage"]
    if not discrete:
        advantage = (advantage - advantage.mean()) / advantage.std()
    for _ in range(2):
        y = nets["actor"](case["obs"])
        pi = Categorical(logits=y) if discrete else Independent(Normal(y, nets["actor"].log_std.exp()), 1)
        policy_loss = -(advantage * pi.log_prob(action.squeeze(1))).mean()
        value_loss = (nets["critic"](case["obs"])[:, 0] - case["returns"]).square().mean()
        clipped_step(rms_prop, policy_loss + 0.7 * value_loss - 0.1 * pi.entropy().mean(), 0.5)
        figures.append([policy_loss.item(), value_loss.item(), pi.entropy().mean().item()])
    return finished(case, nets.state_dict(), torch.tensor(figures).mean(0).tolist())


def recurrent_ppo(kind: type[nn.LSTM | nn.GRU], layers: int) -> Named:
    """Three sequences of five steps. Only the states in a sequence's first row may have any effect."""
    nets = networks(
        actor=Remembering(kind(OBS, 3, layers), CHOICES), critic=Remembering(kind(OBS, 3, layers), 1)
    )
    adam, figures = optim.Adam(nets.parameters(), RATE, eps=1e-5), []
    case = steps(3, 5, action=torch.randint(CHOICES, (3, 5, 1))) | prefixed("before.", nets.state_dict())
    obs, action = case["obs"], case["action"][..., 0]
    starts = torch.tensor([[0, 0, 1, 0, 0], [0, 0, 0, 0, 0], [1, 0, 0, 1, 1]]).double()
    states = randn(3, 5, 2 * 3 * layers * (2 if kind is nn.LSTM else 1))
    actor_state, critic_state = states[:, 0].chunk(2, -1)
    case["obs"] = torch.cat([obs, starts[..., None], states], -1)

    def policy() -> Categorical:
        return Categorical(logits=nets["actor"](obs, starts, actor_state))

    case["log_prob"] = (policy().log_prob(action).detach() + 0.2 * randn(3, 5)).float().double()
    advantage = (case["advantage"] - case["advantage"].mean()) / case["advantage"].std()
    for _ in range(3):
        pi = policy()
        ratio = (pi.log_prob(action) - case["log_prob"]).exp()
        policy_loss = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        value_loss = (nets["critic"](obs, starts, critic_state)[..., 0] - case["returns"]).square().mean()
        clipped_step(adam, policy_loss + 0.7 * value_loss - 0.1 * pi.entropy().mean(), 0.2)
        figures.append([policy_loss.item(), value_loss.item(), pi.entropy().mean().item()])
    after = nets.state_dict() | means("adam", adam, dict(nets.named_parameters()))
    return finished(case, after, torch.tensor(figures).mean(0).tolist())


def sde_ppo() -> Named:
    """An update, and before it the actions that given standard normal matrices lead to."""
    model = new_model(PPO, False, n_epochs=3, ent_coef=0.1, vf_coef=0.7, use_sde=True)
    actor, critic = actor_and_critic(model)
    matrices = randn(BATCH, WIDTH, ACTIONS)
    model.policy.action_dist.exploration_matrices = matrices * actor["actor.log_std"].exp()
    case = rollout(model, 0.2) | prefixed("before.", actor | critic | {"sde_noise": matrices})
    case["explored_log_prob"] = model.policy(case["obs"])[2].detach()
    model.train()
    policy_loss, value_loss, entropy_loss = logged(
        model, "policy_gradient_loss", "value_loss", "entropy_loss"
    )
    return finished(case, actor | critic, [policy_loss, value_loss, -entropy_loss])


def main() -> None:
    torch.manual_seed(0)
    cases = {
        "tqc": tqc(),
        "crossq_warming_up": crossq(100),
        "crossq_renormalizing": crossq(0),
        "dueling_dqn": dqn(True, 1, False),
        "quantile_dqn": dqn(False, 3, False),
        "dueling_quantile_double_dqn": dqn(True, 3, True),
        "pqn": pqn(),
        "pqn_returns": pqn_returns(),
        "a2c_discrete": a2c(True),
        "a2c_continuous": a2c(False),
        "lstm_ppo": recurrent_ppo(nn.LSTM, 2),
        "gru_ppo": recurrent_ppo(nn.GRU, 1),
    }
    with patch("stable_baselines3.common.policies.preprocess_obs", lambda obs, *_, **__: obs):  # no float32
        cases["sde_ppo"] = sde_ppo()
    tensors = {
        f"{case}.{name}": (x.float() if x.is_floating_point() else x).contiguous()
        for case, named in cases.items()
        for name, x in named.items()
    }
    save_file(tensors, Path(__file__).parent / "equations.safetensors")


if __name__ == "__main__":
    main()
