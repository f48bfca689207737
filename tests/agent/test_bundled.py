"""What a bundle does, on a node in a folder."""

from dataclasses import replace

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import FULL, MINIMAL, PROGRAM
from tuning.agent import bundled, local
from tuning.host import store
from tuning.model import layout
from tuning.model.intent import Amount, Intent, Reserved
from tuning.model.kernel import BootIntent, KernelIntent
from tuning.model.wire import BundledProfile, Result

QUARTER = Intent(Reserved(Amount("25%"), confine=True))
TOO_MANY = Intent(Reserved(Amount("12")))


@pytest.fixture
def run(bare, capsys):
    def run(intent, *words):
        profile = BundledProfile(intent, {"": "edge.yaml:1", "reserved": "edge.yaml:4"})
        code = bundled.run(bare, profile, PROGRAM, ["tune.py", *map(str, words)])
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def image(bare):
    bare.put("/usr/bin/python3", "")
    return bare


def test_it_tunes_a_machine_before_it_joins_as_an_apply_would(bare, run):
    code, said = run(FULL)
    assert (code, bare.cpus("system.slice")) == (0, "0")
    assert "isolated: 4-7 (" in said and "\nchanged: " in said
    bare.join()
    assert (bare.faults(), bare.cpus(fake.BEST_EFFORT)) == ({}, "3")
    run(FULL)
    bare.steps.clear()
    assert "\nunchanged: " in run(FULL)[1]
    assert (bare.apply(FULL).result, bare.steps) == (Result.UNCHANGED, [])


def test_a_dry_run_writes_nothing(node, run):
    code, said = run(MINIMAL, "--dry-run")
    assert (code, node.steps, node.exists(layout.LOCK)) == (0, [], False)
    assert "~ kubelet reservedSystemCPUs  unset -> 0  kubelet-restart" in said


def test_a_profile_that_does_not_fit_names_its_line(node, run):
    code, said = run(TOO_MANY)
    assert (code, node.steps) == (2, [])
    assert said.startswith("edge.yaml:4: reserved.cpus: ")


def test_a_drain_needs_consent(node, run):
    node.request("7500m")
    assert (run(MINIMAL)[0], node.steps) == (3, [])
    assert run(MINIMAL, "--allow", "drain")[0] == 0


def test_a_paused_node_is_left_alone(node, run):
    run(MINIMAL)
    local.set_paused(node, True)
    node.steps.clear()
    assert (run(FULL)[0], node.steps) == (3, [])


def test_a_kubelet_that_refuses_is_a_failure_and_is_undone(node, run):
    before, node.rejects = node.state(), "reservedSystemCPUs"
    code, said = run(MINIMAL)
    assert (code, node.state()) == (1, before)
    assert "rolled-back: " in said


def test_without_systemd_it_points_to_image(bare, run):
    bare.path("/run/systemd/system").rmdir()
    assert run(MINIMAL) == (1, "systemd is not running here\nIn an image build, add --image.\n")


def test_an_image_is_planned_for_the_machine_that_boots_it(image, run):
    assert run(QUARTER, "--image", image.root)[0] == 0
    assert image.cpus("system.slice") == "0-7" and not image.exists(layout.STATE_DIR)
    image.join().resize(16)
    image.reboot()
    outcome, untuned = local.boot(image, PROGRAM)
    assert (outcome.result, untuned, image.cpus("system.slice")) == (Result.CHANGED, "", "0-3")
    image.start("kubelet.service")
    image.start(layout.AGENT_UNIT)
    assert image.apply(QUARTER).result is Result.UNCHANGED


def test_an_image_need_not_fit_its_builder_and_boots_untuned_where_it_does_not(image, run):
    assert run(TOO_MANY, "--image", image.root)[0] == 0
    assert "did not fit" in local.boot(image, PROGRAM)[1]


def test_an_image_with_kernel_arguments_says_that_they_take_a_second_boot(image, run):
    intent = replace(QUARTER, kernel=KernelIntent(boot=BootIntent(arguments=("nosoftlockup",))))
    assert "and need a reboot" in run(intent, "--image", image.root)[1]
    assert "and need a reboot" not in run(QUARTER, "--image", image.root)[1]


def test_a_second_bundle_replaces_the_first_in_an_image(image, run):
    for intent in (FULL, replace(QUARTER, name="second")):
        run(intent, "--image", image.root)
    assert local.stored_intent(image, store.load_ledger(image)).name == "second"


def test_the_boot_unit_comes_before_the_images_own_kubelet(image, run):
    for name in ("rke2-server", "rke2-agent"):
        image.put(f"/usr/local/lib/systemd/system/{name}.service", "")
    image.put(layout.wants_link("rke2-agent.service"), "")
    run(MINIMAL, "--image", image.root)
    assert "\nBefore=rke2-agent.service\n" in image.read(f"{layout.UNIT_DIR}/{layout.BOOT_UNIT}")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda image: image.path(layout.UNIT_DIR).rmdir(), "there is no /etc/systemd/system"),
        (lambda image: image.delete("/usr/bin/python3"), "python3 is not installed"),
        (lambda image: image.apply(MINIMAL), "has been tuned"),
        (lambda image: image.path("/usr/local").symlink_to(image.root.parent), "out of the image"),
    ],
)
def test_a_tree_that_would_not_tune_itself_is_refused(image, run, spoil, said):
    spoil(image)
    before = image.state()
    code, text = run(FULL, "--image", image.root)
    assert (code, said in text, image.state()) == (2, True, before)


@pytest.mark.parametrize(
    ("default", "others", "chosen"),
    [
        ("python3.11", ["python3.9"], "python3"),
        ("python3.8", ["python3.12", "python3.9"], "python3.9"),
        ("/etc/alternatives/python3", ["python3.11-config", "python3.12"], "python3.12"),
        ("/etc/alternatives/python3", ["python3.8"], None),
    ],
)
def test_an_images_units_get_a_python_that_is_recent(bare, run, default, others, chosen):
    for name in others:
        bare.put(f"/usr/bin/{name}", "")
    bare.make_folder("/etc/alternatives")
    bare.path("/etc/alternatives/python3").symlink_to("/usr/libexec/platform-python3.6")
    bare.path("/usr/bin/python3").symlink_to(default)
    code, said = run(MINIMAL, "--image", bare.root)
    if chosen:
        assert f"=/usr/bin/{chosen} -I" in bare.read(f"{layout.UNIT_DIR}/{layout.AGENT_UNIT}")
    else:
        assert (code, "/usr/bin/python3 is too old" in said) == (2, True)


def test_an_empty_root_is_not_taken_for_this_machine(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(MINIMAL, "--dry-run", "--image", "")
    assert "there is no folder ''" in capsys.readouterr().err
