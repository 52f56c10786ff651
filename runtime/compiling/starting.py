"""Source that makes the nodes of a step, from the events in `bound`."""

import math
from functools import partial

from ..durations import later, seconds
from ..nodes import NO_CHILDREN, Node, Now, OutageWait, Repeater, Wait, Waiter
from ..plans import Step
from ..schedule import next_time
from ..source import as_tuple, indent
from .writer import DEEPEST, Writer

_TIMED = ("wait", "at", "within")
_ALL_AT_ONCE = ("every", "or", "xor", "and")
_ENDLESS = "a duration inside every() is zero, so it would repeat without end"


def start_source(
    writer: Writer, step: Step, node: str, parent: str, siblings: str | None, depth: int = 0
) -> list[str]:
    """Lines that start `step` as the variable `node`, and put it in the dict `siblings`."""
    if depth > DEEPEST:
        return [f"{writer.name(step)}.start(listener, {parent}, bound)"]
    serial = "next(serials)" if step.parent else "listener.serial"
    fields = f"{writer.name(step)}, listener, {parent}, {serial}, bound, False, False, False"
    make = f"{node} = {writer.name(step.node)}({fields}"
    own = f"below_{node}"

    def below(children: list[Step]) -> list[str]:
        sources = (
            start_source(writer, c, writer.variable(), node, own, depth + 1) for c in children
        )
        return [line for source in sources for line in source]

    def tried(lines: list[str], afterwards: list[str]) -> list[str]:
        return [
            "try:",
            *indent(lines),
            "except Exception as error:",
            f"    {make})",
            f"    {node} = {writer.name(_failed)}({node}, error)",
            *(["else:", *indent(afterwards)] if afterwards else []),
        ]

    if step.node in (Waiter, Repeater):
        lines = tried(_index_source(writer, step, node, make), [])
    elif step.operator in _TIMED:
        children = f"({own} := {{}})" if step.children else writer.name(NO_CHILDREN)
        arm = [
            f"{make}, {children}, due, context.position, True)",
            f"{writer.name(writer.context.timers.add)}({node})",
        ]
        if issubclass(step.node, OutageWait):
            arm[1] = f"{node}.arm(due)"
        if step.children:
            queue = f"else: context.sequencer.queue({node})"
            arm += ["if due > context.now:", *indent(below(step.children)), queue]
        lines = tried(_due_source(writer, step), arm)
    elif step.operator == "then" or step.operator in _ALL_AT_ONCE:
        first = step.children[:1] if step.operator == "then" else step.children
        lines = [f"{make}, {own} := {{}})", *below(first)]
    else:
        lines = [f"{make})", "try:", f"    {node}.begin()", "except Exception as error:"]
        lines.append(f"    {node} = {writer.name(_failed)}({node}, error)")
    lines.append(f"if journal is not None: journal.changed[{node}] = None")
    return [*lines, f"{siblings}[{node}] = None"] if siblings else lines


def _index_source(writer: Writer, step: Step, node: str, make: str) -> list[str]:
    template = step.template
    writer.values |= template.names
    add = step.table.add_source(writer.name, node)
    key, values = "keys" if template.has_choices else "key", as_tuple(template.tested_values)
    return [
        *template.preparation,
        f"{key} = {template.key_source}",
        f"bounds = {as_tuple(template.bounds)}",
        f"{make}, listener.rank, {key}, bounds, {values})",
        *(["for key in keys:", *indent(add)] if template.has_choices else add),
    ]


def _due_source(writer: Writer, step: Step) -> list[str]:
    if step.operator == "at":
        return [f"due = {writer.name(partial(next_time, *step.cron))}(context.now)"]
    writer.values["seconds"] = seconds
    lines = [f"due = context.now + {step.duration_source}"]
    if not step.whole:
        lines = [f"due = {writer.name(later)}(context.now, {step.duration_source})"]
    if step.recurring and not step.zero:
        lines.append(f"if due == context.now: raise ValueError({_ENDLESS!r})")
    return lines


def _failed(node: Node, error: Exception) -> Node:
    """What takes the place of a node whose values could not be worked out."""
    step, listener = node.step, node.listener
    listener.fail_later(listener.cause(node.bound), error)
    if not (step.recurring or step.leads):
        node = Now(step.lost(), listener, node.parent, node.serial, node.bound)
        node.begin()
    elif isinstance(node, Wait):  # it stays, idle: to fail would only start it again
        node.arm(math.inf)
    return node
