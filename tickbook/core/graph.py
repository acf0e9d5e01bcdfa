"""The schedules of an organization that feed each other."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from tickbook.core.errors import Invalid
from tickbook.core.terms import Edge


class Node(NamedTuple):
    id: str
    name: str
    archived: bool
    after: list[Edge]


class Graph:
    """A schedule that has neither upstreams nor dependants need not be among the nodes."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.id: node for node in nodes}
        self._dependants: dict[str, list[str]] = defaultdict(list)
        for node in self.nodes.values():
            for edge in node.after:
                self._dependants[edge.schedule_id].append(node.id)

    def upstreams(self, schedule_id: str) -> list[str]:
        node = self.nodes.get(schedule_id)
        return [edge.schedule_id for edge in node.after] if node else []

    def dependants(self, schedule_id: str) -> list[str]:
        return self._dependants.get(schedule_id, [])

    def in_order(self) -> list[str]:
        """Every schedule comes after its upstreams."""
        upstreams = {each: self.upstreams(each) for each in self.nodes}
        return upstream_first(upstreams, lambda each: self.nodes[each].name)

    def downstream(self, schedule_id: str) -> list[str]:
        """All that rely on the schedule, directly or not, in order."""
        reached = _reached(schedule_id, self.dependants)
        return [each for each in self.in_order() if each in reached]

    def pipeline(self, schedule_id: str) -> list[str]:
        """The schedule, all that it relies on and all that rely on it, in order."""
        reached = _reached(schedule_id, self.upstreams) | _reached(schedule_id, self.dependants)
        ordered = [each for each in self.in_order() if each in reached or each == schedule_id]
        return ordered or [schedule_id]


def upstream_first(
    upstreams: Mapping[str, Iterable[str]], name_of: Callable[[str], str] = str
) -> list[str]:
    """Sort the keys so that each follows its upstreams, or refuse a cycle."""
    try:
        return [each for each in TopologicalSorter(upstreams).static_order() if each in upstreams]
    except CycleError as error:
        cycle = " after ".join(name_of(each) for each in reversed(error.args[1]))
        raise Invalid(f"would form a cycle: {cycle}", code="cycle", field="after") from None


def _reached(start: str, neighbours: Callable[[str], list[str]]) -> set[str]:
    reached: set[str] = set()
    step = {start}
    while step := {other for each in step for other in neighbours(each)} - reached:
        reached |= step
    return reached
