import json
import subprocess
import sys

import pytest
import yaml

from tests.fleet.rollout.conftest import bare, fleet, nodetune  # noqa: F401
from tests.profile.importers.inputs import CONFIG_MAP, NODE_SLO, OPENSHIFT, TUNED, patched
from tests.support.machines import ROOT

SECOND = OPENSHIFT.replace("name: radio", "name: core").replace("0-1,8-9", "0,8")
NAMESPACE = "kind: Namespace\nmetadata: {name: radio}\n"


@pytest.mark.parametrize("text", [OPENSHIFT, TUNED, NODE_SLO, CONFIG_MAP], ids=range(4))
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_text(imported, text, encoding):
    assert imported(text.replace("\n", "\r\n").encode(encoding)).text == imported(text).text


def test_an_object_is_found_in_a_list_in_json_and_among_others(imported):
    alone, document = imported(OPENSHIFT), yaml.safe_load(OPENSHIFT)
    as_list = json.dumps({"kind": "List", "items": [document]}, indent="\t")
    assert imported(as_list).intent == alone.intent
    among = imported(f"{NAMESPACE}---\n{OPENSHIFT}---\n")
    assert among.intent == alone.intent
    assert among.losses.keys() - alone.losses.keys() == {"another object"}
    assert "(line 26)" in among.losses["spec.nodeSelector"]


def test_of_two_objects_one_is_chosen_by_name(imported, refused):
    both = f"{OPENSHIFT}---\n{SECOND}"
    assert "Choose with --name: radio, core." in refused(both)
    assert "The names are: radio, core." in refused(both, "--name", "edge")
    assert imported(both, "--name", "core").intent.reserved.cpuset == {0, 8}


def test_text_from_the_input_cannot_leave_its_comment(imported):
    smuggled = "x\nwholeCores: false\u2028agent: {period: 1s}\x1b"
    done = imported(patched(OPENSHIFT, metadata={"name": smuggled}, spec={smuggled: smuggled}))
    assert done.intent == imported(OPENSHIFT).intent and "\x1b" not in done.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "in:1: the file is empty"),
        (NAMESPACE, "in:1: the Namespace radio is nothing that can be imported"),
        ("version: 1\nreserved: {cpus: 2}", "in:1: the document is nothing that can be imported"),
        ("Dear colleague", "in:1: expected keys and values"),
        ("kind: NodeSLO\nspec: [", "in:3: not valid YAML or JSON"),
        ("kind: NodeSLO\nspec: [1]", "in:2: spec: expected keys and values"),
        (b"\x7fELF\x02\x01\x00\xff", "in:1: not valid YAML or JSON"),
    ],
)
def test_what_is_not_a_configuration_is_refused(refused, content, message):
    assert refused(content).startswith(message)


def test_a_file_and_a_host_are_one_source_too_many(refused):
    assert "one source" in refused(TUNED, "--host", "worker-1")


def test_an_option_that_the_input_has_no_use_for_is_refused(refused):
    assert "only a PerformanceProfile" in refused(TUNED, "--processor", "amd")
    assert "--name: this is a whole TuneD profile" in refused("[main]", "--name", "realtime")


def test_a_pipe_is_read(imported):
    done = subprocess.run(
        [sys.executable, "-m", "tuning", "import", "-"],
        input=OPENSHIFT,
        capture_output=True,
        text=True,
        cwd=ROOT,
        check=True,
    )
    assert done.stdout == imported(OPENSHIFT).text


def test_a_host_is_read_over_ssh(fleet, nodetune):  # noqa: F811
    (host,) = fleet.add("a")
    fleet.write(1)
    assert nodetune("apply -y").code == 0
    done = nodetune(f"import --host {host.name}", text=True)
    assert done.code == 0, done.err
    assert yaml.safe_load(done.out)["reserved"]["cpuset"]
    assert "nodetune tunes this node already" in done.out
