"""Times PyTorch on the work of Sac::update, sampling included, and prints a line of JSON for each variant."""

import copy
import math
from functools import partial
from typing import NamedTuple

import torch
from peer_gpu_timing import Step, allow_tf32, measure, modes, parser_with_options, report
from torch import Tensor, nn
from torch.nn import functional

BUFFER_ROWS = 50_000
LEARNING_RATE = 3e-4
GAMMA = 0.99
TAU = 0.005
# The constants of the normal density and of the logarithm of tanh's slope.
LOG_PROB_OFFSET = 0.5 * math.log(2 * math.pi) + 2 * math.log(2)


class Sizes(NamedTuple):
    obs: int
    action: int
    width: int
    batch: int


WORKLOADS = {
    "sac-small": Sizes(3, 1, 64, 100),
    "sac-lander": Sizes(8, 2, 64, 64),
    "sac-wide": Sizes(8, 2, 256, 256),
}


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.ReLU(True),
        nn.Linear(width, width),
        nn.ReLU(True),
        nn.Linear(width, outputs),
    )


def sample(actor: nn.Module, obs: Tensor) -> tuple[Tensor, Tensor]:
    """Actions, and their log-probabilities as a column."""
    mean, log_stddev = actor(obs).chunk(2, -1)
    log_stddev = log_stddev.clamp(-20, 2)
    noise = torch.randn_like(log_stddev)
    x = torch.addcmul(mean, log_stddev.exp(), noise)
    log_prob = 2 * (x + functional.softplus(-2 * x)) - torch.addcmul(log_stddev, noise, noise, value=0.5)
    return x.tanh(), (log_prob - LOG_PROB_OFFSET).sum(-1, keepdim=True)


def min_q(critics: nn.ModuleList, obs: Tensor, action: Tensor) -> Tensor:
    pair = torch.cat([obs, action], -1)
    return torch.minimum(critics[0](pair), critics[1](pair))


def minimize(adam: torch.optim.Optimizer, loss: Tensor) -> None:
    """Takes an optimizer step. Passing `inputs` skips the gradients of the other networks' weights."""
    adam.zero_grad()
    torch.autograd.backward(loss, inputs=adam.param_groups[0]["params"])
    adam.step()


def update_step(sizes: Sizes, device: str) -> Step:
    torch.manual_seed(0)
    with torch.device(device):
        actor = mlp(sizes.obs, sizes.width, 2 * sizes.action)
        critics = nn.ModuleList(mlp(sizes.obs + sizes.action, sizes.width, 1) for _ in range(2))
        log_alpha = torch.zeros(1, requires_grad=True)
        # A row is an observation, the action, the next observation, the reward and whether the episode ended.
        columns = [sizes.obs + sizes.action, sizes.obs, 1, 1]
        buffer = 2 * torch.rand(BUFFER_ROWS, sum(columns)) - 1
        buffer[:, -1] = torch.rand(BUFFER_ROWS) < 0.01
    targets = copy.deepcopy(critics).requires_grad_(False)
    target_weights: list[Tensor] = list(targets.parameters())
    critic_weights: list[Tensor] = list(critics.parameters())
    actor_adam, critic_adam, alpha_adam = (
        torch.optim.Adam(weights, LEARNING_RATE, fused=True, capturable=device == "cuda")
        for weights in (list(actor.parameters()), critic_weights, [log_alpha])
    )

    def step() -> Tensor:
        with torch.no_grad():
            rows = buffer.index_select(0, torch.randint(BUFFER_ROWS, (sizes.batch,), device=device))
            pair, next_obs, reward, terminated = torch.split(rows, columns, -1)
            obs = pair[:, : sizes.obs]
            alpha = log_alpha.exp()
            action, log_prob = sample(actor, next_obs)
            next_value = min_q(targets, next_obs, action) - alpha * log_prob
            target = torch.addcmul(reward, 1 - terminated, next_value, value=GAMMA)
        first, second = (functional.mse_loss(critic(pair), target) for critic in critics)
        critic_loss = 0.5 * (first + second)
        minimize(critic_adam, critic_loss)
        with torch.no_grad():
            torch._foreach_lerp_(target_weights, critic_weights, TAU)

        action, log_prob = sample(actor, obs)
        actor_loss = (alpha * log_prob - min_q(critics, obs, action)).mean()
        minimize(actor_adam, actor_loss)
        minimize(alpha_adam, (log_alpha * (sizes.action - log_prob.detach().mean())).squeeze())
        return critic_loss.detach() + actor_loss.detach()

    return step


def main() -> None:
    parser = parser_with_options(__doc__, batch_size=None)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    options = parser.parse_args()
    allow_tf32(False)

    def timed(workload: str, mode: str) -> dict[str, float]:
        sizes = WORKLOADS[workload]
        step = update_step(sizes._replace(batch=options.batch_size or sizes.batch), options.device)
        return measure(step, mode, options.device, options.seconds)

    # Graphs come last: a failed capture can leave the device's random generator unusable.
    for mode in modes(options.device):
        for workload in options.workloads:
            report(workload, "fp32", mode, partial(timed, workload, mode))


if __name__ == "__main__":
    main()
