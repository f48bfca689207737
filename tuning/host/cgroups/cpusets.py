"""Two ways to put pods on their CPUs: through systemd, or by writing the tree."""

from __future__ import annotations

import contextlib
import itertools
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from tuning.host import systemd
from tuning.host.cgroups.tree import CPUSET_FILES, Cgroups, cgroup_of
from tuning.host.machine import Machine, describe
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import IdSet, format_list, parse_list, union
from tuning.model.pod_scheme import PodScheme

Sets = dict[str, str]  # a list for each of layout.CPUS and layout.MEMS
_STATE_FILES = {layout.CPUS: layout.CPU_STATE, layout.MEMS: layout.MEMORY_STATE}
_STATIC = re.compile(r'"policyName":\s*"static"', re.IGNORECASE)


class Wanted(NamedTuple):
    cgroup: str
    sets: Sets
    is_default: bool
    # By ID, where containers have sets of their own. Any other stays as the runtime made it.
    containers: Mapping[str, Sets] | None = None

    def of_container(self, cgroup: str) -> Sets | None:
        known = (self.containers or {}).items()
        return next((sets for id_, sets in known if id_ in cgroup), None)


class PodWriter(Protocol):
    def prepare(self, pods: Mapping[str, Wanted], new: set[str]) -> None:
        """Quickly, so that a cgroup which does not exist yet is born right."""

    def enforce(self, pods: Mapping[str, Wanted], births: Mapping[str, Sets]) -> None:
        """For the cgroups that exist, in the order given. `births` is by Kubernetes QoS class."""


class Writes:
    """What a round did. One pod's failure stops no other's writes."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self.count = 0
        self.failures: list[str] = []

    @contextlib.contextmanager
    def to(self, cgroup: str) -> Iterator[None]:
        self.count += 1
        try:
            yield
        except (OSError, HostError) as error:
            if self._cgroups.exists(cgroup):  # a pod may end at any moment
                self.failures.append(describe(error))


def _for_containers(sets: Sets, pinned: Collection[str]) -> Sets:
    """`pinned` names the sets that kubelet writes for each container."""
    return {name: ids for name, ids in sets.items() if name not in pinned}


class UnitWriter:
    """cgroup v2 with the systemd driver, where systemd undoes direct writes."""

    def __init__(
        self, machine: Machine, cgroups: Cgroups, writes: Writes, pinned: Collection[str]
    ) -> None:
        self._machine, self._cgroups, self._writes, self._pinned = machine, cgroups, writes, pinned

    def prepare(self, pods: Mapping[str, Wanted], new: set[str]) -> None:
        machine = self._machine
        texts = {
            f"{posixpath.basename(pod.cgroup)}.d": "[Slice]\n"
            + "".join(f"{name}=\n{name}={ids}\n" for name, ids in pod.sets.items())
            for pod in pods.values()
            if not pod.is_default
        }
        home = layout.RUNTIME_UNIT_DIR
        folders = [name for name in machine.names(home) if name.endswith(".slice.d")]
        for folder in dict.fromkeys([*texts, *folders]):
            path, text = f"{home}/{folder}/{layout.POD_DROP_IN}", texts.get(folder)
            if machine.read(path) != text:
                with self._writes.to(""):
                    if text:
                        machine.write(path, text)
                    else:
                        machine.delete(path)
                        machine.delete_if_empty(posixpath.dirname(path))
        self._forget_ended(pods)

    def _forget_ended(self, pods: Collection[str]) -> None:
        """Before 252, systemd makes no transient slice of one that has a drop-in. Kubelet's
        values for a pod then go to files that nobody else would delete."""
        for folder in self._machine.names(layout.RUNTIME_PROPERTIES):
            unit, home = folder.removesuffix(".d"), f"{layout.RUNTIME_PROPERTIES}/{folder}"
            uid = PodScheme().uid_in(unit) if "kubepods-" in unit else None
            if uid and uid not in pods and not self._cgroups.exists(cgroup_of(unit)):
                with self._writes.to(""):
                    for name in self._machine.names(home):
                        self._machine.delete(f"{home}/{name}")
                    self._machine.delete_if_empty(home)

    def enforce(self, pods: Mapping[str, Wanted], births: Mapping[str, Sets]) -> None:
        cgroups = self._cgroups
        for pod in pods.values():
            # A newborn slice gets its default from systemd a moment after it appears.
            if self._strays(pod.cgroup, pod.sets) and (
                not pod.is_default
                or cgroups.is_populated(pod.cgroup)
                or cgroups.configured(pod.cgroup, layout.CPUS)
            ):
                self._set(pod.cgroup, pod.sets)
            if pod.containers is not None:
                self._enforce_each(pod)
                continue
            sets = _for_containers(pod.sets, self._pinned)
            if self._all_have(cgroups.with_leaves(*cgroups.last_seen_containers(pod.cgroup)), sets):
                continue
            for container in cgroups.with_leaves(*cgroups.containers(pod.cgroup)):
                if self._strays(container, sets) and any(
                    cgroups.configured(container, name) for name in sets
                ):
                    # A container that is allowed everything follows its pod.
                    self._set(container, {name: cgroups.everything(name) for name in sets})

    def _enforce_each(self, pod: Wanted) -> None:
        for container in self._cgroups.with_leaves(*self._cgroups.containers(pod.cgroup)):
            sets = _for_containers(pod.of_container(container) or {}, self._pinned)
            if self._strays(container, sets):
                self._set(container, sets)

    def _all_have(self, containers: Sequence[str], sets: Sets) -> bool:
        """False too where one is gone. This is most of an idle round."""
        effective = self._cgroups.effective
        for name, ids in sets.items():
            for container in containers:
                if effective(container, name) != ids:
                    return False
        return True

    def _strays(self, cgroup: str, sets: Sets) -> bool:
        return any(
            self._cgroups.effective(cgroup, name) not in (ids, None) for name, ids in sets.items()
        )

    def _set(self, cgroup: str, sets: Sets) -> None:
        with self._writes.to(cgroup):
            if layout.is_unit(cgroup):
                systemd.set_properties(self._machine, posixpath.basename(cgroup), sets)
            else:
                for name, ids in sets.items():
                    self._cgroups.configure(cgroup, name, ids)


class TreeWriter:
    """cgroup v1, or the cgroupfs driver, where the files are ours to write."""

    def __init__(
        self,
        machine: Machine,
        cgroups: Cgroups,
        writes: Writes,
        pinned: Collection[str],
        scheme: PodScheme,
        partitioned: IdSet,
    ) -> None:
        self._machine, self._cgroups, self._writes, self._pinned = machine, cgroups, writes, pinned
        self._scheme, self._partitioned = scheme, partitioned
        self._of_pods: set[str] = set()

    def prepare(self, pods: Mapping[str, Wanted], new: set[str]) -> None:
        # On v2, kubelet would take a cgroup that exists for one that it had set up.
        if self._cgroups.version == 1:
            parents = map(cgroup_of, self._scheme.parents.values())
            for cgroup in (*parents, *(pods[uid].cgroup for uid in new)):
                if not self._cgroups.exists(cgroup):
                    with self._writes.to(""):
                        self._machine.make_folder(self._cgroups.path(cgroup))

    def enforce(self, pods: Mapping[str, Wanted], births: Mapping[str, Sets]) -> None:
        tree: dict[str, Sets] = {}
        for pod in pods.values():
            for cgroup in self._with_descendants(pod.cgroup):
                tree[cgroup] = _for_containers(self._inner_sets(pod, cgroup), self._pinned)
            tree[pod.cgroup] = pod.sets
        self._of_pods = set(tree)
        # A new cgroup copies its parent, so each parent is as narrow as its children allow.
        for qos, parent in reversed(self._scheme.parents.items()):
            home = cgroup_of(parent)
            children = (sets for cgroup, sets in tree.items() if posixpath.dirname(cgroup) == home)
            below = [births[qos], *children]
            tree[home] = {
                name: format_list(union(map(parse_list, {sets[name] for sets in below})))
                for name in births[qos]
            }
        above = posixpath.dirname(cgroup_of(self._scheme.root))
        while above:
            tree[above] = {name: self._cgroups.everything(name) for name in CPUSET_FILES}
            above = posixpath.dirname(above)
        for name in CPUSET_FILES:
            self._move({cgroup: sets[name] for cgroup, sets in tree.items() if name in sets}, name)

    def _inner_sets(self, pod: Wanted, cgroup: str) -> Sets:
        if pod.containers is None:
            return pod.sets
        now = parse_list(self._cgroups.effective(cgroup, layout.CPUS) or "")
        kept = format_list(now & parse_list(pod.sets[layout.CPUS])) or pod.sets[layout.CPUS]
        return pod.of_container(cgroup) or {**pod.sets, layout.CPUS: kept}

    def _reading(self, cgroup: str, name: str) -> str | None:
        if name == layout.CPUS and cgroup not in self._of_pods:
            return self._cgroups.cpus_of_parent(cgroup, self._partitioned)
        return self._cgroups.effective(cgroup, name)

    def _with_descendants(self, cgroup: str) -> list[str]:
        below = map(self._with_descendants, self._cgroups.children(cgroup))
        return [cgroup, *itertools.chain.from_iterable(below)]

    def _pin_children(self, parent: str, wanted: Mapping[str, str], name: str) -> None:
        """On v2, a child that has no set of its own would widen with its parent."""
        cgroups = self._cgroups
        for child in cgroups.children(parent) if cgroups.version == 2 else ():
            now = self._reading(child, name)
            if child in wanted and now and now != cgroups.configured(child, name):
                with self._writes.to(child):
                    cgroups.configure(child, name, now)

    def _move(self, wanted: Mapping[str, str], name: str) -> None:
        """Widen top-down, then narrow bottom-up: no child leaves its parent, and none is empty."""
        cgroups = self._cgroups
        strays = [each for each in wanted if self._reading(each, name) not in (wanted[each], None)]
        strays.sort(key=lambda cgroup: cgroup.count("/"))
        for cgroup in strays:
            now = parse_list(self._reading(cgroup, name) or "")
            both = now | parse_list(wanted[cgroup])
            if both != now:
                self._pin_children(cgroup, wanted, name)
                with self._writes.to(cgroup):
                    cgroups.configure(cgroup, name, format_list(both))
        for cgroup in reversed(strays):
            if self._reading(cgroup, name) != wanted[cgroup]:
                with self._writes.to(cgroup):
                    if name == layout.MEMS and cgroups.version == 1:  # v2 moves pages by itself
                        self._machine.write_kernel(
                            f"{cgroups.path(cgroup)}/cpuset.memory_migrate", "1"
                        )
                    cgroups.configure(cgroup, name, wanted[cgroup])


def release_units(machine: Machine, unit_cgroups: Sequence[str], attribute: str) -> None:
    """With our drop-in gone, systemd cannot empty a cgroup in use; the old CPUs would stay."""
    cgroups = Cgroups(machine)
    confined = (each for each in unit_cgroups if cgroups.configured(each, attribute))
    units = {posixpath.basename(each): each for each in confined}
    for unit, shown in systemd.show(machine, list(units), [attribute]).items():
        if not shown[attribute]:
            try:
                cgroups.configure(units[unit], attribute, cgroups.everything(attribute))
            except OSError:  # systemd may drop the controller, or the pod end, at the same moment
                if cgroups.configured(units[unit], attribute):
                    raise


def pinned_by_kubelet(machine: Machine, root_dir: str) -> frozenset[str]:
    """The sets that kubelet writes itself, by its state files, whatever the plan expected."""
    texts = {each: machine.value(f"{root_dir}/{name}") for each, name in _STATE_FILES.items()}
    return frozenset(attribute for attribute, text in texts.items() if _STATIC.search(text))
