"""The base class of the algorithms, and resume()."""

from __future__ import annotations

import json
import math
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tachy import _core
from tachy._algorithm_base import AlgorithmBase
from tachy._core import InputError
from tachy._misuse import OptionValues, constructor
from tachy._parts import KINDS, MODEL_KEYS, Parts, is_python_name
from tachy._predict import Predictor
from tachy._spaces import Codec
from tachy._subclasses import (
    KNOWN,
    Algorithm,
    has_own_constructor,
    is_library,
    is_own_algorithm,
    known_class,
    require_same_overrides,
    warn_of_foreign_overrides,
)
from tachy._training import RENAMED, AnyPath, Session, describe_options, full_path, settings_of

if TYPE_CHECKING:
    import gymnasium
    from typing_extensions import Never, Self

    from tachy._pettingzoo import ParallelEnv

    Env = gymnasium.Env[Any, Any]
    AnyEnv = (
        str | Env | gymnasium.vector.VectorEnv[Any, Any, Any] | ParallelEnv | Callable[[], Env | ParallelEnv]
    )

CLASSES: dict[str, type[Agent]] = {}
# The options that a loaded agent cannot change, since its weights depend on them.
FIXED_BY_WEIGHTS = ("activation", "init", "log_std_init")


def _scaling_in(labels: Mapping[str, str]) -> str:
    """Describes how a model with this metadata scales the bytes in its observations."""
    leaves = json.loads(labels.get("observation_space", "[]"))
    scaled = [f"{x['name'] or 'bytes'} divided by {x['high']}" for x in leaves if x["type"] == "bytes"]
    return " and ".join(scaled) or "no scaling"


class Agent(AlgorithmBase):
    """An algorithm with its environments, or a loaded policy. One thread at a time may use it.

    For an algorithm with a loop of its own, derive from it, and write setup() and step().
    """

    algo: ClassVar[str]
    #: The scores of its latest evaluation.
    evaluation: dict[str, float]
    _own_options: OptionValues | None = None

    # Attributes that may not be assigned: keywords and Stable-Baselines3's names. Subclasses add more.
    _option_names: ClassVar[set[str]] = {"out", "overwrite", "eval_env", *RENAMED}
    _option_names |= {"lr", "lr_schedule", "exploration_rate", "policy", "replay_buffer"}
    _to_change_option = "give options to the constructor, or to load(path, env) after save(path)"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Any) -> None:
        self._make(env, options, misplaced=misplaced)

    def __init_subclass__(cls) -> None:
        if not is_library(cls):
            KNOWN[cls.__module__, cls.__qualname__] = cls
        if "algo" in vars(cls) and cls.algo not in CLASSES:
            CLASSES[cls.algo] = cls
            options = _core.agent_options(cls.algo)
            cls._option_names.update(option.name for option in options)
            cls.__doc__ = f"{cls.__doc__}\n{Agent._make.__doc__}{describe_options(options)}"

    def _make(
        self,
        env: AnyEnv,
        options: Mapping[str, Any],
        stored: Mapping[str, Any] | None = None,
        misplaced: Sequence[object] = (),
    ) -> None:
        """
        env: An id, a gymnasium.Env, a VectorEnv, a PettingZoo ParallelEnv, or a function that makes one. An
            id starts from its tuned preset, if it has one, and runs natively if it can.
        out: A folder for the run: config, metrics, checkpoints and model. `overwrite` replaces a run that it
            holds.
        eval_env: The environment to evaluate on, if `env` is not an id or a function.
        metrics: The names of extra metrics, for record().
        encoder, actor, critic, replay: Each may be a function that makes a part of your own.
        """
        options = dict(options)
        out, eval_env = options.pop("out", None), options.pop("eval_env", None)
        overwrite, metrics = bool(options.pop("overwrite", False)), options.pop("metrics", None) or ()
        if misplaced:
            raise InputError(
                "give the environment first, without a policy such as 'MlpPolicy', and all else by keyword"
            )
        warn_of_foreign_overrides(type(self))
        parts = Parts()
        parts.take(options)
        if is_own_algorithm(type(self)):
            parts.agent, parts.algorithm = self, Algorithm(type(self))
        given = settings_of(options)
        if "algo" in given:
            raise InputError("the class names the algorithm, so leave out algo")
        settings = {**(stored or {}), **given, "algo": parts.algorithm.name if parts.algorithm else self.algo}
        parts.require({kind: settings.get(kind) for kind in KINDS})
        if isinstance(env, str) and eval_env is None:
            engine = _core.Agent(settings | {"env": env}, stored is None, None, 0, None, parts)
        else:
            engine = self._engine_for_python_env(env, eval_env, settings, given, stored is None, parts)
        self._set_engine(engine, parts)
        resolved = engine.settings()
        self._refuse_ineffective_keywords(given, resolved, out is not None, overwrite, eval_env is not None)
        self._budget = resolved["steps"]
        self._schedule_end = self._budget if "steps" in given else 0
        self._was_asked_to_evaluate = (
            eval_env is not None or "eval_episodes" in given or resolved["eval_every"] != 0
        )
        for name in [metrics] if isinstance(metrics, str) else metrics:
            engine.declare(name)
        self._folder, self._overwrite = None if out is None else full_path(out), overwrite

    def _refuse_ineffective_keywords(
        self,
        given: Mapping[str, Any],
        resolved: Mapping[str, Any],
        has_folder: bool,
        overwrite: bool,
        has_eval_env: bool,
    ) -> None:
        """Refuses a keyword that would have no effect, given the other options."""
        defaults = {
            option.name: option.value for option in _core.agent_options(resolved["algo"], self._parts)
        }
        asked = {name for name in given if resolved[name] != defaults[name]}
        if not has_folder and overwrite:
            raise InputError("overwrite is for a run's folder; give that as out")
        if not has_folder and "checkpoint_every" in asked and resolved["checkpoint_every"] != 0:
            raise InputError("checkpoint_every needs a folder to write to; give that as out")
        if resolved["eval_episodes"] == 0 and (has_eval_env or "eval_every" in asked):
            name = "eval_env" if has_eval_env else "eval_every"
            raise InputError(f"{name} would have no effect, since eval_episodes is 0")
        if "target_entropy" in asked and resolved.get("ent_coef", "auto") != "auto":
            raise InputError("target_entropy would have no effect, since ent_coef is fixed")

    @staticmethod
    def _engine_for_python_env(
        env: Any,
        eval_env: Any,
        settings: dict[str, Any],
        given: Mapping[str, Any],
        is_new: bool,
        parts: Parts,
    ) -> _core.Agent:
        from tachy import _envs

        if isinstance(env, str):
            raise InputError(
                "with an id, evaluation is on the same id; to give an eval_env, make both with "
                "gymnasium.make()"
            )
        source = _envs.source_of(env)
        if source.count is not None:
            if given.get("n_envs", source.count) != source.count:
                raise InputError(
                    f"n_envs is {given['n_envs']!r}, but env holds {source.count}; for another number, give "
                    "an id or a function that makes one"
                )
            settings["n_envs"] = source.count
        elif source.first.count > 1:
            settings.setdefault("n_envs", source.first.count)
        settings["env"] = source.name
        settings.setdefault("preset", False)
        if eval_env is None and source.count is None and settings.get("eval_episodes") != 0:
            eval_env = env
        evaluation = None
        if eval_env is not None:
            evaluated = _envs.source_of(_envs.make_by_id(eval_env) if isinstance(eval_env, str) else eval_env)
            evaluation = evaluated.first
            if evaluated.name != source.name:  # no single id can recreate both
                settings["env"] = source.placeholder
        if evaluation is not None and evaluation.labels() != source.first.labels():
            raise InputError("eval_env must have the spaces of env")
        if getattr(evaluation, "unwrapped", 0) is getattr(source.first, "unwrapped", 1):
            raise InputError("evaluation needs an environment of its own, and was given the one that trains")
        if evaluation is not None:
            evaluation.trainer = source.first
        if evaluation is None and "eval_episodes" not in settings.keys() - given.keys():
            if given.get("eval_episodes", given.get("eval_every", 0)) != 0:
                raise InputError("evaluation needs an environment of its own; give eval_env")
            settings["eval_episodes"] = 0
        parts.observation_space = source.first.observations.space
        return _core.Agent(settings, is_new, source.make, source.first.observations.size, evaluation, parts)

    def _set_engine(self, engine: _core.Agent, parts: Parts) -> None:
        self._engine, self._parts = engine, parts
        self._predictor = Predictor(engine)
        # The option `steps`, and the step at which schedules end unless a call goes further.
        self._budget = self._schedule_end = 0
        # The steps by which learn() calls have overshot their ends, since several environments step together.
        self._overshoot = 0
        self._folder = None
        self._has_run: bool = False
        self._overwrite = self._was_asked_to_evaluate = False
        # The seed and device of an agent that only predicts.
        self._policy_options: dict[str, Any] = {}
        self.evaluation = {}

    def _require_spaces_of(self, saved: _core.SavedAgent, path: AnyPath) -> None:
        """Refuses a saved agent whose spaces differ. The engine itself compares the action bounds."""

        def outline(codec: Codec) -> str:
            starts = [start for part in codec.parts for start in part.starts]
            return codec.outline() + (f" from {starts}" if any(starts) else "")

        stored = saved.labels()
        for name, own in (("observation", self._predictor.observations), ("action", self._predictor.actions)):
            theirs = Codec.from_json(stored[f"{name}_parts"]) if f"{name}_parts" in stored else own
            if outline(theirs) != outline(own):
                raise InputError(f"{path} has the {name}s {outline(theirs)}, and env has {outline(own)}")
        trained, now = _scaling_in(stored), _scaling_in(self._engine.labels())
        if trained != now:
            raise InputError(
                f"{path} was trained on observations with {trained}, and would now get them with {now}; keep "
                "the type and the upper bound of their space, and the option normalize_images"
            )

    def _load_wrapper_statistics(self, saved: _core.SavedAgent, path: AnyPath) -> str:
        """Loads saved statistics into the normalizing wrappers. Returns a message if one is missing."""
        if not (adapters := self._engine.training_adapters()):
            return ""
        from tachy import _envs

        names = ", ".join(_envs.load_saved_statistics(saved, adapters))
        return names and f"{path} was trained under a normalizing wrapper (with {names}) that env lacks"

    @classmethod
    def _class_for(cls, algo: str | None, path: AnyPath) -> type[Self]:
        if cls is not Agent and is_own_algorithm(cls) and is_python_name(algo):
            return cls
        if cls is not Agent and algo not in (None, getattr(cls, "algo", None)):
            raise InputError(
                f"{path} is of {algo if is_python_name(algo) else str(algo).upper()}, not of "
                f"{cls.__name__}; tachy.load() takes any"
            )
        found: Any = (CLASSES.get(algo or "") or known_class(algo or "") or Agent) if cls is Agent else cls
        return found  # type: ignore[no-any-return]

    @constructor
    def load(cls, path: AnyPath, env: AnyEnv | None = None, **options: Any) -> Self:
        """A new agent from a model file, or from that of a run's folder.

        Without `env` it only predicts, and takes the options `seed` and `device`. With one it continues
        training from the weights, optimisers and normalisers, at step 0 with an empty buffer, and takes any
        options that keep their shapes. It takes no random warm-up actions.

        It imports nothing that the file names, so give the makers of your own parts again, such as `encoder`.
        """
        if env is not None:
            return cls._load_to_learn(path, env, options)
        parts = Parts()
        parts.take(options, tuple(MODEL_KEYS))
        # The makers that only training needs are passed over, so that one set of keywords serves all calls.
        makers = [
            name
            for name in (*KINDS, "choose")
            if callable(options.get(name)) or is_python_name(options.get(name))
        ]
        options = {name: value for name, value in options.items() if name not in makers}
        if others := [name for name in options if name not in ("seed", "device")]:
            raise InputError(
                f"without an env, load() takes only seed and device, and not {', '.join(others)}"
            )
        settings: dict[str, Any] = {"seed": 0, "device": "cpu"} | settings_of(options)
        engine = _core.Agent(path, settings["seed"], settings["device"], parts)
        kind = cls._class_for(engine.labels().get("algo"), path)
        agent = kind.__new__(kind)
        agent._set_engine(engine, parts)
        agent._policy_options = settings
        return agent

    @classmethod
    def _load_to_learn(cls, path: AnyPath, env: AnyEnv, options: Mapping[str, Any]) -> Self:
        if options.get("preset"):
            raise InputError("a loaded agent starts from its own options, and not from a preset")
        saved = _core.SavedAgent(path, resumes=False)
        # The old run's evaluation options do not carry over.
        stored = {name: value for name, value in saved.settings().items() if not name.startswith("eval_")}
        if "exploration_final_eps" in stored:
            given = settings_of({name: value for name, value in options.items() if name not in KINDS})
            stored["exploration_initial_eps"] = (stored | given)["exploration_final_eps"]
        if isinstance(options.get("net_arch"), Mapping):  # it gives the critics' widths too
            stored.pop("critic_net_arch", None)
        agent = cls._uninitialized(stored.get("algo"), path)
        agent._make(env, options, stored | {"device": "auto"})
        for name, value in agent._engine.settings().items():
            if name in FIXED_BY_WEIGHTS and value != stored.get(name, value):
                raise InputError(f"the weights in {path} have {name}={stored[name]}, which cannot be changed")
        agent._require_spaces_of(saved, path)
        agent._engine.start_from(saved)
        if missing := agent._load_wrapper_statistics(saved, path):
            warnings.warn(f"{missing}, so it will see values of another scale", stacklevel=3)
        return agent

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle holds the current policy. It predicts the same, and has no environment."""
        with tempfile.TemporaryDirectory() as folder:
            self._engine.save(Path(folder, "model"), only_policy=True)
            model = Path(folder, "model").read_bytes()
        options = {name: self.options[name] for name in ("seed", "device")}
        of_training = self._parts.algorithm.attributes if self._parts.algorithm else ()
        return {name: value for name, value in vars(self).items() if name not in of_training} | {
            "_engine": (model, self._engine.sampler_state()),
            "_policy_options": options,
            "_parts": {kind: maker for kind, maker in self._parts.makers.items() if kind in MODEL_KEYS},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        model, sampler_state = state["_engine"]
        parts = Parts()
        parts.makers = dict(state.get("_parts", {}))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model").write_bytes(model)
            engine = _core.Agent(Path(folder, "model"), **state["_policy_options"], parts=parts)
        engine.set_sampler_state(sampler_state)
        vars(self).update(state, _engine=engine, _parts=parts)

    @classmethod
    def _uninitialized(cls, algo: str | None, path: AnyPath) -> Self:
        """An empty instance of the class that can continue training a saved agent."""
        if (kind := cls._class_for(algo, path)) is Agent:
            if is_python_name(algo):
                raise InputError(
                    f"{path} is of the class {algo}; import that first, or give it to resume() as algo="
                )
            raise InputError(f"{path} is not from one of the algorithms {', '.join(CLASSES)}")
        if is_own_algorithm(kind) and has_own_constructor(kind):
            warnings.warn(
                f"{kind.__name__}.__init__() is not called for a saved agent, which lacks whatever that "
                "sets; declare its arguments in the class Options, and do the rest in setup()",
                stacklevel=3,
            )
        return kind.__new__(kind)

    def learn(
        self,
        total_timesteps: float | None = None,
        callback: Callable[[Self], object] | Sequence[Callable[[Self], object]] | None = None,
        progress_bar: bool = False,
    ) -> Self:
        """Trains for `total_timesteps` more steps; by default, up to the option `steps`.

        Schedules span `steps` if that was given, over any number of calls; otherwise they end with this call.
        A callback runs after each step, and stops the call by returning False. After that, an exception or
        Ctrl-C, the agent can predict, be saved and continue training.
        """
        steps = self.steps
        require_same_overrides(type(self), self._parts.algorithm)
        if total_timesteps is None:
            end = self._budget
        elif (
            isinstance(total_timesteps, str)
            or not 0 <= total_timesteps < 2**62
            or total_timesteps != math.floor(total_timesteps)
        ):
            raise InputError(f"total_timesteps must be a whole number from 0, not {total_timesteps!r}")
        else:
            end = steps + int(total_timesteps)
            if steps < self._schedule_end < end <= self._schedule_end + self._overshoot:
                end = self._schedule_end
        if (
            total_timesteps is None
            and self._has_run
            and self._folder is not None
            and end <= self._schedule_end <= steps
        ):
            end = self._schedule_end  # a run that was stopped in its last evaluation must still evaluate
        elif end <= steps:
            return self
        if 0 < self._schedule_end < end and steps > 0 and self._anneals():
            warnings.warn(
                f"the schedule was to end at step {self._schedule_end} and is stretched to step {end}, so "
                "what it had lowered rises again; give steps, the total of all calls, to the constructor",
                stacklevel=2,
            )
        with Session(self, callback, progress_bar, self._folder, self._overwrite, self._has_run) as session:
            session.start(steps, end)
            schedule_end = max(self._schedule_end, end)
            evaluates = self._folder is not None or self._was_asked_to_evaluate
            try:
                self._engine.learn(end, schedule_end, evaluates, session)
            finally:
                if self.steps > steps:  # a run that fails at once leaves no files
                    self._has_run, self._schedule_end = True, schedule_end
                    self._overshoot += max(self.steps - end, 0)
        if self.updates == 0 and self.steps >= end:
            warnings.warn(
                "learn() ended before the first update; see learning_starts or n_steps", stacklevel=2
            )
        return self

    def _anneals(self) -> bool:
        """Whether a schedule is not constant, and ends with the run."""
        settings = self._engine.settings()
        schedules = {value for name, value in settings.items() if name.endswith("_schedule")}
        return settings["schedule_steps"] == 0 and schedules != {"constant"}

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one observation, or those for a batch; and the state to give to the next call.

        A recurrent policy starts from zeros where `state` is None or `episode_start` is true. Any other
        returns `state` as it was given. `action_masks` is true for each choice that is allowed.
        """
        return self._predictor(
            self._engine, observation, state, episode_start, bool(deterministic), action_masks
        )

    def save(self, path: AnyPath) -> None:
        """Writes a model file, with what load(path, env) needs to train further, but no replay buffer."""
        self._engine.save(path, only_policy=False)

    def save_checkpoint(self, path: AnyPath) -> None:
        """Writes all that tachy.resume() needs to continue bit for bit."""
        self._engine.save_checkpoint(path)

    def export_c(self, path: AnyPath) -> None:
        """Writes the greedy policy as C99: for policy.c or policy.h, policy_act(observation, action)."""
        self._engine.export_c(path)

    def export_onnx(self, path: AnyPath) -> None:
        """Writes the greedy policy, from flattened observations to flat actions."""
        self._engine.export_onnx(path)

    def record(self, name: str, value: float) -> None:
        """Adds a value to one of the metrics that were named to the constructor."""
        self._counters.record(name, float(value))

    @property
    def _counters(self) -> _core.Agent | _core.Algorithm:
        """The engine; but under the command, and during setup(), a subclass has only its C++ base."""
        return self._engine if "_engine" in vars(self) else self._algorithm

    @property
    def steps(self) -> int:
        """Environment steps, summed over all its environments."""
        return self._counters.steps()

    @property
    def num_timesteps(self) -> int:
        """`steps`, under Stable-Baselines3's name."""
        return self.steps

    @property
    def updates(self) -> int:
        return self._counters.updates()

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each metric, such as episode_return: a mean over up to `log_every` steps.

        ep_rew_mean and ep_len_mean are the mean return and length of the last 100 episodes.
        """
        return self._counters.metrics()

    @property
    def options(self) -> OptionValues:
        """Every option's resolved value, read-only. An agent that only predicts has `seed` and `device`."""
        if self._own_options is not None:
            return self._own_options
        values = self._policy_options or self._engine.settings() | {"steps": self._budget}
        return OptionValues(values, self._refuse_assignment)


def resume(path: AnyPath, env: AnyEnv | None = None, **changes: Any) -> Agent:
    """The agent of a run's folder or of a checkpoint, exactly as it was; its learn() continues to the budget.

    Give `env`, `eval_env` and `metrics` as they were, unless it was an id. `steps`, `threads`, `device` and
    `precision` may be changed. It imports nothing that the run names, so give the makers of your own parts
    again, and import your own algorithm or give it as `algo`.
    """
    kind = changes.pop("algo", Agent)
    if not isinstance(kind, type) or not issubclass(kind, Agent):
        raise InputError(
            f"a resumed run cannot change its algo; that keyword takes your own class, not {kind!r}"
        )
    for name in changes.keys() - {*KINDS, "eval_env", "metrics", "steps", "threads", "device", "precision"}:
        raise InputError(f"a resumed run can change its steps, threads, device and precision, but not {name}")
    saved = _core.SavedAgent(path, resumes=True)
    folder = full_path(path) if full_path(path).is_dir() else None
    stored = saved.settings()
    for name in changes.keys() & set(KINDS):
        if not is_python_name(stored.get(name)) or not (
            callable(changes[name]) or is_python_name(changes[name])
        ):
            raise InputError(
                f"a resumed run cannot change its {name}; that keyword takes the maker of your own"
            )
    agent = kind._uninitialized(stored.get("algo"), path)
    if is_own_algorithm(type(agent)) and not is_python_name(stored["algo"]):
        raise InputError(f"a resumed run cannot change its algo, which is {stored['algo']}")
    if stored["device"] == "auto":
        stored["device"] = "cpu"
    agent._make(stored["env"] if env is None else env, changes, stored)
    agent._require_spaces_of(saved, path)
    if folder is not None and stored["eval_episodes"] != 0 and not agent._engine.evaluates():
        raise InputError(f"the run in {path} is evaluated; give eval_env as it was")
    if missing := agent._load_wrapper_statistics(saved, path):
        raise InputError(f"{missing}; give env as it was")
    agent._engine.restore(saved)
    agent._schedule_end, agent.evaluation = agent._budget, dict(saved.evaluation())
    agent._folder, agent._has_run = folder, folder is not None
    return agent
