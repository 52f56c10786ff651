"""Shares out the saved windows of a monitor's streams among a new number of partitions."""

from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

from ..codec import Reader, Writer
from ..groups import Group
from ..plans import Plan
from ..records import NodeRow
from .keying import leading_stream, partition_key, row_fields
from .panes import PaneState
from .stages import Stage
from .trails import Trail, item_width

Tree = list[tuple[int, NodeRow]]
"""Nodes with their serials, each after its parent."""


def can_regroup(group: Group) -> bool:
    return any(leading_stream(plan.root) for _, plan in group.started_with)


def regroup(group: Group, former: list[list[Tree]]) -> list[Tree]:
    """This partition's listeners, from those of each former one. Raises ValueError."""
    plans = {declared.name: plan for declared, plan in group.started_with}
    named = [{str(tree[0][1].listener): tree for tree in trees} for trees in former]
    if any(each.keys() != named[0].keys() or not each.keys() <= plans.keys() for each in named):
        raise ValueError("only listeners declared with @on can move to other partitions")
    return [
        _Regrouper(group, name, plans[name]).merge([each[name] for each in named])
        for name in named[0]
    ]


class _Regrouper:
    """A listener is a trunk, the same in every partition, with branches that belong to keys."""

    def __init__(self, group: Group, name: str, plan: Plan) -> None:
        self.name, self.plan, self.stream = name, plan, leading_stream(plan.root)
        self.context, self.names = group.context, group.context.codec.names
        self.rules = group.context.partition_rules

    def merge(self, trees: list[Tree]) -> Tree:
        trunk, _ = self._split(trees[0])
        stems = {node.step: serial for serial, node in trunk}
        kept: list[Tree] = []
        trails: dict[int, list[Tree]] = {}
        for tree in trees:
            own, branches = self._split(tree)
            steps = {serial: node.step for serial, node in own}
            for (serial, top), *rest in branches:
                branch = [(serial, top._replace(parent=stems[steps[top.parent]])), *rest]
                if getattr(self.plan.steps[top.step], "keeper", None) is Trail:
                    trails.setdefault(top.step, []).append(branch)
                elif self._is_ours(branch):
                    kept.append(branch)
        kept += map(self._merge_trails, trails.values())
        return self._renumbered([trunk, *sorted(kept, key=self._position)])

    def _split(self, tree: Tree) -> tuple[Tree, list[Tree]]:
        trunk: Tree = []
        branches: list[Tree] = []
        homes: dict[int, Tree] = {}
        for serial, node in tree:
            home = homes[node.parent] if homes else trunk
            if home is trunk and node.has_matched:
                if self.stream is None:
                    raise self._refusal()
                branches.append(home := [])
            home.append((serial, node))
            homes[serial] = home
        return trunk, branches

    def _is_ours(self, branch: Tree) -> bool:
        if self.rules is None:
            return True
        top = branch[0][1]
        step = self.plan.steps[top.step]
        if isinstance(step, Stage):
            return self._owns(step, self._pane(top).key)
        assert self.stream is not None
        fields = row_fields(self.stream, self.rules.fields)
        bound = next((node.bound for _, node in branch if node.bound), None)
        if not fields or bound is None:
            raise self._refusal()
        subject = Reader(self.names).many(bound)[self.stream.columns.start]
        return self.rules.owns_key(attrgetter(*fields)(subject))

    def _owns(self, stage: Stage, key: Any) -> bool:
        rules = self.rules
        return rules is None or rules.owns_key(partition_key(stage.keys, rules.fields, key))

    def _merge_trails(self, branches: list[Tree]) -> Tree:
        serial, top = branches[0][0]
        stage = self.plan.steps[top.step]
        assert isinstance(stage, Stage)
        width, items = item_width(stage), []
        for (_, node), *chunks in branches:
            pane = self._pane(node)
            older = [x for _, chunk in chunks for x in Reader(self.names).value(chunk.state)]
            flat = older[pane.gone * width :] + pane.newest
            items += [x for x in zip(*[iter(flat)] * width, strict=True) if self._owns(stage, x[1])]
        items.sort(key=itemgetter(0))
        merged = pane._replace(chunks=0, gone=0, newest=list(chain.from_iterable(items)))
        return [(serial, self._with(top, merged))] if items else []

    def _position(self, branch: Tree) -> int:
        """Timers that are due together run in the order of the inputs that led to them."""
        for _, node in branch:
            step = self.plan.steps[node.step]
            if isinstance(step, Stage) and (alarm := self._pane(node).alarm):
                return alarm[2]
            if step.operator in ("wait", "at", "within"):
                return int(Reader(self.names).value(node.state)[1])
        return 0

    def _renumbered(self, parts: list[Tree]) -> Tree:
        serials: dict[int, int] = {}
        tree: Tree = []
        for former, node in chain.from_iterable(parts):
            serial = serials[former] = next(self.context.serials)
            if isinstance(self.plan.steps[node.step], Stage) and (pane := self._pane(node)).alarm:
                due, _, position, waits = pane.alarm
                node = self._with(node, pane._replace(alarm=(due, serial, position, waits)))
            tree.append((serial, node._replace(parent=serials[node.parent]) if tree else node))
        return tree

    def _pane(self, node: NodeRow) -> PaneState:
        return PaneState(*Reader(self.names).value(node.state))

    def _with(self, node: NodeRow, state: PaneState) -> NodeRow:
        return node._replace(state=Writer(self.names).tree(tuple(state)))

    def _refusal(self) -> ValueError:
        return ValueError(
            f"its listener {self.name} has partial matches that cannot move to other partitions"
        )
