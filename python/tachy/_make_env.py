from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import gymnasium


def make_env(id: str, **arguments: Any) -> gymnasium.Env[Any, Any]:
    """The Gymnasium environment that an id stands for in tachy. `arguments` go to gymnasium.make().

    An Atari game or a MiniGrid task comes with the wrappers under which an agent trains on that id.
    """
    from tachy._envs import make_by_id

    return make_by_id(id, **arguments)
