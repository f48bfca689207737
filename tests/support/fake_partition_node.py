"""The fake node, with a kernel that has CPU partitions."""

import posixpath

from tests.support.fake_node import CGROUP, FakeNode
from tests.support.fake_partitions import FILES
from tuning.model.idset import format_list
from tuning.model.idset import parse_list as ids


class PartitionNode(FakeNode):
    """Its `rules` are to be set, as PartitionRules."""

    def configured(self, cgroup):
        return ids(self.value(f"{CGROUP}/{cgroup}/cpuset.cpus"))

    def put(self, path, text):
        if self.read(path) != text:  # writing is what takes the time
            super().put(path, text)

    def _inherit(self, top):
        super()._inherit(top)
        cpus = {"": self.rules.effective("", ids("0-7"), None)}
        for cgroup in self.cgroups:
            self.rules.check(cgroup)
            above = cpus[posixpath.dirname(cgroup)]
            cpus[cgroup] = self.rules.effective(cgroup, self.configured(cgroup), above)
            for name in FILES:
                self.put(f"{CGROUP}/{cgroup}/{name}", self.rules.read(cgroup, name))
        for cgroup, each in cpus.items():
            self.put(f"{CGROUP}/{cgroup}/cpuset.cpus.effective", format_list(each))

    def _kernel_write(self, path, value):
        cgroup, name = posixpath.split(path.removeprefix(f"{CGROUP}/"))
        if name in FILES:
            self.rules.write(cgroup, name, value)
            self._inherit(cgroup)
        else:
            super()._kernel_write(path, value)

    def run(self, *command, **options):
        output = super().run(*command, **options)
        if command[-2:] == ("echo", "isolated"):
            self.rules.run(command)
            self._inherit("kubepods.slice/kubepods-poddb.slice")
        return output
