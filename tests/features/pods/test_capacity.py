"""What the scheduler is told of pools, and what the plan says about that."""

from dataclasses import replace

import pytest

from tests.support.fake_node import MINIMAL
from tests.support.machines import regular
from tests.support.pods import DEDICATED, pod
from tuning.features.cpu.allocate import allocate
from tuning.features.pods import capacity
from tuning.features.pods.placements import planned_placements
from tuning.model.intent import Amount, Intent, Isolated, Reserved, Scheduler, Size, pool_resource
from tuning.model.kube.pod import PINNED_CONTAINERS
from tuning.model.ledger import Desired, Ledger
from tuning.model.live import Live

SHARED, WEB = pool_resource("shared"), pool_resource("web")
UNCOUNTED = Intent(Reserved(Amount("2")), Isolated(Amount("4")), {"web": Size(Amount("2"))})
COUNTED = replace(UNCOUNTED, scheduler=Scheduler(True, 2))


def desired(intent):
    return Desired(intent, allocate(intent, regular()))


@pytest.fixture
def snapshot(node):
    return replace(node.look()[0], topology=regular())


def warnings(snapshot, intent, *pods):
    return list(capacity.capacity_warnings(desired(intent), snapshot, Live(pods)))


@pytest.mark.parametrize(
    ("wanted", "held", "advertised"),
    [
        (desired(COUNTED), {WEB: "500"}, {SHARED: 24000, WEB: 2000}),
        (desired(COUNTED), {WEB: "1500"}, {SHARED: 24000, WEB: 3000}),
        (desired(UNCOUNTED), {WEB: "500", SHARED: "0"}, {WEB: 1000}),
        (Desired(COUNTED, untuned="off"), {SHARED: "1"}, {SHARED: 2}),
    ],
)
def test_a_pool_is_advertised_at_its_size_or_what_pods_hold(wanted, held, advertised):
    pods = [pod(name, requests=held) for name in "ab"]
    assert capacity.advertised_pools(wanted, pods) == advertised


def test_a_dedicated_pods_other_containers_count_against_shared(snapshot):
    sizes = {"app": "2", "log": "300m"}
    containers = [{"name": k, "resources": {"requests": {"cpu": v}}} for k, v in sizes.items()]
    marks = {**DEDICATED, PINNED_CONTAINERS: "app"}
    live = Live((pod(annotations=marks, spec={"containers": containers}),))
    placements = planned_placements(desired(COUNTED), snapshot, live)
    assert capacity.pool_requests(desired(COUNTED), placements) == {"shared": 300, "web": 0}
    idle, busy = (capacity.pool_loads(desired(UNCOUNTED), snapshot, e)[0] for e in (Live(), live))
    assert (idle.name, idle.schedulable_millis - busy.schedulable_millis) == ("shared", 2000)


def test_counted_pools_need_no_placeholder_and_uncharged_pods_are_named(snapshot):
    charged = pod("a", requests={SHARED: "1k"})
    assert "placeholder" in warnings(snapshot, UNCOUNTED, charged)[0]
    assert warnings(snapshot, COUNTED, charged, pod("agent", owner="DaemonSet")) == []
    (warning,) = warnings(snapshot, COUNTED, charged, pod("old", "1500m"))
    assert "does not count 1.5 CPUs on shared, of 1 pod such as kube-system/old" in warning


def test_a_dedicated_pod_that_is_not_charged_is_named_too(snapshot):
    charged = pod("a", annotations=DEDICATED, requests={"nodetune.io/isolated-cpu": "2"})
    (warning,) = warnings(snapshot, COUNTED, charged, pod("old", annotations=DEDICATED))
    assert "does not count 2 CPUs on isolated, of 1 pod such as kube-system/old" in warning


def test_charging_by_threads_where_pods_take_cores_is_a_warning(snapshot):
    (warning,) = warnings(snapshot, replace(COUNTED, scheduler=Scheduler(True)))
    assert "`scheduler.threadsPerCore: 2`" in warning


def test_dropping_the_key_says_what_becomes_of_charged_pods(snapshot):
    tuned = replace(snapshot, ledger=Ledger(current=desired(COUNTED)))
    assert any("takes no new pod" in each for each in warnings(tuned, MINIMAL))
    assert not any("takes no new pod" in each for each in warnings(snapshot, MINIMAL))
