import json

import pytest

from tests.support.fake_node import CGROUP
from tests.support.valued_node import ValuedNode, home, intent
from tuning.features.burst.shares import KATALYST, KOORDINATOR
from tuning.model.intent import BY_QUOTA, Colocation, Intent, Suppression

NODE = ValuedNode
HALF = intent({"burst.shared": 50})


def bursts(node, container):
    return [int(node.get(e, "cpu.max.burst")) for e in (container.rpartition("/")[0], container)]


def test_a_class_has_a_share_of_each_quota_until_the_key_goes(node):
    web, job = node.add("web"), node.add("job", "reclaimed")
    node.set(web, "cpu.max", "40000 100000")
    node.apply(HALF)
    assert (bursts(node, web), bursts(node, job), node.faults()) == ([50000, 20000], [0, 0], {})
    assert not [each for each in node.steps if "CPUBurst" in each]  # systemd has no such property
    node.set(web, "cpu.max.burst", 0)
    assert node.faults() == {"pod kube-system/web container main CPUBurst": "drift"}
    node.round()
    assert node.faults() == {}
    node.apply(Intent())
    assert bursts(node, web) == [0, 0]


@pytest.mark.parametrize(
    ("of_class", "name", "asked", "percent", "said"),
    [
        (None, KOORDINATOR, {"policy": "cpuBurstOnly"}, 100, ""),
        (None, KOORDINATOR, {"policy": "auto", "cpuBurstPercent": 30}, 30, ""),
        (None, KOORDINATOR, {"cpuBurstPercent": 30}, 0, ""),
        (50, KOORDINATOR, {"cpuBurstPercent": 70}, 70, ""),
        (50, KOORDINATOR, {"policy": "none"}, 0, ""),
        (50, KOORDINATOR, {}, 50, ""),
        (50, KOORDINATOR, {"cpuBurstPercent": 1000}, 100, "no more burst than the quota"),
        (None, KOORDINATOR, {"policy": "auto", "cfsQuotaBurstPercent": 300}, 100, "no quota"),
        (50, KOORDINATOR, {"policy": "cfsQuotaBurstOnly"}, 0, "raises no quota"),
        (50, KOORDINATOR, {"cpuBurstPercent": "lots"}, 50, "not a percentage"),
        (0, KOORDINATOR, {"policy": "auto"}, 0, "burst.shared is 0%"),
        (None, KATALYST, {"cpu_burst_policy": "static"}, 100, ""),
        (None, KATALYST, {"cpu_burst_policy": "static", "cpu_burst_percent": "25"}, 25, ""),
        (None, KATALYST, {"cpu_burst_policy": "static", "cpu_burst_percent": "150"}, 100, "150%"),
        (50, KATALYST, {"cpu_burst_policy": "closed"}, 0, ""),
        (50, KATALYST, {"cpuset_pool": "share"}, 50, ""),
        (None, KATALYST, {"cpu_burst_policy": "dynamic"}, 0, "not one of"),
    ],
)
def test_peers_annotations(node, of_class, name, asked, percent, said):
    web = node.add("web", annotations={name: json.dumps(asked)})
    node.apply(intent({} if of_class is None else {"burst.shared": of_class}))
    node.round()
    assert bursts(node, web) == [percent * 1000] * 2
    assert said in node.events().get("web", "") and bool(node.events()) == bool(said)
    assert list(node.faults().values()) == ["not-enforced"] * bool(said)


def test_an_annotation_alone_is_verified_and_taken_back(node):
    web = node.add("web", annotations={KOORDINATOR: '{"policy": "auto"}'})
    node.apply(Intent())
    node.set(home("web"), "cpu.max.burst", 0)
    assert node.faults() == {"pod kube-system/web CPUBurst": "drift"}
    del node.manifests[-1]["metadata"]["annotations"][KOORDINATOR]
    assert list(node.faults().values()) == ["drift"]
    node.round()
    assert (bursts(node, web), node.faults()) == ([0, 0], {})


def test_it_makes_way_for_a_resize(node):
    web = node.add("web")
    node.apply(intent({"burst.shared": 100}))
    manifest = node.manifests[-1]
    resources = manifest["spec"]["containers"][0]["resources"]
    manifest["status"]["containerStatuses"][0]["resources"] = json.loads(json.dumps(resources))
    resources["limits"]["cpu"] = "200m"
    node.round()
    assert (bursts(node, web), node.faults()) == ([20000, 20000], {})
    node.write_kernel(f"{CGROUP}/{web}/cpu.max", "20000 100000")  # as the runtime now can


def test_a_sidecars_resize_leaves_the_others_burst(node):
    web = node.add("web")
    manifest, sized = (
        node.manifests[-1],
        lambda cpu: {"name": "side", "resources": {"limits": {"cpu": cpu}}},
    )
    manifest["spec"]["containers"].append(sized("100m"))
    manifest["status"]["containerStatuses"].append(sized("200m"))
    node.set(home("web"), "cpu.max", "120000 100000")
    node.apply(intent({"burst.shared": 100}))
    assert bursts(node, web) == [110000, 100000]


def test_suppression_lowers_the_burst_before_the_quota(node):
    job = node.add("job", "reclaimed")
    node.apply(intent({"burst.reclaimed": 100}))
    suppression = Colocation(suppression=Suppression(1, BY_QUOTA))
    node.apply(intent({"burst.reclaimed": 100}, colocation=suppression))
    node.set("kubepods.slice", "cpu.stat", "usage_usec 0")
    node.put("/proc/stat", "cpu 0 0 0 9 9 0 0 0\n")
    node.put("/proc/meminfo", "MemTotal: 16777216 kB\nMemAvailable: 16777216 kB")
    for _ in range(3):
        node.sleep(5)
        node.round()
    quota = int(node.get(home("job"), "cpu.max").split()[0])
    assert (quota < 10000, bursts(node, job), node.faults()) == (True, [quota, 100000], {})


def test_an_older_kernel_does_not_enforce_it(node):
    node.add("web")
    for cgroup in node.cgroups:
        node.delete(f"{CGROUP}/{cgroup}/cpu.max.burst")
    assert node.apply(HALF).error is None
    node.round()
    assert node.faults() == {"CPU burst": "not-enforced"}


def test_an_earlier_burst_comes_back_only_as_far_as_a_lowered_quota_allows(node):
    web = node.add("web")
    node.set(web, "cpu.max.burst", 100000)
    node.apply(HALF)
    node.write_kernel(f"{CGROUP}/{web}/cpu.max", "60000 100000")
    assert node.apply("remove").error is None
    assert bursts(node, web) == [0, 60000]
