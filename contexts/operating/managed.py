"""Answers what an operator asks of one host. A failure here never ends the run."""

from collections.abc import Callable
from inspect import signature
from typing import TYPE_CHECKING, Any

import msgspec

from ...runtime.counts import Counts
from ...runtime.errors import CorrelatorError, Fatal, user_traceback
from ...runtime.scenarios.events import CreateScenario, DeleteScenario, EditScenario
from ...runtime.storing.records import Changes
from ..app.overlay import imported_files
from ..messages import Manage
from .amending import Amending
from .observer import Observer

if TYPE_CHECKING:
    from ..hosting.host import Host

Command = CreateScenario | EditScenario | DeleteScenario


class Managed:
    def __init__(self, host: Host, counts: Counts) -> None:
        self._host, amending = host, Amending(host)
        observer = self.observer = Observer(host.context, counts, host.catalog.app.variables)
        for group in host.context.groups.values():
            counts.of_group(group)
        self._verbs: dict[str, Callable[..., Any]] = {
            "figures": observer.figures,
            "instances": observer.instances,
            "scenarios": observer.scenarios,
            "imported": lambda: list(imported_files(host.catalog.app.folder).values()),
            "hand over": self._hand_over,
            "rehearse": amending.rehearse,
            "rehearse recovery": amending.rehearse_recovery,
            "commit": amending.commit,
            "undo": amending.undo,
            "listened": lambda: host.status().listened,
            "command": self._command,
        }

    def answer(self, request: Manage) -> Manage:
        verb = self._verbs[request.verb]
        kinds = tuple(each.annotation for each in signature(verb).parameters.values())
        arguments = msgspec.json.decode(request.data, type=tuple[kinds])  # type: ignore[valid-type]
        try:
            return Manage(request.verb, msgspec.json.encode(verb(*arguments)))
        except (Exception, Fatal, SystemExit) as error:
            if request.verb in ("commit", "undo"):  # which must not be left half done
                raise
            is_worded = isinstance(error, CorrelatorError | Fatal)
            problem = str(error) if is_worded else user_traceback(error)
            return Manage(request.verb, b"null", problem.encode(errors="replace").decode())

    def _hand_over(self) -> Changes:
        """All of its state, in a run that takes no snapshots."""
        try:
            return self._host.save().changes
        finally:
            self._host.saver.forget_rows()

    def _command(self, context_name: str, command: Command) -> None:
        """Give it to the scenario now, so that a refusal goes to who asked."""
        context, rules = self._host.context, self._host.partitioning
        if context.name != context_name or not (rules is None or rules.sieve.owns(command)):
            return
        command = msgspec.structs.replace(command, time=context.now)
        context.process_stamped([(context.now, context.position, None, command)])
        failures = context.outbox.failures
        for failure in failures:
            about = failure.event.get("type") if isinstance(failure.event, dict) else None
            if failure.monitor == command.scenario and about == type(command).__name__:
                failures.remove(failure)
                raise CorrelatorError(failure.cause.removeprefix("ValueError: "))
