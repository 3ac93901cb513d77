"""The keywords, for type checkers and editors. scripts/write_options.py writes this file."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from tachy._training import AnyPath


class Agent(TypedDict, total=False):
    out: AnyPath | None
    overwrite: bool
    eval_env: Any
    metrics: Sequence[str]
    preset: bool
    actor: str | Callable[..., Any]
    critic: str | Callable[..., Any]
    eval_episodes: float
    steps: float
    seed: float | None
    threads: float
    device: str
    precision: str
    deterministic: bool
    eval_every: float
    checkpoint_every: float
    log_every: float
    learning_rate: float
    gamma: float
    net_arch: Sequence[int]
    activation: str
    init: str
    n_steps: float
    n_envs: float
    normalize_obs: bool
    normalize_reward: bool
    learning_rate_schedule: str
    schedule_steps: float
    encoder: str | Callable[..., Any]
    features_dim: float
    normalize_images: bool
    action_masks: bool
    layer_norm: bool
    weight_decay: float


class OffPolicy(Agent, total=False):
    buffer_size: float
    learning_starts: float
    batch_size: float
    train_freq: float
    gradient_steps: float
    replay: str | Callable[..., Any]
    prioritized_replay_alpha: float
    prioritized_replay_beta0: float
    prioritized_replay_eps: float
    n_sampled_goal: float
    goal_selection_strategy: str


class OnPolicy(Agent, total=False):
    gae_lambda: float
    normalize_advantage: bool
    log_std_init: float
    critic_net_arch: Sequence[int]
    share_features_extractor: bool
    use_sde: bool
    sde_sample_freq: float
    recurrent: str
    lstm_hidden_size: float
    n_lstm_layers: float
    sequence_length: float
    shared_lstm: bool


class SAC(OffPolicy, total=False):
    tau: float
    ent_coef: float | str
    target_entropy: float | str
    n_critics: float
    critic_net_arch: Sequence[int]
    share_features_extractor: bool
    use_sde: bool
    sde_sample_freq: float
    log_std_init: float


class TQC(OffPolicy, total=False):
    tau: float
    ent_coef: float | str
    target_entropy: float | str
    n_critics: float
    n_quantiles: float
    top_quantiles_to_drop_per_net: float
    critic_net_arch: Sequence[int]
    share_features_extractor: bool
    use_sde: bool
    sde_sample_freq: float
    log_std_init: float


class CrossQ(OffPolicy, total=False):
    policy_delay: float
    ent_coef: float | str
    target_entropy: float | str
    n_critics: float
    batch_norm_momentum: float
    renorm_warmup_steps: float
    critic_net_arch: Sequence[int]
    share_features_extractor: bool
    use_sde: bool
    sde_sample_freq: float
    log_std_init: float


class TD3(OffPolicy, total=False):
    tau: float
    policy_delay: float
    target_policy_noise: float
    target_noise_clip: float
    n_critics: float
    noise_type: str
    noise_std: float
    critic_net_arch: Sequence[int]
    share_features_extractor: bool


class DDPG(OffPolicy, total=False):
    tau: float
    noise_type: str
    noise_std: float
    critic_net_arch: Sequence[int]
    share_features_extractor: bool


class DQN(OffPolicy, total=False):
    tau: float
    target_update_interval: float
    exploration_fraction: float
    exploration_initial_eps: float
    exploration_final_eps: float
    max_grad_norm: float
    double_q: bool
    dueling: bool
    n_quantiles: float


class PPO(OnPolicy, total=False):
    batch_size: float
    n_epochs: float
    clip_range: float
    clip_range_schedule: str
    clip_range_vf: float
    ent_coef: float
    vf_coef: float
    max_grad_norm: float
    target_kl: float


class A2C(OnPolicy, total=False):
    ent_coef: float
    vf_coef: float
    max_grad_norm: float
    rms_prop_eps: float


class TRPO(OnPolicy, total=False):
    batch_size: float
    n_critic_updates: float
    target_kl: float
    kl_reduction: str
    cg_max_steps: float
    cg_damping: float
    line_search_max_iter: float
    line_search_shrinking_factor: float


class VPG(OnPolicy, total=False):
    critic_learning_rate: float
    n_critic_updates: float
    ent_coef: float


class PQN(Agent, total=False):
    gae_lambda: float
    batch_size: float
    n_epochs: float
    exploration_fraction: float
    exploration_initial_eps: float
    exploration_final_eps: float
    max_grad_norm: float
    recurrent: str
    lstm_hidden_size: float
    n_lstm_layers: float
    sequence_length: float


class Fit(TypedDict, total=False):
    epochs: float
    max_steps: float
    batch_size: float
    learning_rate: float
    schedule: str
    momentum: float
    weight_decay: float
    label_smoothing: float
    augment: bool
    flip: str
    sync_batch_norm: bool
    seed: float | None
    threads: float
    precision: str
    deterministic: bool
    eval_every: float
    checkpoint_every: float
    log_every: float


class WideResNet(Fit, total=False):
    classes: float
    model: str
    dropout: float
    conv_algo: str
    layout: str
    device: str
