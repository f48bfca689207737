import pytest
import yaml

from tests.support.nodes import plan
from tuning.model.idset import parse_list as ids

NAMES = "resource.katalyst.kubewharf.io/reclaimed_millicpu=cpu"


def agent(*args, command=("/bin/katalyst-agent",)):
    containers = [{"name": "logs"}, {"name": "main", "command": [*command], "args": [*args]}]
    spec = {"template": {"spec": {"containers": containers}}}
    return yaml.safe_dump({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec})


def admin(name="default", **config):
    document = {"kind": "AdminQoSConfiguration", "metadata": {"name": name}}
    return yaml.safe_dump({**document, "spec": {"config": config}})


def body(done):
    return {key: each for key, each in yaml.safe_load(done.text).items() if key != "version"}


@pytest.mark.parametrize(
    ("flags", "profile", "lost"),
    [
        (f"--agents=* --orm-resource-names-map={NAMES}", {}, ""),
        (
            "--cpu-resource-plugin-reserved 4 --memory-resource-plugin-reserved=6",
            {"reserved": {"cpus": 4, "placement": "spread", "memory": "6Gi"}},
            "",
        ),
        (
            "--cpu-resource-plugin-reserved=4 --cpu-resource-plugin-reserved-list=0,8",
            {"reserved": {"cpuset": "0,8"}},
            "--cpu-resource-plugin-reserved",
        ),
        (
            "--use-kubelet-reserved-config --memory-resource-plugin-reserved=6",
            {},
            "--use-kubelet-reserved-config --memory-resource-plugin-reserved",
        ),
        (
            "--enable-reclaim --cpu-resource-plugin-advisor=true "
            "--reserved-resource-for-reclaimed-cores=cpu=1500m",
            {
                "pools": {"reclaimed": {"cpus": 2}},
                "colocation": {"batch": {"names": "katalyst"}, "suppression": {"policy": "cpuset"}},
            },
            "",
        ),
        (
            "--enable-reclaim=false --cpu-resource-plugin-advisor",
            {},
            "--cpu-resource-plugin-advisor",
        ),
        (
            "--topology-policy-name=restricted --orm-reconcile-period=10s",
            {"qos": {"topologyPolicy": "restricted"}, "agent": {"period": "10s"}},
            "",
        ),
        (
            "--pod-annotation-qos-level-reclaimed-selector=example.com/tier=batch "
            "--pod-annotation-qos-level-reclaimed-selector=spot=true",
            {
                "qos": {
                    "rules": [
                        {"class": "reclaimed", "annotations": {"example.com/tier": "batch"}},
                        {"class": "reclaimed", "annotations": {"spot": "true"}},
                    ]
                }
            },
            "",
        ),
        (
            "--cpu-resource-plugin-policy=native --enable-full-physical-cpus-only "
            "--cpu-resource-plugin-reserved=2",
            {
                "kubelet": {
                    "cpuManagerPolicy": "static",
                    "cpuManagerPolicyOptions": {
                        "strict-cpu-reservation": False,
                        "full-pcpus-only": True,
                    },
                }
            },
            "--cpu-resource-plugin-reserved",
        ),
        (
            "--enable-setting-host-watermark --qrm-memory-vm-watermark-scale-factor=200",
            {"kernel": {"sysctls": {"vm.watermark_scale_factor": 200}}},
            "",
        ),
        (
            "--topology-policy-name=numeric --enable-io-weight --cpu-resource-plugin-reserved=$(N)",
            {},
            "--topology-policy-name --enable-io-weight --cpu-resource-plugin-reserved",
        ),
    ],
)
def test_each_flag_gives_its_key_or_is_listed(imported, flags, profile, lost):
    done = imported(agent(*flags.split()))
    assert (body(done), set(done.losses)) == (profile, set(lost.split()))


def test_flags_are_found_in_helm_values_and_behind_a_shell(imported):
    wanted = body(imported(agent("--cpu-resource-plugin-reserved=2", "--enable-reclaim")))
    values = {"customArgs": {"cpu-resource-plugin-reserved": 2, "enable-reclaim": True}}
    script = "exec katalyst-agent --cpu-resource-plugin-reserved=2 \\\n  --enable-reclaim"
    for text in (
        yaml.safe_dump(values),
        yaml.safe_dump({"katalyst-agent": values}),
        agent(script, command=("/bin/sh", "-c")),
    ):
        done = imported(text)
        assert (body(done), done.losses) == (wanted, {})


def test_the_object_overrides_the_flags_and_the_profile_plans(imported):
    flags = agent("--cpu-resource-plugin-reserved-list=0,8", "--enable-reclaim=false")
    reclaim = {
        "enableReclaim": True,
        "minReclaimedResourceForAllocate": {"cpu": 4, "memory": "1Gi"},
        "cpuHeadroomConfig": {"utilBasedConfig": {"enable": True, "maxHeadroomCapacityRate": 0.35}},
    }
    done = imported(
        f"{flags}---\n{admin(reclaimedResourceConfig=reclaim, evictionConfig={'dryRun': ['*']})}"
    )
    assert body(done)["colocation"] == {"batch": {"names": "katalyst", "maxCpu": "35%"}}
    cpus = plan(done.intent).desired.allocation.cpus
    assert (cpus["reserved"], len(cpus["reclaimed"])) == (ids("0,8"), 4)
    assert {name.removeprefix("spec.config.") for name in done.losses} == {
        "--enable-reclaim",
        "reclaimedResourceConfig.minReclaimedResourceForAllocate.memory",
        "evictionConfig",
    }


def test_of_several_objects_the_named_one_goes_with_the_flags(imported, refused):
    on, off = (admin(str(each), reclaimedResourceConfig={"enableReclaim": each}) for each in (1, 0))
    text = "---\n".join([agent("--enable-reclaim", "--memory-resource-plugin-reserved=2"), on, off])
    assert "Choose with --name: 1, 0." in refused(text)
    assert body(imported(text, "--name", "0")) == {"reserved": {"memory": "2Gi"}}


def test_an_agent_that_reads_no_objects_gets_none(imported):
    config = admin(reclaimedResourceConfig={"enableReclaim": True})
    done = imported(f"{agent('--config-disable-dynamic')}---\n{config}")
    assert (body(done), list(done.losses)) == ({}, ["spec.config"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            agent("--cpu-resource-plugin-reserved=two"),
            "in:10: --cpu-resource-plugin-reserved: two is",
        ),
        (agent("--enable-reclaim=maybe"), "in:10: --enable-reclaim: maybe is neither"),
        (agent("--pod-annotation-qos-level-shared-selector=a"), "a is not a list of pairs"),
        (agent("katalyst-agent '", command=("sh", "-c")), "a quote in this command is not closed"),
        (agent(command=("fluentd",)), "the DaemonSet agent is nothing that can be imported"),
    ],
    ids=range(5),
)
def test_bad_input_is_refused(refused, text, message):
    assert message in refused(text)
