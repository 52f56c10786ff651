"""Gives each step of a plan its functions. Each is written when it is first called."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..counts import count_source
from ..nodes import NODES, OUTAGE_NODES, Repeater
from ..plans import Plan, Step
from ..source import as_tuple
from .hearing import Report, hear_source, take_source
from .starting import start_source
from .stopping import stop_source
from .writer import Writer

if TYPE_CHECKING:
    from ..context import Context

Written = tuple[str, list[str]]
"""A function's arguments and body."""


def equip(plan: Plan, step: Step, context: Context) -> None:
    """With all the steps below it."""
    if not hasattr(step, "node"):  # the steps of a stream name their own
        nodes = OUTAGE_NODES if plan.times_outage else NODES
        repeats = step.operator == "match" and step.template.count
        step.node = Repeater if repeats else nodes[step.operator]
    for name in _FUNCTIONS:
        setattr(step, name, partial(_first_call, plan, step, context, name))
    step.lost = partial(_stand_in, plan, step, context)
    for child in step.children:
        child.parent = step
        equip(plan, child, context)


def _stand_in(plan: Plan, step: Step, context: Context) -> Step:
    leaf = Step("lost", step.number)
    leaf.parent, leaf.index, leaf.negated = step.parent, step.index, step.negated
    leaf.slots = step.slots
    equip(plan, leaf, context)
    step.lost = lambda: leaf
    return leaf


def _first_call(plan: Plan, step: Step, context: Context, name: str, *arguments: Any) -> Any:
    writer = Writer(context)
    function = writer.function(*_FUNCTIONS[name](writer, plan, step))
    setattr(step, name, function)
    return function(*arguments)


def _start(writer: Writer, plan: Plan, step: Step) -> Written:
    siblings = "parent.children" if step.parent else None
    lines = start_source(writer, step, "node", "parent", siblings)
    return "listener, parent, bound", [*lines, "return node"]


def _stop(writer: Writer, plan: Plan, step: Step) -> Written:
    return "node", stop_source(writer, step, "node")


def _take(writer: Writer, plan: Plan, step: Step) -> Written:
    lines, report = take_source(writer, step, "node")
    return "node, event", [*lines, f"return {report.firings}"]


def _tell(writer: Writer, plan: Plan, step: Step) -> Written:
    if step.parent is None:
        return "node, firings, event", _act(writer, plan, Report(step, "node", None, None))
    lines, report = hear_source(writer, Report(step, "node", None, None))
    return "node, firings, event", [*lines, f"return {report.firings}"]


def _advance(writer: Writer, plan: Plan, step: Step) -> Written:
    lines, report = take_source(writer, step, "node")
    lines.insert(0, "if node.done: return ()")
    while report.fired is not False or report.done is not False:
        if not (report.fired or report.done):
            ended = "" if report.done is False else f" or {report.node}.done"
            lines.append(f"if not ({report.firings}{ended}): return ()")
        if report.step.parent is None:
            return "node, event", [*lines, *_act(writer, plan, report)]
        heard, report = hear_source(writer, report)
        lines += heard
    return "node, event", lines


def _act(writer: Writer, plan: Plan, root: Report) -> list[str]:
    """Lines that call the action for each firing, and end a listener that is done."""
    context, events = writer.context, "".join(f", {each}" for each in plan.event_sources)
    lines = [] if root.fired else ["if listener.root is None: return ()"]
    if context.counts is not None:
        lines.append(count_source("listener.meter"))
    if context.tracer:
        lines.append(f"context.tracer.matched(listener, {as_tuple(plan.event_sources)})")
    lines += [
        "if journal is not None: context.touch(owner)",
        "action = listener.function",
        "try:",
        f"    if not listener.is_method: action(*listener.args{events})",
        f"    elif listener.args: action(owner, *listener.args{events})",
        f"    else: action(owner{events})",
        "except Exception as error:",
        "    context.fail(owner, event, error)",
    ]
    return [*root.each_firing(lines), *root.if_done(["listener.quit()"])]


_FUNCTIONS: dict[str, Callable[[Writer, Plan, Step], Written]] = {
    "start": _start,
    "stop": _stop,
    "take": _take,
    "tell": _tell,
    "advance": _advance,
}
