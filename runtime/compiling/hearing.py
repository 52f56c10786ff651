"""Source for what an event or a timer does to a leaf, and what each operator makes of that."""

from collections.abc import Callable
from typing import NamedTuple

from ..plans import Step
from ..source import indent
from .starting import start_source
from .stopping import stop_source
from .writer import Writer

Fact = bool | None
"""None if only the run can tell."""


class Report(NamedTuple):
    """What has just become of the node in a variable.

    If it is sure to have fired, it did so once, and `bound` is the firing. If that is not known,
    its firings are in `firings`.
    """

    step: Step
    node: str
    fired: Fact
    done: Fact

    @property
    def firings(self) -> str:
        return {True: "(bound,)", False: "()", None: "firings"}[self.fired]

    def if_done(self, lines: list[str]) -> list[str]:
        return _when(self.done, f"{self.node}.done", lines)

    def if_fired(self, lines: list[str]) -> list[str]:
        return _when(self.fired, "firings", lines)

    def each_firing(self, lines: list[str]) -> list[str]:
        if self.fired is None:
            return ["for bound in firings:", *indent(lines)]
        return self.if_fired(lines)


Heard = tuple[list[str], Fact, Fact]
"""Lines, and whether the node that heard has then fired and is done."""


def take_source(writer: Writer, step: Step, node: str) -> tuple[list[str], Report]:
    """The lines return `()` if there is nothing to report."""
    if step.operator == "stream":
        return [f"firings = {node}.take()"], Report(step, node, None, None)
    lines, matched = [], "event"
    if step.operator == "match":
        if step.template.count:
            matched = f"{node}.taken"
            lines += [f"if not {node}.completes(event): return ()"]
        lines += [f"bound = {node}.bound.copy()", f"bound[{step.slots.start}] = {matched}"]
    elif step.operator == "within":
        lines += [f"context.tracer.timed_out({node})"] if writer.context.tracer else []
    else:
        lines += [f"bound = {node}.bound"]
    stays = step.operator == "match" and step.repeats
    lines += [] if stays else stop_source(writer, step, node)
    return lines, Report(step, node, step.operator not in ("within", "lost"), not stays)


def hear_source(writer: Writer, child: Report) -> tuple[list[str], Report]:
    """Lines in which the node above takes the report. They too may return `()`."""
    step, node = child.step.parent, writer.variable()
    assert step is not None
    lines, fired, done = _OPERATORS.get(step.operator, _by_method)(writer, step, node, child)
    return [f"{node} = {child.node}.parent", *lines], Report(step, node, fired, done)


def _by_method(writer: Writer, step: Step, node: str, child: Report) -> Heard:
    return [f"firings = {node}.hear({child.node}, {child.firings})"], None, None


def _then(writer: Writer, step: Step, node: str, child: Report) -> Heard:
    own = f"below_{node}"
    lines = [f"{own} = {node}.children", *child.if_done([f"del {own}[{child.node}]"])]
    fired = child.fired
    if (following := child.step.index + 1) < len(step.children):
        start = start_source(writer, step.children[following], writer.variable(), node, own)
        full = f"len({own}) >= context.limits.partial_matches"
        lines += child.each_firing([f"if {full}: {node}.refuse(bound)", "else:", *indent(start)])
        fired = False
    if child.done is False or (child.step.index and _never_ends(step.children[0])):
        return lines, fired, False
    stop = stop_source(writer, step, node, step.children)
    if fired is False:
        return [*lines, f"if {own}: return ()", *stop], False, True
    return [*lines, f"if not {own}:", *indent(stop)], fired, None


def _as_its_child(writer: Writer, step: Step, node: str, child: Report) -> Heard:
    """It fires when the child does, and ends with it."""
    return child.if_done(stop_source(writer, step, node, [child.step])), child.fired, child.done


def _or(writer: Writer, step: Step, node: str, child: Report) -> Heard:
    stop = stop_source(writer, step, node, [child.step])
    if child.fired:
        return child.if_done(stop), True, child.done
    over = f"if {child.firings} or not {node}.children:"
    lines = [f"del {node}.children[{child.node}]", over, *indent(stop)]
    return child.if_done(lines), child.fired, child.done and None


def _and(writer: Writer, step: Step, node: str, child: Report) -> Heard:
    if not child.step.negated:
        alone = sum(not each.negated for each in step.children) == 1
        return (_as_its_child if alone else _by_method)(writer, step, node, child)
    if child.fired is not False:
        lines = [f"{node}.explain_end('a ~ ended it:', {child.node}, {child.firings})"]
        lines = lines if writer.context.tracer else []
        lines += stop_source(writer, step, node, [child.step] if child.done else [])
        if child.fired:
            return lines, False, True
    leave = child.if_done([f"del {node}.children[{child.node}]"])
    if child.fired is False:
        return leave, False, False
    return ["if not firings:", *indent([*leave, "return ()"]), *lines], False, True


_OPERATORS: dict[str, Callable[[Writer, Step, str, Report], Heard]] = {
    "then": _then,
    "within": _as_its_child,
    "or": _or,
    "and": _and,
}


def _never_ends(step: Step) -> bool:
    """Of a node that has started well."""
    if step.operator == "then":
        return _never_ends(step.children[0])
    return step.repeats or step.operator == "every"


def _when(fact: Fact, test: str, lines: list[str]) -> list[str]:
    return [f"if {test}:", *indent(lines)] if fact is None else lines if fact else []
