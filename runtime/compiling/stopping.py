"""Source that ends a node and all that is below it."""

from collections.abc import Collection

from ..nodes import NOWHERE
from ..plans import Step
from ..source import indent
from .writer import DEEPEST, Writer

_BRANCHES = ("within", "then", "every", "or", "xor", "and")
_MOST_TESTED = 4


def stop_source(
    writer: Writer, step: Step, node: str, ended: Collection[Step] = (), depth: int = 0
) -> list[str]:
    """`ended` has the steps below it that are known to have no node running."""
    if depth > DEEPEST:
        return [f"{writer.name(step)}.stop({node})"]
    if step.operator == "match":
        remove = step.table.remove_source(writer.name, node)
        lines = [f"key = {node}.key", f"if key is not {writer.name(NOWHERE)}:", *indent(remove)]
        if step.template.has_choices:
            lines = [f"for key in {node}.keys:", *indent(remove)]
        if step.parent is None or step.parent.operator == "stream":
            lines.append(f"{node}.function = None")
    elif step.operator in _BRANCHES:
        running = [child for child in step.children if child not in ended]
        lines = [*_children_source(writer, running, node, depth), f"{node}.children.clear()"]
    elif step.operator in ("wait", "at"):
        lines = []
    else:
        return [f"{node}.stop()"]
    lines += [f"{node}.done = True", f"if journal is not None: {node}.forget(journal)"]
    if step.operator in ("wait", "at", "within"):
        lines.append(f"if {node}.queued: {writer.name(writer.context.timers.cancelled)}()")
    return lines


def _children_source(writer: Writer, steps: list[Step], node: str, depth: int) -> list[str]:
    if not steps:
        return []
    child = writer.variable()
    lines = [f"if {child}.done: pass"]
    for step in steps if len(steps) <= _MOST_TESTED else ():
        lines.append(f"elif {child}.step is {writer.name(step)}:")
        lines += indent(stop_source(writer, step, child, (), depth + 1))
    lines.append(f"else: {child}.step.stop({child})")
    return [f"for {child} in {node}.children:", *indent(lines)]
