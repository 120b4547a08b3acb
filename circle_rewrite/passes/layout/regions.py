"""Choosing layouts for whole regions.

A layout that some reshape or transpose suggests is spread as far as operators can follow it.
Each of those operators can then stay or switch, and a minimum cut finds the cheapest combination.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from circle_rewrite.analysis.cost import CostModel
from circle_rewrite.ir import Node, Value
from circle_rewrite.ops import Emitter, stored_constant
from circle_rewrite.ops.index_map import IndexMap
from circle_rewrite.passes.layout.cost import Cost, is_priced, map_cost, prices_for
from circle_rewrite.passes.layout.min_cut import NO, Choices
from circle_rewrite.passes.layout.moves import MOVES
from circle_rewrite.passes.layout.plan import Plan, value_at
from circle_rewrite.passes.layout.propagation import follow
from circle_rewrite.passes.layout.rebuild import switched
from circle_rewrite.passes.layout.relayout import Relayout
from circle_rewrite.passes.layout.tensor_groups import TensorGroup, TensorGroups
from circle_rewrite.passes.layout.weight_layouts import on_a_matrix
from circle_rewrite.rewrite import Pass, Rewriter
from circle_rewrite.rewrite.refusal import REFUSALS

choose_layouts = Pass(
    "choose_layouts", "Whole regions take the layout that needs the fewest transposes and reshapes."
)

_IMPOSSIBLE = 1 << 256
_ATTEMPTS = 4
Weigh = Callable[[Cost], int]


@choose_layouts.graph_step
def switch_regions(rewriter: Rewriter) -> None:
    """move(f(move(x))) → f'(x), for any region f whose operators can work in the other layout"""
    if not any(node.kind in MOVES for node in rewriter.graph):
        return
    tensors = TensorGroups(rewriter.graph)
    for group, layout, transposing in _seeds(tensors):
        if group.visits_left > 0 and layout not in group.tried:
            region = _Region(tensors, transposing, prices_for(rewriter.session))
            region.spread(group, layout)
            _improve(rewriter, region)


def _seeds(tensors: TensorGroups) -> Iterator[tuple[TensorGroup, IndexMap, bool]]:
    """Each layout in which a tensor exists, those of transposed tensors first."""
    groups = [f for f in dict.fromkeys(tensors.by_value.values()) if len(f.members) > 1]
    for transposing in (True, False):
        for group in groups:
            if any(layout.order for layout in group.members.values()) == transposing:
                read = {value for _, _, value in group.readers}
                for value, layout in group.members.items():
                    if value is group.root or value in read or value.is_output:
                        yield group, layout, transposing


def _improve(rewriter: Rewriter, region: "_Region") -> None:
    weigh: Weigh = Cost.by_operators
    for _ in range(_ATTEMPTS):
        if not (plans := region.cheapest(weigh)):
            return
        edit = Relayout(rewriter, region.tensors, plans)
        if edit.refusals:
            for node, reason in edit.refusals.items():
                rewriter.session.refused(node, reason)
                if plainer := on_a_matrix(node, region.plans.pop(node)):
                    region.plans[node] = plainer
        elif edit.pays_off():
            edit.commit()
            return
        elif weigh is Cost.by_operators:
            weigh = Cost.by_time
        else:
            return


class _Demand(NamedTuple):
    """Who needs a tensor in one form: choices that do if they stay, and if they switch."""

    layout: IndexMap
    staying: dict[int, None]
    switching: dict[int, None]


class _Region:
    def __init__(self, tensors: TensorGroups, transposing: bool, prices: CostModel) -> None:
        self.tensors, self.transposing, self._prices = tensors, transposing, prices
        self.plans: dict[Node, Plan] = {}
        self._groups: dict[TensorGroup, None] = {}
        self._proposals: deque[tuple[Node, int, IndexMap]] = deque()

    def spread(self, group: TensorGroup, layout: IndexMap) -> None:
        self._offer(group, layout)
        while self._proposals:
            node, slot, wanted = self._proposals.popleft()
            if node in self.plans or not self.tensors.admits_proposal(node):
                continue
            plan = follow(node, slot, wanted, self.transposing)
            if plan and (offers := self._consequences(node, plan)) is not None:
                self.plans[node] = plan
                for offer in offers:
                    self._offer(*offer)

    def _consequences(self, node: Node, plan: Plan) -> list[tuple[TensorGroup, IndexMap]] | None:
        offers = []
        for slot, layout in plan.layouts.items():
            value = value_at(node, slot)
            if stored_constant(value):
                continue
            group = self.tensors.by_value.get(value)
            if not group or (group not in self._groups and group.visits_left <= 0):
                return None
            if (from_root := group.members[value].then(layout)) is None:
                return None
            offers.append((group, from_root))
        return offers

    def _offer(self, group: TensorGroup, layout: IndexMap) -> None:
        """Ask all that write or read the tensor to do so in this layout."""
        if group in self._groups:
            return
        self._groups[group] = None
        group.tried.add(layout)
        group.visits_left -= 1
        if group.writer:
            self._propose(*group.writer, layout)
        for node, slot, value in group.readers:
            self._propose(node, slot, group.members[value].inverse.then(layout))

    def _propose(self, node: Node, slot: int, wanted: IndexMap | None) -> None:
        if not wanted or wanted.is_identity or node in self.plans:
            return
        # A new order says more about the node's other tensors than a new shape does.
        add = self._proposals.appendleft if wanted.order else self._proposals.append
        add((node, slot, wanted))

    def cheapest(self, weigh: Weigh) -> dict[Node, Plan]:
        """The fewest plans that give the lowest cost."""
        if not self.plans:
            return {}
        choices = Choices()
        switches = {node: choices.new() for node in self.plans}
        for node, plan in self.plans.items():
            extra = weigh(Cost(self._slowdown(node, plan)))
            choices.charge(extra, if_yes=switches[node])
            choices.charge(-extra, if_no=switches[node])
        for group in self._groups:
            writer, written = NO, group.members[group.root]
            if group.writer and (layout := group.written(self.plans)):
                writer, written = switches[group.writer[0]], layout
            for is_order, demand in self._demands(group, switches):
                # What the form costs if the writer stays, and if it switches.
                maps = demand.layout, written.inverse.then(demand.layout)
                costs = (map_cost(self._prices, each, group.root.dtype) for each in maps)
                _charge(choices, demand, writer, *(_price(c, is_order, weigh) for c in costs))
        chosen = choices.solve()
        return {node: plan for node, plan in self.plans.items() if switches[node] in chosen}

    def _slowdown(self, node: Node, plan: Plan) -> int:
        """Pads and joins copy longer runs in some layouts than in others."""
        if not is_priced(node):
            return 0
        operands = [
            Value("", v.dtype, plan.layouts[slot].target) if v and slot in plan.layouts else v
            for slot, v in enumerate(node.inputs)
        ]
        try:
            twin = switched(Emitter(), node, plan, operands)
        except REFUSALS:
            return 0
        return round(self._prices.of(twin) - self._prices.of(node))

    def _demands(self, group: TensorGroup, switches: dict[Node, int]) -> list[tuple[bool, _Demand]]:
        """Readers of one element order share a transpose, and those of one shape all the rest."""
        demands: dict[tuple[bool, Hashable], _Demand] = {}

        def of(layout: IndexMap) -> Iterator[_Demand]:
            for key in (True, layout.order), (False, layout):
                yield demands.setdefault(key, _Demand(layout, {}, {}))

        def need(value: Value, choice: int, change: IndexMap | None) -> None:
            for demand in of(group.members[value]):
                demand.staying[choice] = None
            if change and (layout := group.members[value].then(change)):
                for demand in of(layout):
                    demand.switching[choice] = None

        for value in group.members:
            if value.is_output:
                need(value, NO, None)
        for node, slot, value in group.readers:
            change = self.plans[node].layouts.get(slot) if node in self.plans else None
            need(value, switches[node] if change else NO, change)
        return [(is_order, demand) for (is_order, _), demand in demands.items()]


def _price(found: tuple[Cost, int] | None, is_order: bool, weigh: Weigh) -> int:
    if found is None:
        return 0 if is_order else _IMPOSSIBLE
    (time, operators), transposing = found
    return weigh(Cost(transposing) if is_order else Cost(time - transposing, operators))


def _charge(choices: Choices, demand: _Demand, writer: int, stay: int, switch: int) -> None:
    """One form of a tensor costs `stay` or `switch`, as its writer does, if anyone needs it.

    A cut cannot reward two choices for differing. Such a term is rounded up, in a way that leaves
    the cost of changing nothing exact, so the cheapest cut is never worse than that.
    """
    if NO in demand.staying or not demand.staying.keys().isdisjoint(demand.switching):
        choices.charge(stay, if_no=writer)
        choices.charge(switch, if_yes=writer)
        return
    if demand.staying:
        all_switch = choices.new() if len(demand.staying) > 1 else next(iter(demand.staying))
        for reader in demand.staying:
            choices.charge(_IMPOSSIBLE, if_no=reader, if_yes=all_switch)
        choices.charge(stay, if_no=all_switch)
        choices.charge(switch - stay, if_no=all_switch, if_yes=writer)
    if demand.switching:
        any_switch = choices.new() if len(demand.switching) > 1 else next(iter(demand.switching))
        for reader in demand.switching:
            choices.charge(_IMPOSSIBLE, if_no=any_switch, if_yes=reader)
        choices.charge(switch, if_yes=any_switch)
        choices.charge(stay - switch, if_no=writer, if_yes=any_switch)
