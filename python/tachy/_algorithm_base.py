"""What an algorithm of the user's own calls in any loop: the protected part of rl/agent.h."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, overload

from tachy import _core, nn
from tachy._core import Critics, InputError, Network, NetworkSpec, Tensor
from tachy._misuse import FixedOptions
from tachy._parts import Parts
from tachy._subclasses import VIRTUALS
from tachy.typing import DTypeLike, ShapeLike, TensorLike

# A function from a spec and a generator to a head, a result of mlp_maker(), or None for the options' head.
Maker = Callable[[NetworkSpec, _core.Rng], nn.Module] | _core.NetworkMaker | None
# The values of an update's metrics: a vector, or a scalar for each.
Metrics = Tensor | Sequence[Tensor]
Value = TypeVar("Value")
AnyModule = TypeVar("AnyModule", bound=nn.Module)
AnyOptimizer = TypeVar("AnyOptimizer", bound=nn.Optimizer)


class attribute(Generic[Value]):
    """A read-only property that an attribute of the same name may hide."""

    def __init__(self, get: Callable[[Any], Value]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> attribute[Value]: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Value: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self._get(instance)


class OnlyInSubclass(InputError, AttributeError):
    """A part of the interface for algorithms was used on a built-in one."""


class AlgorithmBase(FixedOptions):
    #: The names of the values that an update gives. For a built-in algorithm, those after its own.
    metric_names: ClassVar[Sequence[str]] = ()
    #: A subclass assigns it in setup(), unless its base class has one.
    policy: Any
    _parts: Parts

    if TYPE_CHECKING:

        @property
        def options(self) -> Any: ...
    else:

        def __setattr__(self, name: str, value: object) -> None:
            algorithm = vars(self)["_parts"].algorithm if "_parts" in vars(self) else None
            if algorithm is not None and name in algorithm.members:
                raise InputError(f"the training loop keeps using its own {name}; give yours another name")
            if name in VIRTUALS and callable(value) and hasattr(type(self), name):
                raise InputError(f"the training loop would not call this {name}(); define it in a subclass")
            if algorithm is not None and algorithm.is_setting_up:
                object.__setattr__(self, name, value)
            else:
                super().__setattr__(name, value)

    @attribute
    def _algorithm(self) -> _core.Algorithm:
        raise OnlyInSubclass(
            "this is for a subclass with its own setup(), update() or the like, from its setup() on, and not "
            "for one that only predicts"
        )

    def _in_setup(self, function: str) -> _core.Algorithm:
        core, algorithm = self._algorithm, self._parts.algorithm
        if algorithm is None or not algorithm.is_setting_up:
            raise InputError(f"call {function}() in setup(), so that a resumed or loaded agent calls it too")
        return core

    def setup(self) -> None:
        """For a subclass: makes and registers its networks, optimisers and columns."""

    def step(self) -> None:
        """For a subclass: one step of each environment, and the updates that are due. learn() calls it."""
        self._algorithm.step()

    @attribute
    def observation_space(self) -> _core.Space:
        return self._algorithm.observation_space()

    @attribute
    def action_space(self) -> _core.Space:
        return self._algorithm.action_space()

    @attribute
    def rng(self) -> _core.Rng:
        """The generator for initial weights, samples and noise. Checkpoints hold its state."""
        return self._algorithm.rng()

    @attribute
    def obs_normalizer(self) -> _core.Normalizer:
        return self._algorithm.obs_normalizer()

    @attribute
    def progress(self) -> Tensor:
        """The fraction of schedule_steps that has passed. Compiled functions see its current value."""
        return self._algorithm.progress()

    def spec_for(self, outputs: int, actions: int = 0) -> NetworkSpec:
        """The spec of a network that takes an observation, and as a Q-function `actions` more inputs."""
        return self._algorithm.spec_for(outputs, actions)

    def actor_mlp(self) -> _core.MlpOptions:
        """The actor's default head, to change and give to mlp_maker()."""
        return self._algorithm.actor_mlp()

    def critic_mlp(self) -> _core.MlpOptions:
        """The default head of other networks."""
        return self._algorithm.critic_mlp()

    def new_actor(self, maker: Maker, spec: NetworkSpec, output_gain: float = 1) -> Network:
        """The policy's network, registered as "actor". Without a maker, its head is that of the options."""
        core, makers = self._in_setup("new_actor"), self._parts.makers
        if maker is not None and "actor" in makers and maker is not makers["actor"]:
            raise InputError(
                f"{type(self).__name__} makes its own actor, so it does not use the option actor"
            )
        if callable(maker):
            makers["actor"] = maker
        return core.new_actor(maker or makers.get("actor"), spec, output_gain)

    def new_network(self, name: str, maker: Maker, spec: NetworkSpec) -> Network:
        """A network that only training needs. Without a maker, its head is that of the critics."""
        return self._in_setup("new_network").new_network(
            name, maker or self._parts.makers.get("critic"), spec
        )

    def new_target(self, name: str, maker: Maker, source: Network) -> Network:
        """A target network: a copy of `source` in eval mode. Without a maker, it has that of `source`."""
        return self._in_setup("new_target").new_target(name, maker, source)

    def new_critics(self, name: str, maker: Maker, spec: NetworkSpec, count: int) -> Critics:
        """An ensemble of Q-functions with one encoder."""
        maker = maker or self._parts.makers.get("critic")
        return self._in_setup("new_critics").new_critics(name, maker, spec, count)

    def new_targets(self, name: str, maker: Maker, source: Critics) -> Critics:
        """A target network for each of `source`."""
        return self._in_setup("new_targets").new_targets(name, maker, source)

    def new_policy(self, choose: Callable[..., Tensor], network: Network) -> _core.NetworkPolicy:
        """A policy whose actions are `choose(outputs, mask, greedy, space, rng)`.

        `outputs` is [batch, outputs] and `mask` may be None. The actions are in the environment's units.
        load() needs the same function, as `choose=`.
        """
        core = self._in_setup("new_policy")
        self._parts.makers["choose"] = choose
        return core.new_policy(network, self.options["seed"])

    def new_adam(
        self,
        name: str,
        parameters: Iterable[Tensor],
        rate: float,
        epsilon: float = 1e-8,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
    ) -> nn.Optimizer:
        """An Adam optimiser. It has the option weight_decay if any parameter is a matrix."""
        adam: nn.Optimizer = self._in_setup("new_adam").new_adam(
            name, parameters, rate, epsilon, beta1, beta2
        )
        return self._note_saved(adam)

    def add_optimizer(self, name: str, optimizer: AnyOptimizer) -> AnyOptimizer:
        """Registers any other optimiser, and returns it."""
        self._in_setup("add_optimizer").add_tensors(f"{name}.", "optimizer", optimizer.state())
        return self._note_saved(optimizer)

    def _note_saved(self, optimizer: AnyOptimizer) -> AnyOptimizer:
        assert self._parts.algorithm is not None
        self._parts.algorithm.optimizers.append(optimizer)
        return optimizer

    def add_module(self, name: str, role: str, module: AnyModule) -> AnyModule:
        """Registers a module's parameters and buffers, and returns it."""
        self._in_setup("add_module").add_tensors(f"{name}.", role, module.state())
        return module

    def add_tensor(self, name: str, role: str, tensor: Tensor) -> Tensor:
        """Registers a tensor that is updated in place, and returns it.

        The roles are "weights", "statistics", "auxiliary", "optimizer", "experience" and "loop".
        """
        if not isinstance(tensor, Tensor):
            raise InputError(f"add_tensor() takes a tensor, not {type(tensor).__name__}; see add_hooks()")
        self._in_setup("add_tensor").add_tensors("", role, {name: tensor})
        return tensor

    def add_hooks(
        self,
        prefix: str,
        role: str,
        save: Callable[[], Mapping[str, TensorLike]],
        load: Callable[[dict[str, Tensor]], object],
    ) -> None:
        """Registers Python values, which `save` gives as arrays of fixed shapes and `load` takes back."""
        self._in_setup("add_hooks").add_hooks(prefix, role, save, load)

    def add_column(
        self,
        name: str,
        shape: ShapeLike = (),
        dtype: DTypeLike = "float32",
        source: Callable[[int], TensorLike] | None = None,
    ) -> None:
        """Keeps a value with each step: `source(index of the environment)`, or by default its info[name]."""
        self._in_setup("add_column").add_column(name, shape, dtype, source)

    def scheduled(self, first: float, schedule: str) -> Tensor:
        """The current value of a quantity that starts at `first`, and is constant, linear or cosine."""
        return self._algorithm.scheduled(first, schedule)

    def exploration_noise(self, obs: Tensor) -> Tensor:
        """Standard normal noise for each environment's actions: fresh, or with use_sde from `obs`."""
        return self._algorithm.exploration_noise(obs)

    def optimizer_step(self, optimizer: nn.Optimizer, loss: Tensor, rate: float, max_norm: float = 0) -> None:
        """Steps a registered optimiser, with `rate` as the start of the learning-rate schedule.

        The gradients are averaged over the ranks, and clipped to `max_norm` unless that is 0.
        """
        self._algorithm.optimizer_step(optimizer, loss, rate, max_norm)

    def observations(self) -> Tensor:
        """The current observations, normalised: a row for each environment, as a Network takes them."""
        return self._algorithm.observations()

    def step_envs(self, actions: TensorLike) -> _core.Transitions:
        """Steps each environment with its row of `actions`, which are in its own units."""
        return self._algorithm.step_envs(actions)

    def outcomes(self) -> list[_core.Outcome]:
        """The results of the latest step in each environment."""
        return self._algorithm.outcomes()

    def note_update(self, values: Metrics, first: int = 0) -> None:
        """Counts an optimiser step, and logs `values` as the metrics from number `first` on."""
        self._algorithm.note_update(values, first)
