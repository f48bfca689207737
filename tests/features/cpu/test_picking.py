import json

from tests.support.machines import shared_file
from tuning.features.cpu.picking import NotEnoughCpusError, take_packed
from tuning.model.idset import format_list, parse_list
from tuning.model.topology import NumaNode, Topology


def topology_of(rows):
    def by(key):
        ids = sorted({row[key] for row in rows})
        return {id_: frozenset(row["cpu"] for row in rows if row[key] == id_) for id_ in ids}

    cores, sockets = (tuple(sorted(by(key).values(), key=min)) for key in ("core", "socket"))
    nodes = tuple(NumaNode(id_, cpus) for id_, cpus in by("numa").items())
    return Topology(frozenset(row["cpu"] for row in rows), cores, (), sockets, nodes)


def test_packed_picks_what_kubelet_picks():
    vectors = json.loads(shared_file("vectors/kubelet-allocation.json").read_text())

    def answer(given):
        topology = topology_of(vectors["topologies"][given["topology"]])
        try:
            cpus = take_packed(topology, parse_list(given["available"]), given["count"])
        except NotEnoughCpusError:
            return {"error": "not-enough-cpus"}
        return {"cpus": format_list(cpus)}

    cases = [case for case in vectors["cases"] if case["input"]["strategy"] == "packed"]
    assert cases
    assert {case["id"]: answer(case["input"]) for case in cases} == {
        case["id"]: case["expected"] for case in cases
    }
