"""The keys of the profile's `qos` section."""

from typing import Annotated, Any, Literal, Optional

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tuning.model.intent import DEDICATED, ISOLATED, RESERVED, SHARED, SYSTEM, Qos, Rule, Trait
from tuning.profile.section import Section
from tuning.profile.values import AnyCase, Reader, Switch, matching

GRANTED_CLASSES = (DEDICATED, SYSTEM)  # a namespace needs a grant for these, as for a named pool


def _free_pool_name(name: str) -> str:
    if name in (RESERVED, ISOLATED, *GRANTED_CLASSES):
        raise ValueError(f"a pool cannot be called {name}\nChoose another name.")
    return name


def _text_of(value: Any) -> str:
    """Kubernetes keeps `true` and `1` as text."""
    if value is None:
        raise ValueError('the value is missing\nWrite it, or "" for an empty one.')
    if isinstance(value, (dict, list)):
        raise ValueError("expected one value\nWrite a rule for each value.")
    return str(value).lower() if isinstance(value, bool) else str(value)


one_or_many = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
SetName = Annotated[str, matching(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", "a pool name")]
PoolName = Annotated[SetName, AfterValidator(_free_pool_name)]
Key = Annotated[str, matching(r"([a-z0-9.-]+/)?[A-Za-z0-9][A-Za-z0-9_.-]*", "a Kubernetes name")]
Value = Annotated[str, Reader(_text_of, "text", type=["string", "integer", "boolean"])]
Namespace = Annotated[str, matching(r"[a-z0-9][a-z0-9-]{0,62}", "a namespace")]
NamespaceOrAll = Annotated[str, matching(r"\*|[a-z0-9][a-z0-9-]{0,62}", 'a namespace or "*"')]
NamespacesOrAll = Annotated[list[NamespaceOrAll], one_or_many]
PodClass = Annotated[Literal["system", "dedicated", "shared", "reclaimed"], AnyCase()]
_Alignment = Literal["none", "best-effort", "restricted", "single-numa-node"]
TopologyPolicy = Annotated[_Alignment, AnyCase()]


class RuleSection(Section):
    """A pod that meets every condition given gets the class. In a list, one match is enough."""

    pod_class: PodClass = Field("shared", alias="class")
    """The class to give."""
    pool: Optional[PoolName] = None
    """With class `shared`, the pool."""
    annotations: dict[Key, Value] = Field(default_factory=dict)
    """Annotations that it has, with these values."""
    labels: dict[Key, Value] = Field(default_factory=dict)
    """Labels that it has, with these values."""
    namespaces: Annotated[list[Namespace], one_or_many] = Field(default_factory=list)
    """Its namespace. A rule that names namespaces needs no grant in `qos.namespaces`."""
    priority_classes: Annotated[list[Key], one_or_many] = Field(default_factory=list)
    """Its priority class."""
    resources: Annotated[list[Key], one_or_many] = Field(default_factory=list)
    """An extended resource that it requests."""

    @model_validator(mode="after")
    def _consistent(self) -> "RuleSection":
        lists = self.namespaces, self.priority_classes, self.resources
        if not (self.annotations or self.labels or any(lists)):
            fix = "Add annotations, labels, namespaces, priorityClasses or resources."
            raise ValueError(f"this rule would match every pod\n{fix}")
        if not {"pod_class", "pool"} & self.model_fields_set:
            raise ValueError("this rule gives nothing\nAdd `class` or `pool`.")
        if self.pool and self.pod_class != SHARED:
            raise ValueError(f"a {self.pod_class} pod has no pool\nRemove `class` or `pool`.")
        return self

    def to_intent(self) -> Rule:
        lists = tuple(self.namespaces), tuple(self.priority_classes), tuple(self.resources)
        return Rule(self.pod_class, self.pool, dict(self.annotations), dict(self.labels), *lists)


class TraitSection(Section):
    """A further annotation in which pods may ask for a pool, NUMA binding or a CPU partition."""

    name: Annotated[Literal["pool", "numaBinding", "numaExclusive", "cpuPartition"], AnyCase()]
    """What it says."""
    annotation: Key
    """The annotation."""
    json_key: Optional[Key] = None
    """If the annotation holds a JSON object, the key in it."""


class QosSection(Section):
    """Which pods run where."""

    best_effort: Annotated[Literal["shared", "reclaimed"], AnyCase()] = "shared"
    """The class of unmarked BestEffort pods."""
    namespaces: dict[SetName, NamespacesOrAll] = Field(default_factory=dict)
    """For `dedicated`, `system` or a named pool, the namespaces that may ask for it; `"*"` is all.
    By default, `kube-system` alone."""
    system_pods: Annotated[Literal["anywhere", "granted"], AnyCase()] = "anywhere"
    """Where static, DaemonSet and critical-priority pods are system pods. `granted` is
    `kube-system` and the namespaces that may ask for `system`."""
    topology_policy: TopologyPolicy = "best-effort"
    """For dedicated pods that ask for no NUMA binding."""
    rules: list[RuleSection] = Field(default_factory=list)
    """Tried in order, before the built-in rules. The first match decides."""
    traits: list[TraitSection] = Field(default_factory=list)
    """Read before the built-in ones."""
    resource_names: dict[Key, Literal["cpu", "millicpu", "memory"]] = Field(default_factory=dict)
    """Extended resources that count as a pod's size: each to `cpu`, `millicpu` or `memory`."""
    built_in_rules: Switch = True
    """Understand nodetune's, Katalyst's and Koordinator's markings."""

    def to_intent(self) -> Qos:
        return Qos(
            rules=tuple(each.to_intent() for each in self.rules),
            traits=tuple(Trait(each.name, each.annotation, each.json_key) for each in self.traits),
            resource_names=dict(self.resource_names),
            use_defaults=self.built_in_rules,
            namespaces={name: tuple(allowed) for name, allowed in self.namespaces.items()},
            topology_policy=self.topology_policy,
            system_needs_grant=self.system_pods == "granted",
        )
