"""Takes a monitor out of a running context."""

from .groups import Group
from .monitors import end
from .storing.saving import Saver


def remove_group(group: Group, saver: Saver, settle: bool) -> None:
    """Its instances end, and the next snapshot deletes their rows.

    Without `settle`, what they route as they end is dropped, along with all that was waiting.
    """
    context = group.context
    del context.groups[group.name]
    context.dispatchers.clear()
    has_more = True
    while has_more:
        for instance in group:
            end(instance)
        if settle:
            context.settle()
        context.routed.clear()
        has_more = bool(group.sessions or group.instances)  # a spawn may have been waiting
    for kind in group.kinds().difference(*(each.kinds() for each in context.groups.values())):
        context.types.remove(kind)
    saver.loaded.pop(group, None)
    for plan in [plan for plan, (owner, *_) in saver.forms.items() if owner is group]:
        del saver.forms[plan]
    if context.counts is not None:
        context.counts.groups.pop(group, None)
