"""One event's commands as subscribers: those that decide, those that run beside the agent, and those at a question."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import trio

from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    HookbusError,
    guard,
    hook,
    observer,
)

from ..callbacks._decisions import POINTS, Rule, Verdict, append_text, paragraphs, raise_failure, refuse
from ._aliases import Aliases
from ._input import Occasion
from ._matchers import selector
from ._output import STOPS, interpret, merge, report
from ._process import run_program
from ._rules import may_match
from ._settings import TOOL_EVENTS, Command
from ._transcripts import Transcripts

_MAX_NEWS = 20


class _CommandFailed(HookbusError):
    pass


class Runner(msgspec.Struct, frozen=True):
    """Where and how commands run."""

    aliases: Aliases
    transcripts: Transcripts
    env: Mapping[str, str]
    mode: str
    tolerant: bool

    async def run(self, command: Command, stdin: bytes) -> Verdict:
        folder = self.aliases.project
        env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        env |= {"CLAUDECODE": "1", "CLAUDE_CODE_ENTRYPOINT": "sdk-py", **self.env, "CLAUDE_PROJECT_DIR": str(folder)}
        try:
            ended = await run_program(command.argv(folder), stdin, cwd=folder, env=env, timeout=command.timeout)
            return interpret(command, ended)
        except (OSError, ValueError) as error:
            kind = TimeoutError if isinstance(error, TimeoutError) else _CommandFailed
            if (command.handler.on_failure or ("continue" if self.tolerant else "block")) == "block":
                return Verdict(failure=kind(f"{command.place} failed: {error}."))
            report(command.place, "failed, and is ignored", error)
            return Verdict()


class Commands(Rule):
    """Those that match run side by side, each under its own timeout."""

    restarts_follow_ups = True

    def __init__(self, name: str, commands: Sequence[Command], runner: Runner) -> None:
        point, tools = commands[0].point, []
        if point in TOOL_EVENTS:
            tools = [selector([(c.place.rpartition(".hooks")[0], c.matcher) for c in commands], runner.aliases)]
        super().__init__(name, point, None, tools)
        # The work is done by then. Refusing it would lose the answer, and protect nothing.
        self.fails_open = point in STOPS
        self._commands = commands
        self._runner = runner

    def basis(self, event: BeforeToolCallEvent) -> object:
        # Commands have side effects, so after a pause they run again only if the settings or the input have changed.
        matching = self._matching(Occasion(self.point, event, self._runner.aliases))
        return [self._runner.env, [command.handler for command in matching]]

    def is_single(self, basis: Any) -> bool:
        return len(basis[1]) == 1

    def _matching(self, occasion: Occasion) -> list[Command]:
        """A command that is listed twice runs once, with its first timeout."""
        found: dict[object, Command] = {}
        for command in self._commands:
            if not occasion.is_for(command.matcher):
                continue
            if command.condition and occasion.call and not may_match(command.condition, occasion.call):
                continue
            aliased = occasion.aliased_for(command.matcher) is not None
            key = msgspec.structs.replace(command.handler, timeout=None, condition=None), aliased
            found.setdefault(key, command)
        return list(found.values())

    async def decide(self, event: AgentEvent) -> Verdict | None:
        runner = self._runner
        occasion = Occasion(self.point, event, runner.aliases)
        if not (matching := self._matching(occasion)):
            return None
        continuing = isinstance(event, AfterModelCallEvent) and self.is_continuing(event)
        verdicts = [Verdict()] * len(matching)

        async def run(index: int, command: Command, transcript: str) -> None:
            fields = occasion.describe(
                command.matcher, transcript_path=transcript, mode=runner.mode, continuing=continuing
            )
            verdict = await runner.run(command, msgspec.json.encode(fields) + b"\n")
            verdicts[index] = occasion.in_own_terms(verdict, command.matcher)

        async with runner.transcripts.file(event) as transcript, trio.open_nursery() as nursery:
            for index, command in enumerate(matching):
                nursery.start_soon(run, index, command, transcript)
        verdict = merge(verdicts)
        if self.fails_open and verdict.failure and (verdict.block or verdict.context):
            # Raising it would undo what its neighbour asks for.
            report(self.name, "has a command that failed, and is ignored", verdict.failure)
            return msgspec.structs.replace(verdict, failure=None)
        return verdict


class AtQuestion(Commands):
    """`PermissionRequest`: commands that hear of a question about a call before the user does, and may refuse it."""

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        # Last, so that every other guard has asked.
        yield guard(self._consider, name=self.name, timeout=None, priority=-sys.maxsize, tools=self._tools)

    async def _consider(self, event: BeforeToolCallEvent) -> None:
        if event.interrupts and (verdict := await self.decide(event)):
            refuse(event, verdict)
            raise_failure(event, verdict)


class Background(Commands):
    """Commands marked `async`. The run does not wait for them, so they decide nothing, and can only leave news."""

    def __init__(self, name: str, commands: Sequence[Command], runner: Runner, news: News) -> None:
        super().__init__(name, commands, runner)
        self._news = news

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        on = BeforeToolCallEvent if self.point == "PermissionRequest" else POINTS[self.point].event
        watch = observer(self._observe, on=on, name=f"{self.name}.async", timeout=None)
        yield observer(watch, tools=self._tools) if self._tools else watch

    async def _observe(self, event: AgentEvent) -> None:
        occurs = event.interrupts if self.point == "PermissionRequest" else POINTS[self.point].occurs(event)
        if occurs and (verdict := await self.decide(event)):
            if verdict.context:
                self._news.leave(event, verdict.context)
            if verdict.failure:
                raise verdict.failure


class News:
    """What async commands have to tell the model. It waits in the session's state for the next result or prompt."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        # Early, so that a redactor sees it like the rest.
        yield hook(self._deliver, name=self._name, priority=1)

    def leave(self, event: AgentEvent, text: str) -> None:
        event.state[self._name] = [*event.state.get(self._name, []), text][-_MAX_NEWS:]

    def _deliver(self, event: AfterToolCallEvent | BeforeInvocationEvent) -> None:
        if event.depth or event.cancel or self._name not in event.state:
            return
        text = paragraphs(*event.state.pop(self._name))
        if isinstance(event, AfterToolCallEvent):
            append_text(event, text)
        else:
            event.prompt = paragraphs(event.prompt, text) or ""
