import json

import jsonschema
import pytest
import yaml

from tests.support.machines import shared_file
from tests.support.pinnings import pinning
from tuning.cli.main import run
from tuning.features.reporting.topology_report import topology_report


@pytest.fixture
def printed(capsys):
    def printed(*arguments):
        assert run(["manifests", *arguments]) == 0
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return printed


@pytest.mark.parametrize("whose", ["ours", "upstream's"])
def test_a_report_is_valid_under_the_crd(printed, whose):
    crd = printed()[0]
    if whose != "ours":
        crd = yaml.safe_load(shared_file("vectors/noderesourcetopologies.crd.yaml").read_text())
    validator = jsonschema.Draft4Validator(crd["spec"]["versions"][-1]["schema"]["openAPIV3Schema"])
    report = topology_report(pinning())
    assert validator.is_valid(report)
    report["zones"][0]["resources"][0]["available"] = "4 GB"
    assert not validator.is_valid(report)


def test_every_write_that_nodes_are_granted_passes_the_policy_first(printed):
    policy, binding, role, _ = printed("--no-crd")
    (limited,), (granted,) = policy["spec"]["matchConstraints"]["resourceRules"], role["rules"]
    assert {"get", *map(str.lower, limited["operations"])} == set(granted["verbs"])
    assert limited["resources"] == granted["resources"] and limited["apiVersions"] == ["*"]
    assert binding["spec"]["policyName"] == policy["metadata"]["name"]


def test_json_holds_the_same_objects(printed, capsys):
    run(["manifests", "--format", "json"])
    assert json.loads(capsys.readouterr().out)["items"] == printed()
