"""Where each IRQ goes while pods keep it off their CPUs, and where it goes back to.

An IRQ's own list is the one that anybody else gave it last: its driver, an operator, irqbalance or
the `kernel` section. The default for new IRQs is treated as one more IRQ.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tuning.model.idset import EMPTY, IdSet
from tuning.model.kernel import DEFAULT_AFFINITY


@dataclass(frozen=True)
class Detour:
    own: IdSet
    ours: tuple[IdSet, ...]  # before and after our write, since the agent may die in between


@dataclass(frozen=True)
class Attempt:
    """A move that did not take at once. It has failed whenever the IRQ has `old_list`."""

    old_list: IdSet
    refusal: str
    time: float


@dataclass(frozen=True)
class Detours:
    cpus: IdSet = EMPTY  # the pods'
    default: IdSet = EMPTY  # the own list of new IRQs
    detours: dict[str, Detour] = field(default_factory=dict)
    attempts: dict[str, Attempt] = field(default_factory=dict)

    def own_lists(self, lists: Mapping[str, IdSet]) -> dict[str, IdSet]:
        def own(irq: str, cpus: IdSet) -> IdSet:
            if irq not in self.detours and cpus == lists[DEFAULT_AFFINITY]:
                irq = DEFAULT_AFFINITY  # it was born meanwhile
            detour = self.detours.get(irq)
            return detour.own if detour and cpus in detour.ours else cpus

        return {irq: own(irq, cpus) for irq, cpus in lists.items()}

    def aside(self, own: IdSet, online: IdSet) -> IdSet:
        """An IRQ keeps as much of its own list as it can."""
        if not own & self.cpus:
            return own
        choices = (each - self.cpus for each in (own, self.default, online))
        return next((each for each in choices if each & online), own)

    def towards(self, cpus: IdSet, lists: Mapping[str, IdSet], online: IdSet) -> "Detours":
        """What to record before IRQs that have `lists` leave `cpus`, and return to all others."""
        own = self.own_lists(lists)
        goal = Detours(cpus, own[DEFAULT_AFFINITY], {}, self.attempts if cpus == self.cpus else {})
        newborn, detours = goal.aside(goal.default, online), {}
        for irq, now in lists.items():
            wanted, known = goal.aside(own[irq], online), self.detours.get(irq)
            if known and known.own == own[irq] and {now, wanted} <= set(known.ours):
                detours[irq] = known
            elif not own[irq] == now == wanted or now == newborn != goal.default:
                detours[irq] = Detour(own[irq], (now, wanted))
        return replace(goal, detours=detours)

    def with_own(self, irq: str, own: IdSet, online: IdSet) -> tuple["Detours", IdSet]:
        """For the `kernel` section to give an IRQ a list. Also gives what to write for now."""
        if not self.cpus:
            return self, own
        after = replace(self, default=own) if irq == DEFAULT_AFFINITY else self
        wanted = after.aside(own, online)
        return replace(after, detours={**self.detours, irq: Detour(own, (wanted,))}), wanted

    def without(self, irq: str) -> "Detours":
        return replace(self, detours={key: e for key, e in self.detours.items() if key != irq})

    def stuck(self, lists: Mapping[str, IdSet]) -> dict[str, Attempt]:
        return {irq: each for irq, each in self.attempts.items() if lists.get(irq) == each.old_list}
