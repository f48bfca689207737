import json

import pytest

from tests.support.fit_inputs import a_node, a_pod, a_report, box
from tuning.fleet.fit.survey import Survey

WORKLOAD = a_pod(box("app", 50))
DEVICE = {"example.com/TEXT": 1}


def nodes_with(*cpus):
    reports = (
        a_report({"cpu": n, "memory": "8Gi"}, name=f"n{index:03}") for index, n in enumerate(cpus)
    )
    return json.dumps(list(reports))


def test_nodes_with_one_reason_share_a_line(fit_text):
    _, out, _ = fit_text(WORKLOAD, topology=nodes_with(8, 64, *[4] * 200))
    assert [" ".join(line.split()) for line in out.splitlines()[1:]] == [
        "n001 fits app in node-0",
        "n002, n003, n004 and 197 more no cannot align container app: "
        "node-0 has 4 of the 50 cpu needed",
        "n000 no cannot align container app: node-0 has 8 of the 50 cpu needed",
    ]


def test_reasons_that_differ_only_in_their_figures_share_a_line_once_they_are_many(fit_text):
    _, out, _ = fit_text(WORKLOAD, topology=nodes_with(*range(40)))
    assert [" ".join(line.split()) for line in out.splitlines()[1:]] == [
        "n000, n001, n002 and 37 more no cannot align container app: too little cpu",
        "on n000, cannot align container app: node-0 has 0 of the 50 cpu needed",
    ]


def test_json_has_every_pod_on_every_node(fit):
    done = fit([WORKLOAD, a_pod(box("app", 1))], topology=nodes_with(64, 4, 4))
    assert (done["version"], done["error"], done["warnings"]) == (1, None, [])
    assert [each["fits"] for each in done["nodes"]] == [True, False, False, True, True, True]
    assert " ".join(done["nodes"][0]) == "name fits reason failed_on pod unchecked_devices"


def test_a_pods_answers_are_out_before_the_next_is_judged_and_ctrl_c_ends_the_document(
    fit, monkeypatch
):
    judge, turns = Survey.verdicts, iter([True, False])

    def verdicts(survey, workload):
        if next(turns):
            return judge(survey, workload)
        raise KeyboardInterrupt

    monkeypatch.setattr(Survey, "verdicts", verdicts)
    done = fit([WORKLOAD, WORKLOAD], topology=nodes_with(64, 4))
    assert (done["code"], done["error"], len(done["nodes"])) == (130, "Interrupted.", 2)


FILES = {
    "pod name": {"pod": a_pod(box("app", 1), metadata={"name": "TEXT", "namespace": "TEXT"})},
    "container": {"pod": a_pod(box("TEXT", 9))},
    "kind": {"pod": {"kind": "TEXT", "spec": {"TEXT": WORKLOAD, "other": WORKLOAD}}},
    "no pod": {"pod": {"kind": "TEXT", "metadata": {"name": "TEXT"}, "TEXT": {"image": "a"}}},
    "quantity": {"pod": a_pod(box("app", "TEXT"))},
    "key": {"pod": a_pod({"resources": {"TEXT": {}}})},
    "device": {"pod": a_pod(box("app", 1, **DEVICE)), "node": a_node({})},
    "resource": {"pod": a_pod(box("app", 1, TEXT=1))},
    "node name": {"topology": a_report({"cpu": 64}, name="TEXT"), "node": a_node({})},
    "twice": {"topology": [a_report(name="TEXT")] * 2},
    "no report": {"topology": {"kind": "TEXT"}},
    "policy": {"topology": a_report(policy="TEXT")},
    "zone": {"topology": a_report(zones=[{"name": "TEXT", "type": "Node"}])},
    "counter": {"topology": a_report({"TEXT": -1})},
}


@pytest.mark.parametrize("place", FILES)
@pytest.mark.parametrize(
    "text", ["a\nforged\r\x1b[2J\x9b\u202e", "a" * 50_000], ids=["raw", "huge"]
)
def test_a_files_words_neither_drive_nor_fill_the_terminal(fit_text, place, text):
    given = {"pod": WORKLOAD, "topology": a_report({"cpu": 4}), **FILES[place]}
    spelt = json.dumps(text)[1:-1]
    files = {name: json.dumps(each).replace("TEXT", spelt) for name, each in given.items()}
    workload = files.pop("pod")
    for options in ((), ("--format", "json")):
        _, out, err = fit_text(workload, *options, **files)
        lines = (out + err).split("\n")
        assert all(line.isprintable() and not line.strip().startswith("forged") for line in lines)
        assert 0 < len(out + err) < 5000
