"""The source that gives a row to a window's pane.

`Keeper.arrive` handles every case. Where most rows only update a pane that is already open, the
source does that itself, which is several times as fast.
"""

from ..source import as_tuple, indent
from .fragments import MAY_BE_LATE, touch_source
from .parts import names
from .stages import VALUES, Stage


def arrival_source(stage: Stage, row: list[str]) -> list[str]:
    values = names("v", stage.parts)
    read = [f"{v} = {part.reading()}" for v, part in zip(values, stage.parts, strict=True)]
    general = (
        f"$window{stage.index}.arrive(key, {as_tuple(row)}, {stage.unique}, {as_tuple(values)})"
    )
    if not _is_simple(stage):
        return [*read, general]
    is_open = "pane is not None"
    if stage.operator == "window":
        is_open += " and $context.now < pane.alarm.due"
    if stage.takes_late:
        is_open += f" and not ({MAY_BE_LATE})"
    return [
        *read,
        f"pane = $panes{stage.index}.get(key)",
        f"if {is_open}:",
        *indent(_update(stage, row)),
        f"else: {general}",
    ]


def _is_simple(stage: Stage) -> bool:
    if stage.lag or "on_leave" in stage.triggers or any(p.cls._numbered for p in stage.parts):
        return False
    if stage.removal == "never":
        plain = stage.kinds in ([], ["unbounded"], ["tumbling"], ["gap"])
        return plain and not any(part.replayed for part in stage.parts)
    return stage.kinds in (["last"], ["hopping"])


def _update(stage: Stage, row: list[str]) -> list[str]:
    parts, window = stage.parts, f"$window{stage.index}"
    lines = [f"{as_tuple(names('a', parts))} = pane.parts"]
    for n, part in enumerate(parts):
        lines += part.add_source(f"a{n}", f"v{n}", "c0")
    if stage.removal != "never":  # of an item's other parts, these windows read none
        item = ["$context.now", *["None"] * (VALUES - 1), *names("v", parts)]
        lines.append(f"pane.items.append({as_tuple(item)})")
    if stage.kinds == ["last"]:
        oldest = as_tuple([*["_"] * VALUES, *names("w", parts)])
        lines += [
            f"while len(pane.items) > {window}.limit:",
            f"    {oldest} = pane.items.popleft()",
        ]
        for n, part in enumerate(parts):
            lines += indent(part.remove_source(f"a{n}", f"w{n}"))
    elif stage.kinds == ["gap"]:
        lines.append(f"{window}.entered(pane, $context.now)")
    lines.append(touch_source("pane"))
    if "on_arrival" in stage.triggers:
        for n, part in enumerate(parts):
            lines += part.result_source(f"a{n}", f"v{n}", "c0")
        given = ", ".join([*row, *names("v", parts)])
        lines.append(f"$onward{stage.index}($owner, $node, key, {given})")
    return lines
