"""The keys of the profile's `follow` section."""

from typing import Annotated, Literal, Optional

from pydantic import Field

from tuning.model.follow import DEFAULT_NAMESPACE, Follow
from tuning.model.formats import NAMESPACE, PUBLISHED_NAME
from tuning.model.setting import Impact
from tuning.profile.qos_models import one_or_many
from tuning.profile.section import Section
from tuning.profile.values import AnyCase, matching

_ImpactName = Annotated[Literal["live", "kubelet-restart", "drain", "reboot"], AnyCase()]
_Globs = Annotated[list[Annotated[str, matching(r"[!-~]+", "a name or a glob")]], one_or_many]
_PathGlob = Annotated[str, matching(r"\*|/[ -~]*", "an absolute path, or a glob of such")]


class FollowSection(Section):
    """Take the rest of the profile from the cluster, within these bounds. Only the node's own
    profile can have this."""

    namespace: Annotated[str, matching(NAMESPACE, "a namespace")] = DEFAULT_NAMESPACE
    """Where `nodetune publish` puts the profiles."""
    profile: Optional[Annotated[str, matching(PUBLISHED_NAME, "a published profile's name")]] = None
    """The one to follow, until the label `node-restriction.kubernetes.io/nodetune-profile` names
    one."""
    allow: Annotated[list[_ImpactName], one_or_many] = ["live"]  # noqa: RUF012
    """The impacts that go in without a rollout. A node never drains or reboots by itself."""
    sysctls: _Globs = Field(default_factory=list)
    """The sysctls that a published profile may set, such as `vm.swappiness` or `net.core.*`."""
    boot_arguments: _Globs = Field(default_factory=list)
    """The kernel arguments that it may set: keys, KEY=VALUE, or globs."""
    paths: Annotated[list[_PathGlob], one_or_many] = Field(default_factory=list)
    """What it may name in `blkio` and `agent.metricsFolder`. A volume group is /dev/NAME."""
    metrics: _Globs = Field(default_factory=list)
    """The addresses that it may give `agent.metrics`, beside the default."""

    def to_intent(self) -> Follow:
        allow = tuple(each for each in Impact if each.value in self.allow)
        lists = self.sysctls, self.boot_arguments, self.paths, self.metrics
        sysctls, arguments, paths, metrics = map(tuple, lists)
        return Follow(self.namespace, self.profile, allow, sysctls, arguments, paths, metrics)
