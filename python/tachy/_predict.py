"""Converts the arguments and results of predict() between Gymnasium's values and the engine's rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from tachy import _core
from tachy._core import InputError
from tachy._masks import flat_masks
from tachy._spaces import Codec, Floats, SpaceMismatch, codec_of_leaves


class Predictor:
    """A recurrent state is sb3-contrib's: a tuple of [layers, batch, width], two for LSTM and one for GRU."""

    def __init__(self, engine: _core.Agent) -> None:
        labels = engine.labels()
        adapters: list[Any] = engine.training_adapters()
        if adapters:  # these have the keys of a Dict as they are, and not as they are stored
            self.observations: Codec = adapters[0].observations
            self.actions: Codec = adapters[0].actions
        elif "observation_parts" in labels:
            self.observations = Codec.from_json(labels["observation_parts"])
            self.actions = Codec.from_json(labels["action_parts"], has_indices=True)
        else:
            self.observations = codec_of_leaves(engine.observation_leaves())
            self.actions = codec_of_leaves(engine.action_leaves())
        self.state_shape = engine.state_shape()

    def __call__(
        self, engine: _core.Agent, observation: Any, state: Any, episode_start: Any, greedy: bool, masks: Any
    ) -> tuple[Any, Any]:
        if (
            isinstance(observation, tuple)
            and len(observation) == 2
            and isinstance(observation[1], dict)
            and (not self.observations.parts[0].path or self._is_dict(observation[0]))
        ):
            raise InputError(
                "predict() was given (observation, info), as env.reset() returns; give it the first"
            )
        if isinstance(observation, list) and observation and self._is_dict(observation[0]):
            raise InputError("predict() was given a list of dicts; a batch is one dict of stacked arrays")
        if isinstance(state, bool):
            raise InputError(f"predict() was given {state} as its state; write deterministic={state}")
        if masks is not None and self.actions.mask_size == 0:
            raise InputError("predict() was given action_masks, and the actions are continuous")
        try:
            count = self.observations.count_in(observation)
            rows = self.observations.encode(observation, count)
            mask_rows = None if masks is None else flat_masks(self.actions, masks, count)
        except SpaceMismatch as mismatch:
            raise InputError(f"predict() was given {mismatch}") from None
        if not np.isfinite(rows).all():
            raise InputError("predict() was given an observation with NaN or infinity")
        state_rows = self._state_rows(state, episode_start, len(rows)) if self.state_shape[0] else None
        actions, state_rows = engine.predict(rows, mask_rows, state_rows, greedy)
        if state_rows is not None:
            state = tuple(np.reshape(state_rows, (len(rows), *self.state_shape)).transpose(1, 2, 0, 3))
        return self.actions.decode(actions[0] if count is None else actions), state

    def _is_dict(self, value: Any) -> bool:
        """Whether `value` is one whole observation of a Dict, and cannot be the first part of a Tuple."""
        keys = {part.path[0] if part.path else None for part in self.observations.parts}
        return isinstance(value, dict) and keys <= value.keys() and not keys & {0, "0"}

    def _state_rows(self, state: Any, episode_start: Any, count: int) -> Floats:
        tensors, layers, width = self.state_shape
        shape = (tensors, layers, count, width)
        try:
            values = np.zeros(shape, np.float32) if state is None else np.asarray(state, np.float32)
        except (TypeError, ValueError):
            values = np.zeros(0, np.float32)
        if values.shape != shape or not np.isfinite(values).all():
            raise InputError(
                f"predict() needs the state that it last returned: {tensors} finite arrays of shape "
                f"{shape[1:]}"
            )
        starts = np.ravel(False if episode_start is None else episode_start).astype(bool)
        if starts.size not in (1, count):
            raise InputError(f"episode_start has {starts.size} entries, for {count} observations")
        rows = values.transpose(2, 0, 1, 3).reshape(count, tensors * layers * width)
        return np.ascontiguousarray(np.where(starts[:, None], np.float32(0), rows))
