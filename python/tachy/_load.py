from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tachy import _core
from tachy._agent import Agent
from tachy._training import AnyPath
from tachy._vision import WideResNet

if TYPE_CHECKING:
    from tachy._agent import AnyEnv


def load(path: AnyPath, env: AnyEnv | None = None, **options: Any) -> Any:
    """The agent or the WideResNet of a model file, or of a run's folder; see their load()."""
    if env is not None or "policy" in _core.model_metadata(path):
        return Agent.load(path, env, **options)
    return WideResNet.load(path, **options)
