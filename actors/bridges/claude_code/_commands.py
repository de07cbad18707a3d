"""Command hooks as subscribers. The commands of one event are one `Rule`, and those marked `async` another."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import anyio
import msgspec

from hookbus import AfterToolCallEvent, AgentEvent, BeforeInvocationEvent, BeforeToolCallEvent, hook, observer

from ..callbacks._decisions import POINTS, STOPS, Rule, Verdict, append_text, paragraphs
from ._aliases import Aliases
from ._input import Occasion
from ._matchers import TOOL_EVENTS, selector
from ._output import interpret, log, merge
from ._process import run_program
from ._settings import Command, Settings
from ._transcripts import Transcripts

_MAX_NEWS = 20


class Hooks:
    """All the commands of some settings files, and what they share."""

    def __init__(self, files: str, settings: Settings, aliases: Aliases, *, tolerant: bool) -> None:
        self.settings, self.aliases, self._tolerant = settings, aliases, tolerant
        self.transcripts = Transcripts(f"transcript:{files}")
        self.news = f"async:{files}"  # The key in the session's state at which async commands' texts wait.
        groups: dict[tuple[str, type[_Commands]], list[Command]] = {}
        for command in () if settings.disabled else settings.commands:
            groups.setdefault((command.point, _Background if command.background else _Commands), []).append(command)
        self._rules = [kind(f"{point}:{files}", commands, self) for (point, kind), commands in groups.items()]

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        for rule in self._rules:
            yield from rule
        if self._rules:
            yield self.transcripts.subscriber
        if any(isinstance(rule, _Background) for rule in self._rules):
            yield hook(self._deliver_news, name=self.news, priority=1)  # Early, so that a redactor sees it too.

    def asks(self, event: BeforeToolCallEvent) -> bool:
        """Whether a command has a question about this call."""
        return any(rule.question(event) for rule in self._rules)

    def _deliver_news(self, event: AfterToolCallEvent | BeforeInvocationEvent) -> None:
        if event.depth or event.cancel or self.news not in event.state:
            return
        text = paragraphs(*event.state.pop(self.news))
        if isinstance(event, AfterToolCallEvent):
            append_text(event, text)
        else:
            event.prompt = paragraphs(event.prompt, text) or ""

    async def run(self, command: Command, stdin: bytes) -> Verdict:
        folder = self.aliases.project
        env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        env |= {"CLAUDECODE": "1", "CLAUDE_CODE_ENTRYPOINT": "sdk-py", **self.settings.env}
        env["CLAUDE_PROJECT_DIR"] = str(folder)
        try:
            ended = await run_program(command.argv(folder), stdin, cwd=folder, env=env, timeout=command.timeout)
            verdict = interpret(command, ended)
        except (OSError, ValueError) as error:
            verdict = Verdict(failure=error)
        if verdict.failure is None:
            return verdict
        kind = TimeoutError if isinstance(verdict.failure, TimeoutError) else RuntimeError
        verdict = msgspec.structs.replace(verdict, failure=kind(f"{command.place} failed: {verdict.failure}."))
        is_ignored = command.handler.on_failure == "continue" or (self._tolerant and not command.handler.on_failure)
        return _without_failure(verdict, command.place) if is_ignored else verdict


def _without_failure(verdict: Verdict, place: str) -> Verdict:
    # What a command prints may hold what it was there to remove, so only the debug level shows it.
    log.warning("%s failed, and is ignored. For the cause, log 'hookbus' at DEBUG.", place)
    log.debug("%s", verdict.failure)
    return msgspec.structs.replace(verdict, failure=None)


class _Commands(Rule):
    """Those that match run side by side, each under its own timeout."""

    restarts_follow_ups = True

    def __init__(self, name: str, commands: Sequence[Command], hooks: Hooks) -> None:
        point, matchers = commands[0].point, [command.matcher for command in commands]
        super().__init__(name, point, None, selector(matchers, hooks.aliases) if point in TOOL_EVENTS else None)
        # The work is done by then. Refusing it would lose the answer, and protect nothing.
        self.fails_open = point in STOPS
        self._commands, self._hooks = commands, hooks

    def basis(self, event: BeforeToolCallEvent) -> object:
        # Commands have side effects, so after a pause they run again only if the settings or the input have changed.
        return [self._hooks.settings.env, [command.handler for command, _ in self._matching(event)]]

    def is_single(self, basis: Any) -> bool:
        return len(basis[1]) == 1

    def _matching(self, event: AgentEvent) -> list[tuple[Command, Occasion]]:
        """A command that is listed twice runs once, with its first timeout."""
        found: dict[object, tuple[Command, Occasion]] = {}
        for command in self._commands:
            occasion = Occasion(self.point, event, self._hooks.aliases, command.matcher)
            applies = not command.condition or (occasion.call and command.condition.may_match(occasion.call))
            if applies and occasion.matches:
                bare = msgspec.structs.replace(command.handler, timeout=None, condition=None)
                found.setdefault((bare, occasion.alias is None), (command, occasion))
        return list(found.values())

    async def decide(self, event: AgentEvent) -> Verdict | None:
        hooks, matching = self._hooks, self._matching(event)
        if not matching:
            return None
        transcript = hooks.transcripts.write(event)
        mode = "dontAsk" if hooks.settings.mode == "dontAsk" else "default"
        verdicts = [Verdict()] * len(matching)

        async def run(index: int, command: Command, occasion: Occasion) -> None:
            fields = occasion.describe(transcript.path, mode, continuing=self.is_continuing(event))
            verdict = await hooks.run(command, msgspec.json.encode(fields) + b"\n")
            verdicts[index] = occasion.in_own_terms(verdict)

        async with anyio.create_task_group() as tasks:
            for index, (command, occasion) in enumerate(matching):
                tasks.start_soon(run, index, command, occasion)
        verdict = merge(verdicts)
        if self.fails_open and verdict.failure and (verdict.block or verdict.context):
            return _without_failure(verdict, self.name)  # Raising it would undo what its neighbour asks for.
        return verdict


class _Background(_Commands):
    """Commands marked `async`. The run does not wait for them, so they decide nothing, and can only leave news."""

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        yield observer(self._observe, on=POINTS[self.point].event, name=f"{self.name}.async", **self._options)

    async def _observe(self, event: AgentEvent) -> None:
        verdict = await self.decide(event) if POINTS[self.point].occurs(event) else None
        if verdict and verdict.context:
            key = self._hooks.news
            event.state[key] = [*event.state.get(key, []), verdict.context][-_MAX_NEWS:]
        if verdict and verdict.failure:
            raise verdict.failure
