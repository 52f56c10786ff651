"""Shares out the partial matches and windows of a listener among a new set of partitions."""

from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

from ..context import Context
from ..plans import Plan
from ..storing.codec import Reader, Writer
from ..storing.rebuilding import Tree
from ..storing.records import NodeRow
from .keying import leading_stream, partition_key, row_fields
from .panes import PaneState
from .stages import Stage
from .trails import Trail, item_width


class Regrouper:
    """A listener is a trunk, the same in every partition, with branches that belong to keys.

    Nodes keep their serials, and so their order: no two partitions gave out the same one.
    """

    def __init__(self, context: Context, action: str, plan: Plan) -> None:
        self.action, self.plan, self.stream = action, plan, leading_stream(plan.root)
        self.names, self.rules = context.codec.names, context.partition_rules

    def merge(self, trees: list[Tree]) -> Tree:
        """This partition's copy, from those of the former ones. Raises ValueError."""
        splits = [self._split(tree) for tree in trees]
        stems: dict[int, int] = {}  # by step; a node's serial must be below those of its children
        for trunk, _ in splits:
            for serial, node in trunk:
                stems[node.step] = min(serial, stems.get(node.step, serial))
        kept: list[Tree] = []
        trails: dict[int, list[Tree]] = {}
        for trunk, branches in splits:
            joined = {serial: stems[node.step] for serial, node in trunk}
            if not kept:
                (root, top), *stalk = trunk
                stalk = [
                    (joined[n], node._replace(parent=joined[node.parent])) for n, node in stalk
                ]
                kept.append([(joined[root], top), *stalk])
            for (serial, top), *rest in branches:
                branch = [(serial, top._replace(parent=joined[top.parent])), *rest]
                if getattr(self.plan.steps[top.step], "keeper", None) is Trail:
                    trails.setdefault(top.step, []).append(branch)
                elif self._is_ours(branch):
                    kept.append(branch)
        kept += map(self._merge_trails, trails.values())
        return sorted(chain.from_iterable(kept), key=itemgetter(0))

    def _split(self, tree: Tree) -> tuple[Tree, list[Tree]]:
        trunk: Tree = []
        branches: list[Tree] = []
        homes: dict[int, Tree] = {}
        for serial, node in tree:
            home = homes[node.parent] if homes else trunk
            if home is trunk and node.has_matched:
                if not trunk:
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
        if self.stream is None:  # the rules let it start only with every(template)
            first = next(self.plan.templates())
            fields, slot = self.rules.fields(first.template.kind), first.slots.start
        else:
            fields, slot = row_fields(self.stream, self.rules.fields), self.stream.columns.start
        bound = next((node.bound for _, node in branch if node.bound), None)
        if not fields or bound is None:
            raise self._refusal()
        subject = Reader(self.names).many(bound)[slot]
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

    def _pane(self, node: NodeRow) -> PaneState:
        return PaneState(*Reader(self.names).value(node.state))

    def _with(self, node: NodeRow, state: PaneState) -> NodeRow:
        return node._replace(state=Writer(self.names).tree(tuple(state)))

    def _refusal(self) -> ValueError:
        return ValueError(
            f"its listener {self.action} has partial matches that cannot move to other partitions"
        )
