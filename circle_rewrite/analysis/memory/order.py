"""An execution order in which fewer bytes live at once.

The search is a beam over the sets of nodes that have run. It works on windows of a few hundred
nodes, and only on those that hold the peak, so its time does not grow with the graph.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from circle_rewrite.analysis.memory.decoding import is_decode, is_in_time
from circle_rewrite.analysis.memory.model import REFERENCE, MemoryModel
from circle_rewrite.analysis.memory.placement import Block
from circle_rewrite.analysis.memory.sizes import aligned, load_curve, tensor_bytes
from circle_rewrite.ir import Graph, Node, Value
from circle_rewrite.ops import RESHAPES

_WINDOW = 400
_MOST_WINDOWS = 12
_BEAM = 48
_CHOICES = 12


class _Step(NamedTuple):
    """What running a node does to memory. A view stands for the tensor that it renames."""

    after: list[Node]
    """The nodes that it has to follow."""
    creates: list[Value]
    touches: list[Value]
    overwrites: list[Value]
    scratch: int


def better_order(graph: Graph, memory: MemoryModel = REFERENCE) -> list[Node] | None:
    """An order with a lower peak, if one is found.

    Nodes with effects keep their order, and a TFLM_DECODE moves with its reader.
    """
    decodes = [node for node in graph if is_decode(node)]
    if not all(node.next and not is_decode(node.next) and is_in_time(node) for node in decodes):
        return None
    decode_for = {node.next: node for node in decodes}
    present = [node for node in graph if not is_decode(node)]
    costs = _Costs(graph, present, memory)
    best, lowest = None, max(costs.curve(present), default=0)
    for start in (present, costs.depth_first(present)):
        if lowest <= costs.floor:
            break
        order = costs.refined(start)
        if (peak := max(costs.curve(order))) < lowest:
            best, lowest = order, peak
    return best and [each for node in best for each in (decode_for.get(node), node) if each]


class _Costs:
    def __init__(self, graph: Graph, nodes: list[Node], memory: MemoryModel) -> None:
        effects = {node: memory.step(node, graph) for node in nodes}
        sources: dict[Value, Value] = {}
        for node in nodes:
            if node.kind in RESHAPES and effects[node].views:
                sources[node.output] = sources.get(node.x, node.x)
        self.sizes = {value: aligned(tensor_bytes(value, graph)) for value in graph.values()}
        self.kept = {sources.get(value, value) for value in graph.outputs}

        def stored(values: Sequence[Value]) -> list[Value]:
            return [v for v in dict.fromkeys(sources.get(v, v) for v in values) if self.sizes[v]]

        self.steps: dict[Node, _Step] = {}
        for node, effect in effects.items():
            decoded = [v for v in node.operands if v.producer and v.producer not in effects]
            self.steps[node] = _Step(
                after=[v.producer for v in node.operands if v.producer and v not in decoded],
                creates=[*stored(decoded), *(v for v in node.outputs if v not in sources)],
                touches=stored([*node.operands, *node.outputs]),
                overwrites=stored([v for v in node.operands if v in effect.overwrites]),
                scratch=effect.scratch,
            )
        for earlier, later in pairwise(node for node in nodes if node.has_effects):
            self.steps[later].after.append(earlier)
        self.floor = max(map(self._alone, self.steps.values()), default=0)
        """What the hungriest node needs in any order."""

    def total(self, values: Sequence[Value]) -> int:
        return sum(self.sizes[value] for value in values)

    def _alone(self, step: _Step) -> int:
        return self.total(step.touches) + step.scratch - self.total(step.overwrites[:1])

    def lifetimes(self, order: Sequence[Node]) -> dict[Value, Block]:
        blocks = {value: Block(size) for value, size in self.sizes.items()}
        for time, node in enumerate(order):
            for value in self.steps[node].creates:
                blocks[value].first = time
            for value in self.steps[node].touches:
                blocks[value].last = time
        for value in self.kept:
            blocks[value].last = len(order)
        return blocks

    def curve(self, order: Sequence[Node]) -> list[int]:
        blocks = self.lifetimes(order)
        curve = load_curve((block.span for block in blocks.values()), len(order) + 1)[:-1]
        for time, step in enumerate(map(self.steps.__getitem__, order)):
            dying = [value for value in step.overwrites if blocks[value].last == time]
            curve[time] += step.scratch - self.total(dying[:1])
        return curve

    def depth_first(self, order: Sequence[Node]) -> list[Node]:
        """Each node as late as possible before its first user, the longer branches first."""
        depth: dict[Node, int] = {}
        for node in order:
            depth[node] = 1 + max((depth[other] for other in self.steps[node].after), default=0)
        needed = {other for step in self.steps.values() for other in step.after}
        pending = [(node, False) for node in reversed(order) if node not in needed]
        done: dict[Node, None] = {}
        while pending:
            node, is_ready = pending.pop()
            if is_ready:
                done[node] = None
            elif node not in done:
                before = sorted(self.steps[node].after, key=depth.__getitem__, reverse=True)
                pending += [(node, True), *((other, False) for other in reversed(before))]
        return list(done)

    def refined(self, start: Sequence[Node]) -> list[Node]:
        order, floor = list(start), self.floor
        curve, blocks = self.curve(order), self.lifetimes(order)
        between_steps = ((block.size, block.first + 1, block.last) for block in blocks.values())
        carried = load_curve(between_steps, len(order) + 1)
        # The windows are laid out so that one has the peak in its middle.
        shift = (curve.index(max(curve)) + _WINDOW // 2) % _WINDOW if len(order) > _WINDOW else 0
        cuts = sorted({0, *range(shift, len(order), _WINDOW), len(order)})
        windows = sorted((-max(curve[begin:end]), begin, end) for begin, end in pairwise(cuts))
        for negative_peak, begin, end in windows[:_MOST_WINDOWS]:
            if -negative_peak > floor:
                window = _Window(self, order[begin:end], blocks, end)
                floor, order[begin:end] = window.search(carried[begin], floor, -negative_peak)
        return order


class _State(NamedTuple):
    peak: int
    live: int
    done: int
    """The nodes that have run."""
    ready: int
    """The nodes that can run next."""
    path: "tuple[int, _State] | None"


class _Window:
    """Consecutive nodes, with sets of them as bit masks."""

    def __init__(self, costs: _Costs, nodes: list[Node], blocks: dict[Value, Block], end: int):
        self._nodes, self._sizes = nodes, costs.sizes
        self._steps = [costs.steps[node] for node in nodes]
        self._created = [costs.total(step.creates) for step in self._steps]
        position = {node: index for index, node in enumerate(nodes)}
        self._needs = [0] * len(nodes)
        self._followers: list[list[int]] = [[] for _ in nodes]
        self._users: dict[Value, int] = {}
        """Only of the tensors that end inside the window."""
        for index, step in enumerate(self._steps):
            for earlier in {position[node] for node in step.after if node in position}:
                self._needs[index] |= 1 << earlier
                self._followers[earlier].append(index)
            for value in step.touches:
                if blocks[value].last < end:
                    self._users[value] = self._users.get(value, 0) | 1 << index

    def search(self, live: int, floor: int, to_beat: int) -> tuple[int, list[Node]]:
        """The lowest peak found and its order. All peaks up to `floor` count as equal."""
        ready = sum(1 << index for index, needs in enumerate(self._needs) if not needs)
        beam = [_State(floor, live, 0, ready, None)]
        for _ in self._nodes:
            reached: dict[int, _State] = {}
            for state in (new for old in beam for new in self._successors(old)):
                rival = reached.get(state.done)
                if state.peak < (rival.peak if rival else to_beat):
                    reached[state.done] = state
            if not reached:
                return to_beat, self._nodes
            beam = sorted(reached.values(), key=lambda state: state[:3])[:_BEAM]
        order, path = [], beam[0].path
        while path:
            order.append(self._nodes[path[0]])
            path = path[1].path
        return beam[0].peak, order[::-1]

    def _successors(self, state: _State) -> list[_State]:
        found = []
        for index in islice(_members(state.ready), _CHOICES):
            new = self._run(state, index)
            if new.peak == state.peak and new.live <= state.live:
                return [new]  # It costs nothing, so no order gains by putting it off.
            found.append(new)
        return found

    def _run(self, state: _State, index: int) -> _State:
        step, done = self._steps[index], state.done | 1 << index
        dying = [value for value in step.touches if not self._users.get(value, -1) & ~done]
        reused = next((self._sizes[value] for value in step.overwrites if value in dying), 0)
        live = state.live + self._created[index]
        ready = state.ready & ~done
        for follower in self._followers[index]:
            if not self._needs[follower] & ~done:
                ready |= 1 << follower
        peak = max(state.peak, live + step.scratch - reused)
        freed = sum(self._sizes[value] for value in dying)
        return _State(peak, live - freed, done, ready, (index, state))


def _members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
