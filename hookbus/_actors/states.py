"""The states of an actor's life, and what moves it from one to the next. No I/O.

| state | means |
|---|---|
| `stopped` | Nobody owns it. |
| `starting` | It is entering its lifespan. |
| `running` | Its handlers run. |
| `restarting` | It or an ancestor has failed. Messages wait. |
| `dead` | It has failed for good, and refuses messages until its owners let go. |
| `stopping` | It is being taken down. Its handlers still run, but a failure starts no restart. |
| `halted` | It is being taken down, and its handlers do not run. |
| `suspended` | It is down for its parent's restart. Messages wait. |
"""

from __future__ import annotations

from typing import Literal, TypeAlias

State: TypeAlias = Literal["stopped", "starting", "running", "restarting", "dead", "stopping", "halted", "suspended"]
Trigger: TypeAlias = Literal["start", "enter", "pause", "die", "stop", "suspend", "end"]

UP: frozenset[State] = frozenset({"running", "stopping"})
LEAVING: frozenset[State] = frozenset({"stopping", "halted", "suspended", "stopped"})

TABLE: dict[State, dict[Trigger, State]] = {
    "stopped": {"start": "starting"},
    "starting": {"enter": "running", "pause": "restarting", "die": "dead", "stop": "halted"},
    "running": {"pause": "restarting", "die": "dead", "stop": "stopping", "end": "stopped"},
    "restarting": {"enter": "running", "die": "dead", "stop": "halted"},
    "dead": {"stop": "halted"},
    "stopping": {"pause": "halted", "end": "stopped"},
    "halted": {"suspend": "suspended", "end": "stopped"},
    "suspended": {"start": "starting", "stop": "halted"},
}
