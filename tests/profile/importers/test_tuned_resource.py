"""OpenShift's `Tuned` resource."""

from pathlib import Path

import pytest
import yaml

BASE = "[sysctl]\nvm.swappiness=10\nvm.stat_interval=10\n"
CHILD = "[main]\ninclude=base\n[sysctl]\nvm.swappiness=1\n[bootloader]\ncmdline_a=nosoftlockup\n"
POOL = {"machineConfigLabels": {"role": "fast"}}


def tuned(name, profiles, *recommend):
    listed = [{"name": key, "data": text} for key, text in profiles.items()]
    spec = {"profile": listed, "recommend": list(recommend)}
    return "---\n" + yaml.safe_dump({"kind": "Tuned", "metadata": {"name": name}, "spec": spec})


def test_the_recommended_profile_is_read_with_what_it_includes(imported):
    profiles = {"child": CHILD, "base": BASE, "spare": "[sysctl]\nvm.dirty_ratio=5"}
    done = imported(tuned("t", profiles, {"profile": "child", **POOL}))
    for line in ("vm.swappiness: 1 ", "vm.stat_interval: 10 ", "- nosoftlockup "):
        assert line in done.text
    assert "dirty_ratio" not in done.text
    assert sorted(done.losses) == ["spec.profile.2", "spec.recommend.0.machineConfigLabels"]


def test_arguments_that_openshift_never_applied_are_only_listed(imported):
    by_label = {"profile": "child", "match": [{"label": "fast"}]}
    done = imported(tuned("t", {"child": CHILD, "base": BASE}, by_label))
    assert "- nosoftlockup" not in done.text
    assert "no machineConfigLabels" in done.losses["child [bootloader] cmdline_a"]


@pytest.mark.parametrize("name", ["second", "child"])
def test_a_name_chooses_and_other_objects_lend_their_profiles(imported, refused, name):
    both = tuned("first", {"base": BASE}) + tuned("second", {"child": CHILD})
    assert "--name: first, second" in refused(both)
    assert "vm.stat_interval: 10 " in imported(both, "--name", name).text


def test_beside_a_performance_profile_it_is_listed_unless_it_is_named(imported):
    sample = Path(__file__).with_name("samples") / "performance-profile.yaml"
    both = sample.read_text() + tuned("patch", {"base": BASE})
    assert "with --name" in imported(both).losses["another object"]
    assert "of the Tuned patch" in imported(both, "--name", "patch").told


@pytest.mark.parametrize(
    ("profiles", "said"),
    [
        ({"child": CHILD}, "line 2 of child: child [main] include: the TuneD profile base is"),
        ({"child": "[sysctl]\noops"}, "line 2 of child: expected NAME=VALUE"),
        ({}, "the Tuned t is nothing that can be imported"),
    ],
)
def test_a_fault_is_named_in_the_file(refused, profiles, said):
    error = refused(tuned("t", profiles))
    assert error.startswith("in:") and said in error


def test_its_own_profile_hides_a_stock_one_however_often_it_is_included(imported):
    profiles = {"top": "[main]\ninclude=openshift,openshift-node", "openshift": BASE}
    assert "nf_conntrack_max" not in imported(tuned("t", profiles, {"profile": "top"})).text
