import json

import pytest

from tests.profile.importers.inputs import CONFIG_MAP, NODE_SLO
from tests.support.nodes import values
from tuning.model.blkio import Latency
from tuning.model.intent import BatchRule, Colocation, Eviction, Suppression


def test_a_node_slo_gives_suppression_eviction_and_block_io(imported):
    done = imported(NODE_SLO)
    assert done.intent.colocation == Colocation(
        suppression=Suppression(55, "quota", 5), eviction=Eviction(80, 75)
    )
    fast, slow = done.intent.blkio
    assert (fast.name, fast.control, fast.weights) == ("/dev/nvme0n1", "iocost", {"reclaimed": 20})
    assert fast.latency == Latency(2000, 3000, 95, 90)
    assert fast.limits == {"reclaimed": {"writeBps": 50 << 20}}
    assert (slow.control, slow.limits) == (None, {"reclaimed": {"readIops": 300}})
    assert done.intent.reclaim_best_effort
    assert list(done.losses) == [
        "spec.resourceUsedThresholdWithBE.cpuEvictTimeWindowSeconds",
        "spec.cpuBurstStrategy.policy",
        "spec.resourceQOSStrategy.lsClass.memoryQOS.wmarkRatio",
    ]


def test_memory_qos_and_burst_are_carried_by_class(imported):
    keys = "wmarkRatio: 90\n        minLimitPercent: 30\n        throttlingPercent: 80"
    done = imported(NODE_SLO.replace("wmarkRatio: 90", keys))
    assert done.intent.options == {
        "memory.shared.protect": "30.0",
        "memory.shared.throttle": "80.0",
        "burst.shared": "100.0",
    }
    assert "cpuBurstPercent is 1000, and a stock kernel allows no more" in done.text
    config = '{"clusterStrategy": {"policy": "cpuBurstOnly", "cpuBurstPercent": 40}}'
    done = imported(f"{CONFIG_MAP}  cpu-burst-config: '{config}'\n")
    assert done.intent.options == {"burst.shared": "40.0"}


def test_the_config_map_gives_batch_capacity_and_no_eviction_that_it_does_not_name(imported):
    done = imported(CONFIG_MAP)
    colocation = done.intent.colocation
    batch = colocation.batch
    assert (batch.cpu, batch.memory) == (BatchRule(75, "usage", 40), BatchRule(110, "request"))
    assert (batch.damping, batch.stale_after) == (7, 900)
    assert (colocation.suppression, colocation.eviction) == (Suppression(70), None)
    assert {name.removeprefix("data.colocation-config.") for name in done.losses} == {
        "midCPUThresholdPercent",
        "nodeConfigs.0",
    }
    assert values(done.intent)


def test_what_is_not_enabled_stays_off(imported):
    done = imported(NODE_SLO.replace("enable: true", "enable: false").replace("auto", "none"))
    assert (done.intent.colocation, done.intent.blkio) == (Colocation(), ())
    assert not done.intent.reclaim_best_effort
    assert "not true" in done.losses["spec.resourceUsedThresholdWithBE.cpuSuppressPolicy"]
    assert imported('{"cpuReclaimThresholdPercent": 70}').intent.colocation.batch is None


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("resourceDiffThreshold", 0.8, "80% is not a percentage from 0% to 50%"),
        ("metricAggregateDurationSeconds", 1, "1s is not a time from 5s"),
        ("cpuCalculatePolicy", "request", "treats it as `usage`"),
        ("cpuReclaimTresholdPercent", 70, "Did you mean `cpuReclaimThresholdPercent`?"),
    ],
)
def test_a_value_that_cannot_be_held_is_listed_and_the_rest_is_kept(imported, name, value, reason):
    done = imported(json.dumps({"enable": True, "memoryReclaimThresholdPercent": 80, name: value}))
    batch = done.intent.colocation.batch
    assert list(done.losses) == [name] and reason in done.losses[name]
    assert (batch.memory.threshold, batch.cpu, batch.damping) == (80, BatchRule(60), 10)


def test_a_block_that_asks_for_nothing_does_not_take_the_next_with_it(imported):
    source = NODE_SLO.replace("readIOPS: 300", "readIOPS: 0")
    source += "          - {name: data, type: volumegroup, ioCfg: {ioWeightPercent: 5}}\n"
    done = imported(source)
    assert [(each.name, each.control) for each in done.intent.blkio] == [
        ("/dev/nvme0n1", "iocost"),
        ("data", "auto"),
    ]
    assert any("/dev/sda1" in each and "asks for nothing" in each for each in done.losses.values())


def test_a_user_model_is_carried_whole(imported):
    ways = [f"{way}{what}" for way in ("Read", "Write") for what in ("BPS", "SeqIOPS", "RandIOPS")]
    lines = ["enableUserModel: true", *(f"model{w}: {n}000" for n, w in enumerate(ways, 1))]
    source = NODE_SLO.replace("readLatency: 2000", f"\n{' ' * 14}".join(lines))
    assert imported(source).intent.blkio[0].model == {
        "rbps": 1000,
        "rseqiops": 2000,
        "rrandiops": 3000,
        "wbps": 4000,
        "wseqiops": 5000,
        "wrandiops": 6000,
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("75,", "75", "in:6: data.colocation-config: not valid JSON, at line 4 of this value"),
        ("75,", '"most",', "in:6: data.colocation-config.cpuReclaimThresholdPercent: most is not"),
        ("75,", '75, "enable": false,', "in:6: data.colocation-config: the JSON has two values"),
        ("0.07", '"7%"', "in:6: data.colocation-config.resourceDiffThreshold: 7% is not a ratio"),
    ],
)
def test_bad_input_names_its_line(refused, old, new, message):
    assert refused(CONFIG_MAP.replace(old, new)).startswith(message)


def test_broken_json_in_a_part_that_is_left_behind_is_only_listed(imported):
    done = imported(f"{CONFIG_MAP}  system-config: '{{1 2}}'\n  cpu-burst-config: '{{}}'\n")
    assert done.intent == imported(CONFIG_MAP).intent
    assert done.losses.keys() - imported(CONFIG_MAP).losses.keys() == {"data.system-config"}
