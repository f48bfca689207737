"""A node that the release a4f93bf tuned, taken over by this checkout under a dedicated pod."""

import copy
import hashlib
from types import SimpleNamespace

import pytest

from tests.lab.harness import ALL_CPUS, BURSTABLE, REPOSITORY, becomes, eventually, run
from tests.lab.pod_story import MARKINGS, ONE_CPU, PROFILE, SHARED, condition, quotas

pytestmark = [pytest.mark.lab, pytest.mark.full]

RELEASE = "a4f93bf"
PROGRAM = "/usr/local/sbin/nodetune-node"
RESOURCES = "/run/systemd/system/kubelet.service.d/20-nodetune-resources.conf"
EARLIER = PROFILE.replace("  ingress: {cpuset: 4}\n", "").replace(" ingress: [default],", "")
CHANGED = PROFILE.replace("{cpus: 2}", "{cpus: 3}")


@pytest.fixture(scope="module")
def released_code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    git = ["git", "-C", REPOSITORY]
    if run([*git, "cat-file", "-e", f"{RELEASE}^{{commit}}"], check=False).returncode:
        pytest.skip(f"this checkout's history lacks the release, {RELEASE}")
    run([*git, "archive", "-o", folder / "code.tar", RELEASE, "tuning"])
    run(["tar", "-xf", "code.tar"], cwd=folder)
    return folder


@pytest.fixture(scope="module")
def story(released_code, lab):
    release = copy.copy(lab)
    release.environment = {**lab.environment, "PYTHONPATH": str(released_code)}
    where = [lab.command[0], "-c", "import tuning; print(tuning.__file__)"]
    assert run(where, env=release.environment, cwd=lab.home).stdout.startswith(str(released_code))
    return SimpleNamespace(release=release, untuned=lab.state())


def installed(lab):
    return lab.ssh(f"sha256sum {PROGRAM}").split()[0]


def agent_pid(lab):
    return lab.ssh("systemctl show -P MainPID nodetune-agent")


def profile_hash(lab):
    return lab.get("node", "node1")["metadata"]["labels"].get("nodetune.io/profile-hash")


def assert_db_is_untouched(lab, story):
    (status,) = lab.get("pod", "db")["status"]["containerStatuses"]
    assert (lab.pod_processes()["db"], status["restartCount"]) == (story.db, 0)
    assert quotas(lab, "db") == ["max", "max"]


def test_the_release_tunes_it_twice_and_places_a_pod(lab, story):
    story.release.nodetune("apply", EARLIER)
    becomes(lambda: condition(lab), "Tuned")
    story.earlier_hash = profile_hash(lab)
    story.release.nodetune("apply", PROFILE)
    # The first pod leaves again, so `db` is not where a fresh placement would put it.
    for name in ("first", "db"):
        lab.create_pod(name, ONE_CPU, MARKINGS["dedicated"])
        lab.wait_ready(name)
    lab.start_pods(web=BURSTABLE)
    lab.delete_pods("first")
    becomes(lab.pod_cpus, {"db": "8-9", "web": SHARED})
    eventually(lambda: story.release.assert_verified(PROFILE))
    story.db = lab.pod_processes()["db"]
    assert profile_hash(lab) not in (None, story.earlier_hash)


def test_the_takeover_replaces_the_program_and_moves_nothing(lab, story, tmp_path):
    lab.nodetune("render", PROFILE, "-o", tmp_path)
    ours = hashlib.sha256((tmp_path / PROGRAM[1:]).read_bytes()).hexdigest()
    is_new, agent = installed(lab) != ours, agent_pid(lab)
    before = lab.kubelet_pid(), lab.pod_processes(), profile_hash(lab)
    # Polling on the node would also see a pod that moved and came back.
    watch = f"while sleep 0.2; do grep Cpus_allowed_list /proc/{story.db[0]}/status; done"
    lab.ssh(f"systemd-run --collect -u lab-watch sh -c '{watch} > /run/lab-watch'")
    try:
        host = lab.nodetune("apply", PROFILE)
        assert [each["target"] for each in host["changes"]] == (
            [PROGRAM, RESOURCES] if is_new else []
        )
        assert (installed(lab), agent_pid(lab) != agent) == (ours, is_new)
        # A pod that gets the free cores shows that the new agent has made its rounds.
        lab.create_pod("next", ONE_CPU, MARKINGS["dedicated"])
        lab.wait_ready("next")
        becomes(lambda: lab.pod_cpus().get("next"), "6-7")
        lab.delete_pods("next")
        eventually(lambda: lab.assert_verified(PROFILE))
    finally:
        seen = lab.ssh("systemctl stop lab-watch; sort -u /run/lab-watch; rm /run/lab-watch")
    assert seen.split() == ["Cpus_allowed_list:", "8-9"]
    assert (lab.kubelet_pid(), lab.pod_processes(), profile_hash(lab)) == before
    assert_db_is_untouched(lab, story)


def test_a_rollback_leads_to_what_the_release_applied_before(lab, story):
    """A node keeps one step back, so this comes before any other change."""
    program = installed(lab)
    assert lab.nodetune("rollback")["result"] == "changed"
    eventually(lambda: lab.assert_verified(EARLIER))
    becomes(lambda: profile_hash(lab), story.earlier_hash)
    assert (lab.pod_cpus()["web"], installed(lab)) == ("2-4", program)
    assert_db_is_untouched(lab, story)


def test_a_changed_profile_is_applied_and_rolled_back(lab, story):
    assert lab.nodetune("apply", CHANGED)["result"] == "changed"
    assert (lab.pod_cpus()["web"], lab.nodetune("rollback")["result"]) == ("3", "changed")
    eventually(lambda: lab.assert_verified(EARLIER))
    assert lab.pod_cpus()["web"] == "2-4"
    assert_db_is_untouched(lab, story)


def test_a_removal_leaves_it_as_the_release_found_it(lab, story):
    assert lab.nodetune("remove", None, "--allow", "drain")["result"] == "changed"
    assert lab.pod_processes()["db"] == (story.db[0], ALL_CPUS)
    assert "max" not in quotas(lab, "db")
    lab.delete_pods()
    becomes(lab.state, story.untuned)
