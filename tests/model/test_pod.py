import pytest

from tests.support.pods import manifest, pod
from tuning.model.kube.pod import active_pod


def init(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


@pytest.mark.parametrize(
    ("spec", "millis"),
    [
        ({"initContainers": [init("3")]}, 3000),
        ({"initContainers": [init("500m")]}, 1000),
        ({"initContainers": [init("1", restartPolicy="Always")]}, 2000),
        ({"initContainers": [init("1", restartPolicy="Always"), init("3")]}, 4000),
        ({"overhead": {"cpu": "250m"}}, 1250),
        ({"resources": {"requests": {"cpu": "4"}}}, 4000),
        ({"containers": [init("1e999"), init("2")]}, 2000),
    ],
)
def test_a_pods_size_is_its_busiest_moment(spec, millis):
    assert pod(spec=spec).cpu_millis == millis


@pytest.mark.parametrize(
    ("phase", "is_active"), [("Pending", True), ("Succeeded", False), ("Failed", False)]
)
def test_a_finished_pod_claims_nothing(phase, is_active):
    assert bool(active_pod({**manifest("a"), "status": {"phase": phase}})) == is_active
