"""Writes algorithms.safetensors: updates of TD3, DDPG, DQN, PPO, TRPO and VPG by PyTorch in float64.

All but VPG are the train() of Stable-Baselines3 or sb3-contrib, on batches given here. Under each case's name
are its data, tachy's state "before." and "after.", and its "figures". Adam's step hides the scale of a
gradient, so its running means are part of "after.".
"""

from pathlib import Path
from unittest.mock import patch

import torch
from gymnasium import Env
from gymnasium.spaces import Box, Discrete
from make_sac import ACTIONS, BATCH, KEY, OBS, descend, noise
from safetensors.torch import save_file
from sb3_contrib import TRPO
from stable_baselines3 import DDPG, DQN, PPO, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import Distribution as Wrapper
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples, RolloutBufferSamples
from torch import Tensor, nn, optim
from torch.distributions import Categorical, Distribution, Independent, Normal, kl_divergence

CHOICES, WIDTH, UPDATES = 4, 6, 4
RATE, TAU, GAMMA = 0.03, 0.1, 0.9

Named = dict[str, Tensor]


def randn(*shape: int) -> Tensor:
    """Values that float32 holds exactly."""
    return torch.randn(shape).double()


def prefixed(prefix: str, tensors: Named) -> Named:
    return {prefix + name: x.detach().clone() for name, x in tensors.items()}


def new_model(algorithm: type[BaseAlgorithm], discrete: bool, **options: object) -> BaseAlgorithm:
    """Every weight is drawn anew, so no target equals its network, and no policy is near uniform."""
    env: Env[object, object] = Env()  # It has the landers' spaces, and never steps.
    env.observation_space = Box(-1, 1, (OBS,))
    env.action_space = Discrete(CHOICES) if discrete else Box(-1, 1, (ACTIONS,))
    model = algorithm("MlpPolicy", env, RATE, policy_kwargs={"net_arch": [WIDTH]}, seed=0, **options)
    model.set_logger(Logger(None, []))
    for p in model.policy.double().parameters():
        p.data = randn(*p.shape) / 2
    return model


def logged(model: BaseAlgorithm, *names: str) -> list[float]:
    return [float(model.logger.name_to_value["train/" + name]) for name in names]


def layers(name: str, *modules: nn.Module) -> Named:
    linears = [m for module in modules for m in module.modules() if isinstance(m, nn.Linear)]
    return {f"{name}.layers.{i}.{k}": p for i, m in enumerate(linears) for k, p in m.named_parameters()}


def means(name: str, adam: optim.Optimizer, parameters: Named) -> Named:
    return {f"{name}.mean.{i}": adam.state[p]["exp_avg"] for i, p in enumerate(parameters.values())}


def replay(model: BaseAlgorithm, action: Tensor) -> Named:
    data = {
        "obs": randn(UPDATES, BATCH, OBS),
        "action": action.double(),
        "reward": randn(UPDATES, BATCH),
        "next_obs": randn(UPDATES, BATCH, OBS),
        "terminated": (torch.rand(UPDATES, BATCH) < 0.2).double(),
    }
    batches = zip(*data.values(), strict=True)

    def sample(*_: object, **__: object) -> ReplayBufferSamples:
        obs, action, reward, next_obs, terminated = next(batches)
        return ReplayBufferSamples(obs, action, next_obs, terminated[:, None], reward[:, None])

    model.replay_buffer.sample = sample
    return data


def deterministic(algorithm: type[TD3], **options: float) -> Named:
    model = new_model(algorithm, False, buffer_size=1, tau=TAU, gamma=GAMMA, **options)
    actor, critics, targets = layers("actor", model.actor), {}, layers("actor_target", model.actor_target)
    for i, q in enumerate(model.critic.q_networks):
        critics |= layers(f"critics.q{i + 1}", q)
        targets |= layers(f"targets.q{i + 1}", model.critic_target.q_networks[i])
    case = replay(model, torch.rand(UPDATES, BATCH, ACTIONS) * 2 - 1)
    case |= prefixed("before.", actor | critics | targets | {"rng": torch.tensor([KEY, 0])})
    figures = []
    for i in range(UPDATES):
        with patch.object(Tensor, "normal_", lambda _, mean, std, draw=i: mean + std * noise(draw)):
            model.train(1)
        figures.append(logged(model, "critic_loss", "actor_loss"))
    adams = means("actor_adam", model.actor.optimizer, actor)
    adams |= means("critic_adam", model.critic.optimizer, critics)
    return case | prefixed("after.", actor | critics | targets | adams) | {"figures": torch.tensor(figures)}


def dqn(double_q: bool) -> Named:
    model = new_model(DQN, True, buffer_size=1, gamma=GAMMA, max_grad_norm=0.2)
    target = model.q_net_target
    q = layers("actor", model.q_net)
    weights = q | layers("target", target)
    if double_q:  # train() takes the greatest column, so it is given only that of the network's choice.
        model.q_net_target = lambda obs: target(obs).gather(1, model.q_net(obs).argmax(1, keepdim=True))
    case = replay(model, torch.randint(CHOICES, (UPDATES, BATCH, 1))) | prefixed("before.", weights)
    figures = []
    for _ in range(UPDATES):
        model.train(1)
        assert was_clipped(q, model.max_grad_norm)
        figures.append(logged(model, "loss"))
    after = weights | means("adam", model.policy.optimizer, q)
    return case | prefixed("after.", after) | {"figures": torch.tensor(figures)}


def was_clipped(parameters: Named, limit: float) -> bool:
    return abs(nn.utils.get_total_norm([p.grad for p in parameters.values()]).item() - limit) < 1e-5


def actor_and_critic(model: BaseAlgorithm) -> tuple[Named, Named]:
    policy = model.policy
    actor = layers("actor", policy.mlp_extractor.policy_net, policy.action_net)
    if hasattr(policy, "log_std"):
        actor["actor.log_std"] = policy.log_std
    return actor, layers("critic", policy.mlp_extractor.value_net, policy.value_net)


def rollout(model: BaseAlgorithm, drift: float = 0) -> Named:
    """`drift` is how far the policy and the critic seem to have moved since they played."""
    obs = randn(BATCH, OBS)
    with torch.no_grad():
        action, value, log_prob = model.policy(obs)
    data = {
        "obs": obs,
        "action": action.reshape(BATCH, -1),
        "value": value[:, 0] + drift * randn(BATCH),
        "log_prob": log_prob + drift * randn(BATCH),
        "advantage": 2 * randn(BATCH) + 1,
        "returns": randn(BATCH),
    }
    data = {name: x.float().double() for name, x in data.items()}
    model.rollout_buffer.get = lambda batch_size: [RolloutBufferSamples(*data.values())]
    return data


def ppo(discrete: bool, **options: float) -> Named:
    model = new_model(PPO, discrete, n_epochs=3, ent_coef=0.1, vf_coef=0.7, **options)
    actor, critic = actor_and_critic(model)
    case = rollout(model, 0.2) | prefixed("before.", actor | critic)
    model.train()
    figures = logged(model, "policy_gradient_loss", "value_loss", "entropy_loss", "clip_fraction")
    figures[2] *= -1
    assert 0.2 < figures[3] < 0.8 and was_clipped(actor | critic, model.max_grad_norm)
    after = actor | critic | means("adam", model.policy.optimizer, actor | critic)
    return case | prefixed("after.", after) | {"figures": torch.tensor(figures)}


def joint(distribution: Distribution) -> Distribution:
    return Independent(distribution, 1) if isinstance(distribution, Normal) else distribution


def trpo(discrete: bool, tries: int, **options: float) -> Named:
    """`tries` is how many lengths of step the case is meant to need."""
    model = new_model(TRPO, discrete, n_critic_updates=3, cg_max_steps=5, **options)
    actor, critic = actor_and_critic(model)
    case = rollout(model) | prefixed("before.", actor | critic)

    # sb3-contrib averages the divergence over an action's dimensions, and this sums it, as the paper does.
    # The order is sb3-contrib's: the paper's KL(old || new) has the same Hessian but other values.
    def divergence(new: Wrapper, old: Wrapper) -> Tensor:
        return kl_divergence(joint(new.distribution), joint(old.distribution))

    with (
        patch("sb3_contrib.trpo.trpo.kl_divergence", side_effect=divergence) as calls,
        patch("torch.randn_like", torch.zeros_like),  # Conjugate gradients start from 0, not from noise.
    ):
        model.train()
    assert calls.call_count == 1 + tries and logged(model, "is_line_search_success") == [1]
    # The objective starts at the mean of the standardised advantages, which is 0, so it is also the gain.
    figures = logged(model, "policy_objective", "kl_divergence_loss", "value_loss")
    figures.insert(2, model.line_search_shrinking_factor ** (tries - 1))
    after = actor | critic | means("critic_adam", model.policy.optimizer, critic)
    return case | prefixed("after.", after) | {"figures": torch.tensor(figures)}


def mlp(weights: Named, obs: Tensor) -> Tensor:
    w1, b1, w2, b2, *_ = weights.values()
    return (obs @ w1.T + b1).tanh() @ w2.T + b2


def vpg(discrete: bool) -> Named:
    """Spinning Up's, with an entropy bonus. The model gives only the first weights and the rollout."""
    model = new_model(PPO, discrete)
    actor, critic = actor_and_critic(model)
    case = rollout(model, 0.2) | prefixed("before.", actor | critic)
    actor_adam, critic_adam = optim.Adam(actor.values(), RATE), optim.Adam(critic.values(), 0.02)
    outputs = mlp(actor, case["obs"])
    pi = Categorical(logits=outputs) if discrete else joint(Normal(outputs, actor["actor.log_std"].exp()))
    # The deviation divides by n - 1, as in Stable-Baselines3; Spinning Up's divides by n.
    advantage = (case["advantage"] - case["advantage"].mean()) / case["advantage"].std()
    loss = -(pi.log_prob(case["action"].squeeze(1)) * advantage).mean()
    entropy = pi.entropy().mean()
    descend(actor_adam, loss - 0.1 * entropy)
    value_losses = []
    for _ in range(3):
        value_losses.append((mlp(critic, case["obs"])[:, 0] - case["returns"]).square().mean())
        descend(critic_adam, value_losses[-1])
    figures = torch.stack([loss, entropy, torch.stack(value_losses).mean()]).detach()
    adams = means("actor_adam", actor_adam, actor) | means("critic_adam", critic_adam, critic)
    return case | prefixed("after.", actor | critic | adams) | {"figures": figures}


def fisher(discrete: bool) -> Named:
    """Vectors times the mean of J^T M J, with M the distribution's Fisher matrix in its own parameters."""
    actor, _ = actor_and_critic(new_model(TRPO, discrete))
    flat = nn.utils.parameters_to_vector(actor.values()).detach()

    def outputs(flat: Tensor, obs: Tensor) -> Tensor:
        parts = flat.split([p.numel() for p in actor.values()])
        weights = {name: x.view_as(actor[name]) for name, x in zip(actor, parts, strict=True)}
        return mlp(weights, obs) if discrete else torch.cat([mlp(weights, obs), weights["actor.log_std"]])

    obs, vectors = randn(BATCH, OBS), randn(3, len(flat))
    matrix = torch.zeros(len(flat), len(flat), dtype=torch.float64)
    for row in obs:
        y, jacobian = outputs(flat, row), torch.func.jacrev(outputs)(flat, row)
        if discrete:
            metric = y.softmax(0).diag() - y.softmax(0).outer(y.softmax(0))
        else:
            metric = torch.cat([(-2 * y[ACTIONS:]).exp(), torch.full((ACTIONS,), 2)]).diag()
        matrix += jacobian.T @ metric @ jacobian / BATCH
    return prefixed("before.", actor) | {"obs": obs, "vectors": vectors, "products": vectors @ matrix}


def main() -> None:
    with patch("stable_baselines3.common.policies.preprocess_obs", lambda obs, *_, **__: obs):  # no float32
        cases = {
            "td3": deterministic(TD3, target_policy_noise=0.4, target_noise_clip=0.5),
            "ddpg": deterministic(DDPG),
            "dqn": dqn(False),
            "double_dqn": dqn(True),
            "ppo_discrete": ppo(True),
            "ppo_continuous": ppo(False),
            "ppo_clipped_value": ppo(False, clip_range_vf=0.2),
            "trpo_discrete": trpo(True, 1),
            "trpo_continuous": trpo(False, 1),
            "trpo_no_gain": trpo(False, 3, target_kl=16),
            "trpo_too_far": trpo(False, 2, target_kl=0.01, cg_damping=0),
            "vpg_discrete": vpg(True),
            "vpg_continuous": vpg(False),
            "fisher_discrete": fisher(True),
            "fisher_continuous": fisher(False),
        }
    tensors = {
        f"{case}.{name}": x.float() if x.is_floating_point() else x
        for case, named in cases.items()
        for name, x in named.items()
    }
    save_file(tensors, Path(__file__).parent / "algorithms.safetensors")


if __name__ == "__main__":
    main()
