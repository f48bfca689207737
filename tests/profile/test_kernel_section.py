import jsonschema
import pytest
import yaml

from tuning.model.errors import InputError
from tuning.model.kernel import BootIntent, HugePages, KernelIntent, Power
from tuning.profile.loader import load_profile
from tuning.profile.models import ProfileFile
from tuning.profile.schema import json_schema

EDITOR = jsonschema.Draft202012Validator(json_schema(ProfileFile))
HEAD = "version: 1\nisolated: {numaNodeCount: 1}\nkernel:\n"
FULL = """\
  cpuset: 4-5
  irqs: true
  workqueues: yes
  transparentHugePages: madvise
  hugePages:
    - {size: 2M, count: 8, numaNodes: isolated}
    - {size: 1Gi, count: 2, numaNodes: [0], atBoot: true}
  power:
    isolated: {governor: performance, maxIdleLatency: 0us}
  sysctls:
    net.ipv4.tcp_rmem: "1  2\t3"
    net/ipv4/conf/eth0.5/rp_filter: 2
    kernel.sched_rt_runtime_us: -1
  boot:
    nohzFull: true
    isolcpus: domain
    defaultHugePageSize: 1G
    arguments: nosoftlockup mitigations=auto,nosmt
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "p.yaml").write_text(HEAD + text)
        return load_profile(tmp_path / "p.yaml").intent.kernel

    return load


def test_every_key_loads_and_suits_editors(load):
    EDITOR.validate(yaml.safe_load(HEAD + FULL))
    assert load(FULL) == KernelIntent(
        False,
        frozenset({4, 5}),
        True,
        True,
        "madvise",
        (HugePages(2 << 20, 8, None, True), HugePages(1 << 30, 2, frozenset({0}), False, True)),
        {"isolated": Power("performance", 0)},
        {
            "net.ipv4.tcp_rmem": "1 2 3",
            "net.ipv4.conf.eth0/5.rp_filter": "2",
            "kernel.sched_rt_runtime_us": "-1",
        },
        BootIntent(
            nohz_full=True,
            isolcpus=("managed_irq", "domain"),
            default_huge_page_bytes=1 << 30,
            arguments=("nosoftlockup", "mitigations=auto,nosmt"),
        ),
    )


def test_one_word_turns_on_the_usual_set_and_each_key_overrides_it(load):
    boot = BootIntent(True, True, True, ("managed_irq",), None, ("skew_tick=1",))
    assert load("  lowLatency: true") == KernelIntent(True, None, True, True, "never", boot=boot)
    text = "  {lowLatency: true, irqs: false, boot: {isolcpus: off, arguments: [skew_tick=0]}}"
    assert (load(text).irqs, load(text).boot.isolcpus) == (False, ())
    assert load(text).boot.arguments == ("skew_tick=0",)
    EDITOR.validate(yaml.safe_load(HEAD + text))


def test_a_sysctl_in_hex_is_held_as_the_kernel_prints_it(load):
    assert load("  sysctls: {kernel.sysrq: 0x1b0}").sysctls == {"kernel.sysrq": "432"}


def test_boot_can_be_off_as_a_whole(load):
    text = "  {lowLatency: true, boot: false}"
    EDITOR.validate(yaml.safe_load(HEAD + text))
    assert load(text).boot == BootIntent()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("hugePages: [{size: 3Mi, count: 1}]", "not the size of a huge page"),
        ("power: {isolatd: {governor: performance}}", "Did you mean `isolated`"),
        ("power: {all: {}}", "Add `governor`"),
        ("sysctls: {swappiness: 1}", "Write it whole"),
        ("sysctls: {vm/../../x: 1}", "not the name of a sysctl"),
        ("sysctls: {vm.overcommit_memory: 2}", "kubelet sets it to 1"),
        ("sysctls: {kernel.modules_disabled: 1}", "only a reboot"),
        ("sysctls: {vm.nr_hugepages: 1}", "kernel.hugePages"),
        ("sysctls: {vm.dirty_bytes: 8192, vm.dirty_ratio: 5}", "Keep one"),
        ("boot: {arguments: ['a=$(reboot)']}", "not a plain kernel argument"),
        ("boot: {arguments: [nohz_full=1,3]}", "Quote it"),
        ("boot: {arguments: [init=/bin/sh]}", "boots at all"),
        ("boot: {arguments: [single]}", "boots at all"),
        ("boot: {arguments: [systemd.unit=rescue.target]}", "boots at all"),
        ("boot: {nohzFull: true, arguments: [nohz-full=1]}", "also set by `kernel.boot.nohzFull`"),
        ("boot: {isolcpus: 4-7}", "not a choice"),
    ],
)
def test_bad_input_is_refused_at_its_line(load, text, said):
    with pytest.raises(InputError) as caught:
        load(f"  {text}\n")
    assert said in str(caught.value)
    assert "p.yaml:4" in str(caught.value)
