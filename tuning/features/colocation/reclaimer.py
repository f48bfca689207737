"""What the agent remembers from round to round in order to reclaim: samples, loans and offers."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Sequence

from tuning.features.colocation import reclaim, suppress
from tuning.features.colocation.sampler import Sampler
from tuning.features.pods.place import reclaimed_cpus
from tuning.host.machine import Machine
from tuning.model.allocation import Allocation, Reservation
from tuning.model.errors import HostError
from tuning.model.idset import EMPTY
from tuning.model.intent import BATCH_NAMES, BY_QUOTA, Batch, Eviction, Intent, Suppression
from tuning.model.kube.agent_status import Event, Reclaiming
from tuning.model.kube.node_status import CPU, MEMORY, Amounts, Figure, Usage
from tuning.model.kube.placement import Placement
from tuning.model.kube.pod import Pod
from tuning.model.pod_scheme import PodScheme
from tuning.model.quantity import rough_bytes
from tuning.model.topology import Topology

SAMPLES_IN_WINDOW = 10
CALM_ROUNDS = 3  # reclaimed pods grow only into what stayed idle this long
FIGURE_SECONDS = 600  # the figures on the Node are renewed this often, if nothing else changes
LEAVING_SECONDS, RETRY_SECONDS = 60, 600  # for an evicted pod to go, and before it is asked again


class Offers:
    """Batch capacity: a window of samples of every pod, and the damped result."""

    def __init__(self, machine: Machine, rule: Batch) -> None:
        self._rule, self._sampler = rule, Sampler(machine, with_memory=True)
        self._loads: deque[tuple[float, list[tuple[int, int]]]] = deque(maxlen=SAMPLES_IN_WINDOW)
        self._changed_at = -math.inf
        self.amounts = Amounts()
        self.figures: tuple[Figure, ...] = ()

    def is_fresh(self, now: float) -> bool:
        age = now - self._loads[-1][0] if self._loads else math.inf
        return not reclaim.is_stale(age, self._rule.stale_after)

    def step(
        self, now: float, scheme: PodScheme, within: reclaim.Reach, placements: Sequence[Placement]
    ) -> None:
        rule, loads = self._rule, self._loads
        was_fresh = self.is_fresh(now)
        interval = min(rule.window / SAMPLES_IN_WINDOW, rule.stale_after / 3)
        if loads and now - loads[-1][0] < interval:
            return
        usage = self._sampler.sample(scheme, placements)
        if usage is None:
            return
        rules = {CPU: rule.cpu, MEMORY: rule.memory}
        load = [reclaim.batch_load(n, rules[n].policy, within, placements, usage) for n in rules]
        loads.append((now, load))
        window = [each for at, each in loads if now - at <= rule.window]
        self.figures = tuple(
            reclaim.batch_figure(n, rules[n], within, [each[n] for each in window]) for n in rules
        )
        may_rise = now - self._changed_at >= rule.window
        offers = (
            reclaim.damped(old, figure, rule.damping, may_rise) if was_fresh else figure.result
            for old, figure in zip(self.amounts, self.figures)
        )
        amounts = Amounts(*offers)
        if amounts != self.amounts:
            self.amounts, self._changed_at = amounts, now


class Reclaimer:
    def __init__(
        self, machine: Machine, intent: Intent, scheme: PodScheme, topology: Topology
    ) -> None:
        self._machine, self._intent, self._scheme = machine, intent, scheme
        self._topology = topology
        rules = intent.colocation
        self._offers = Offers(machine, rules.batch) if rules.batch else None
        self._sampler = Sampler(machine, with_memory=rules.eviction is not None)
        self._budgets: deque[Figure] = deque(maxlen=CALM_ROUNDS)
        self.quota: int | None = None  # of the whole class
        self._evictions: dict[str, tuple[float, Event]] = {}
        self._shown, self._shown_at = Reclaiming(), -math.inf
        self.error = ""
        self.loan = EMPTY

    def step(
        self,
        allocation: Allocation,
        reservation: Reservation,
        kubelet_reserved: Amounts,
        placements: Sequence[Placement],
        pods: Sequence[Pod],
    ) -> None:
        """Once a period."""
        rules, now, usage = self._intent.colocation, self._machine.now(), None
        within = reclaim.reach(
            self._intent, allocation, self._topology, reservation, kubelet_reserved
        )
        try:
            if rules.suppression or rules.eviction:
                others = [e for e in placements if not reclaim.is_ordinary(e, within)]
                threshold = rules.eviction.memory_threshold if rules.eviction else 0
                evicts_from = reclaim.share(within.capacity.memory_bytes, threshold)
                usage = self._sampler.sample(self._scheme, others, evicts_from)
            if self._offers:
                self._offers.step(now, self._scheme, within, placements)
            self.error = ""
        except HostError as error:
            self.error = str(error)
        if rules.suppression and (usage or self.error):
            self._suppress(rules.suppression, within, allocation, placements, usage)
        if rules.eviction and usage:
            self._evict(rules.eviction, within, placements, pods, usage)

    def _suppress(
        self,
        rule: Suppression,
        within: reclaim.Reach,
        allocation: Allocation,
        placements: Sequence[Placement],
        usage: Usage | None,
    ) -> None:
        # With no sample, nothing is known to be idle.
        seen = usage or Usage(within.capacity, Amounts(), {})
        self._budgets.append(reclaim.suppression_figure(rule, within, placements, seen))
        budget = min(each.result for each in self._budgets)
        if rule.policy == BY_QUOTA:
            quota = suppress.next_quota(budget, self.quota, within.capacity.cpu_millis)
            self.quota = max(quota, within.own_cpus * 1000)
        else:
            own, lendable = reclaimed_cpus(rule, allocation, self._topology)
            self.loan = suppress.next_loan(budget, own, lendable, self.loan, self._topology)
        if usage is None:
            self._budgets.clear()

    def _evict(
        self,
        rule: Eviction,
        within: reclaim.Reach,
        placements: Sequence[Placement],
        pods: Sequence[Pod],
        usage: Usage,
    ) -> None:
        now, capacity = self._machine.now(), within.capacity.memory_bytes
        asked = {uid: e for uid, e in self._evictions.items() if now - e[0] < RETRY_SECONDS}
        sizes = {uid: each.memory_bytes for uid, each in usage.pods.items()}
        in_use = reclaim.memory_in_use(within, placements, usage)
        leaving = sum(sizes.get(uid, 0) for uid, e in asked.items() if now - e[0] < LEAVING_SECONDS)
        reclaimed = {each.uid for each in placements if reclaim.is_reclaimed(each)} - asked.keys()
        candidates = [(pod, sizes.get(pod.uid, 0)) for pod in pods if pod.uid in reclaimed]
        why = (
            f"The node uses {rough_bytes(in_use)} of {rough_bytes(capacity)}, which is past "
            f"{rule.memory_threshold:g}%. Reclaimed pods leave first."
        )
        for pod in suppress.victims(rule, capacity, in_use - leaving, candidates):
            event = Event("EvictedForMemory", why, pod.namespace, pod.name, pod.uid, evicts=True)
            asked[pod.uid] = now, event
        self._evictions = asked

    @property
    def awaits_sample(self) -> bool:
        """Until then, quotas stay as an earlier agent left them."""
        rule = self._intent.colocation.suppression
        return rule is not None and rule.policy == BY_QUOTA and self.quota is None

    def status(self, withheld: str = "") -> Reclaiming:
        """The figures move all the time, so they are renewed only with an offer, or when old."""
        batch, offers, now = self._intent.colocation.batch, self._offers, self._machine.now()
        amounts = {}
        if batch and offers:
            if not (withheld or offers.is_fresh(now)):
                withheld = self.error or "there is no fresh sample"
            amounts = dict(zip(BATCH_NAMES[batch.names], Amounts() if withheld else offers.amounts))
        figures = (*(offers.figures if offers else ()), *list(self._budgets)[-1:])
        shown = self._shown
        is_news = (amounts, len(figures)) != (shown.offers, len(shown.figures))
        sampled_at = shown.sampled_at
        if is_news or (figures and not withheld and now - self._shown_at >= FIGURE_SECONDS):
            self._shown_at, sampled_at = now, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        else:
            figures = shown.figures
        leaving = tuple(each for at, each in self._evictions.values() if now - at < LEAVING_SECONDS)
        self._shown = Reclaiming(
            amounts, withheld if batch else "", figures, sampled_at, len(self.loan), leaving
        )
        return self._shown
