"""What the books predict is what the agent then does."""

import json
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.pinnings import INTENT, TOPOLOGY, pinning
from tests.support.pods import BOUND, CLASS, DEDICATED, EXCLUSIVE, pod
from tuning.features.reporting.placement_state import place_newcomer, placement_state
from tuning.features.reporting.zones import PlacementState
from tuning.model import codec
from tuning.model.intent import Amount, Isolated, Qos, Rule, Size

MARKINGS = [DEDICATED, BOUND, EXCLUSIVE, {}, {CLASS: "typo"}, {"nodetune.io/pool": "edge"}]
ASKS = st.tuples(
    st.sampled_from(["0", "500m", "2", "3", "5", "8", "9"]),
    st.sampled_from(["0", "3Gi", "6Gi"]),
    st.sampled_from(MARKINGS),
    st.sampled_from(["kube-system", "kube-system", "shop", "ci"]),
)
NO_MEMORY = replace(TOPOLOGY.nodes[2], has_memory=False, memory_bytes=0, distances={0: 30, 1: 12})


@settings(max_examples=300, deadline=None)
@given(
    st.lists(ASKS, min_size=1, max_size=6),
    st.sampled_from(["none", "best-effort", "restricted", "single-numa-node"]),
    st.sampled_from([INTENT.isolated, Isolated(Amount("10")), None]),
    st.sampled_from([TOPOLOGY, replace(TOPOLOGY, reported_nodes=(*TOPOLOGY.nodes[:2], NO_MEMORY))]),
)
def test_the_books_agree_with_the_agent(asks, policy, isolated, topology):
    qos = Qos(rules=(Rule("dedicated", namespaces=("ci",)),), topology_policy=policy)
    intent = replace(INTENT, isolated=isolated, qos=qos, pools={"edge": Size(Amount("2"))})
    pods = [
        pod(f"p{n}", cpu, requests={"memory": memory}, annotations=marking, namespace=namespace)
        for n, (cpu, memory, marking, namespace) in enumerate(asks)
    ]
    pods = [replace(each, created=each.name) for each in pods]
    before = placement_state(pinning(*pods[:-1], intent=intent, topology=topology))
    said = place_newcomer(pods[-1], codec.decode(PlacementState, json.loads(codec.to_json(before))))
    done = pinning(*pods, intent=intent, topology=topology).placements[-1]
    assert (said.home, said.cpus, said.problem) == (done.home, done.cpus, done.problem)
