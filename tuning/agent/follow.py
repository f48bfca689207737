"""Going to the published profile: by the node's own decision, or on the cluster's approval."""

from __future__ import annotations

from dataclasses import replace

from tuning.engine.converge import Terms, converge
from tuning.engine.diff import changes_to
from tuning.engine.planner import Plan, plan, plan_rollback
from tuning.engine.probe import probe
from tuning.engine.transaction import Transaction
from tuning.features.follow.bounds import adopted
from tuning.features.follow.changes import waits
from tuning.features.follow.node_request import Approval, plan_digest
from tuning.features.follow.ownership import HAND_OVER, require_same_bounds
from tuning.features.follow.published import Published, from_config_map, identity, unnamed
from tuning.features.follow.standing import basis, causes, is_switched_off, standing
from tuning.host import store
from tuning.host.drivers import program_digest
from tuning.host.kube.api import KubeApi
from tuning.host.machine import Machine, describe
from tuning.model import layout
from tuning.model.errors import HostError, InputError
from tuning.model.follow import PENDING, REFUSED, ROLLED_BACK, UPDATING, Attempt, config_map_name
from tuning.model.intent import Intent
from tuning.model.live import Live
from tuning.model.snapshot import Snapshot
from tuning.model.wire import Order, Outcome, Result

_NOT_AS_REVIEWED = (
    "its own plan is not the one that was shown: the node or the published profile changed "
    "meanwhile, or it runs another version of nodetune\nRun the command again, with its version."
)


class Following:
    """The caller holds the lock. `label` is the profile that the Node names, if it does."""

    def __init__(self, machine: Machine, program: bytes, api: KubeApi, label: str | None) -> None:
        self._machine, self._program, self._api, self._label = machine, program, api, label
        Transaction(machine, program).settle()
        self._ledger = store.load_ledger(machine)
        self._held, self._boot_id = self._ledger.current, machine.value(layout.BOOT_ID)
        if not (self._held.intent and self._held.intent.follow):
            raise HostError(f"it does not follow the cluster\n{HAND_OVER}")
        self._intent, self._follow = self._held.intent, self._held.intent.follow
        installed = (each for each in self._held.settings if each.target.name == layout.PROGRAM)
        if any(each.value != program_digest(program) for each in installed):
            raise HostError("nodetune was replaced meanwhile\nRun the command again.")

    def _published(self) -> Published:
        name, namespace = self._label or self._follow.profile, self._follow.namespace
        if fault := unnamed(name):
            return fault
        found, _ = self._api.read_config_map(namespace, config_map_name(str(name)))
        return from_config_map(namespace, str(name), found)

    def _note(self, wanted: Intent, state: str, why: str = "") -> None:
        attempt = Attempt(1, identity(wanted), basis(self._held, self._boot_id), state, why)
        store.save_attempt(self._machine, attempt)

    def by_itself(self) -> Outcome:
        """Raises HostError for what may be over by the next try."""
        machine, attempt = self._machine, store.load_attempt(self._machine)
        paused = machine.exists(store.PAUSED)
        wanted = standing(self._held, self._published(), attempt, paused, self._boot_id).due
        if wanted is None:
            return Outcome(Result.UNCHANGED)
        if self._ledger.rolled_back == identity(wanted):
            return self._gave_up(wanted, ROLLED_BACK, "`nodetune rollback` undid it")
        if attempt and (attempt.profile, attempt.state) == (identity(wanted), UPDATING):
            return self._gave_up(wanted, ROLLED_BACK, "its change was interrupted, and undone")

        def gate(planned: Plan, snapshot: Snapshot, live: Live) -> str | None:
            if snapshot.kubelet.running is None:  # any change would pass for a live one, unchecked
                raise HostError("kubelet is not running")
            why = waits(changes_to(planned.desired, snapshot, live), planned.desired, self._held)
            if why and live.pods is None:
                raise HostError(f"the node's pods could not be read: {live.pods_error}")
            if why:
                self._note(wanted, PENDING, why)
            return why or None

        try:
            return self._converge(wanted, Terms(allow_drain=True, preview=gate))
        except InputError as error:
            return self._gave_up(wanted, REFUSED, f"it does not fit: {causes(error)}")
        except (HostError, OSError):
            raise
        except Exception as error:  # only `publish` validates all that a plan takes for granted
            return self._gave_up(wanted, REFUSED, f"it cannot be planned: {describe(error)}")

    def _gave_up(self, wanted: Intent, state: str, why: str) -> Outcome:
        self._note(wanted, state, why)
        return Outcome(Result.SKIPPED, why)

    def _converge(
        self, wanted: Intent, terms: Terms, found: tuple[Snapshot, Live] | None = None
    ) -> Outcome:
        """The attempt is on disk first, so that a change which kills the node is made once."""
        is_new = wanted != self._intent and not (terms.reviewed and terms.reviewed.is_rollback)
        if is_new:
            terms = replace(terms, on_start=lambda: self._note(wanted, UPDATING))
        outcome = converge(self._machine, self._program, wanted, terms, found)
        if is_new and outcome.changes and outcome.result in (Result.FAILED, Result.ROLLED_BACK):
            self._note(wanted, ROLLED_BACK, "; ".join(str(outcome.error).splitlines()))
        return outcome

    def on_approval(self, approval: Approval) -> Outcome:
        """The request names no profile: who may label a Node need not be who may publish."""
        if is_switched_off(self._held):
            fix = "Run `nodetune-node on` there."
            return Outcome(Result.SKIPPED, f"its owner switched it off\n{fix}")
        is_repair = approval.plan == plan_digest(self._held) and not approval.is_rollback
        wanted = self._intent if is_repair or approval.is_rollback else self._wanted()
        snapshot, live = probe(self._machine, intent=wanted)
        digest = program_digest(self._program)
        if approval.is_rollback:
            require_same_bounds(self._ledger)
            desired = plan_rollback(snapshot, digest).desired
        else:
            desired = self._held if is_repair else plan(wanted, snapshot, digest).desired
        if plan_digest(desired) != approval.plan:
            return Outcome(Result.FAILED, _NOT_AS_REVIEWED)

        order = Order(desired, approval.fingerprint, approval.allow_drain, approval.is_rollback)
        terms = Terms(approval.allow_drain, order)
        return self._converge(desired.intent or wanted, terms, (snapshot, live))

    def _wanted(self) -> Intent:
        published = self._published()
        if not (published.intent and published.name):
            raise HostError(published.why)
        return adopted(published.intent, published.name, self._intent)
