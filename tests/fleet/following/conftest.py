from pathlib import Path

import pytest

from tests.fleet.rollout.conftest import bare, fleet, nodetune  # noqa: F401
from tests.support.fake_following import FollowingCluster
from tuning.fleet.following import exchange

BASE = "version: 1\nreserved: {cpus: 1}\n"
OWN = f"{BASE}follow: {{profile: workers}}\n"


@pytest.fixture
def cluster(fleet, nodetune, monkeypatch):  # noqa: F811
    """Nodes a, b and c follow `workers`, which is as their own profile."""
    monkeypatch.setattr(exchange, "FIRST_POLL", 0.001)
    monkeypatch.setenv("KUBECONFIG", "kubeconfig")
    with FollowingCluster(fleet.add("a", "b", "c"), fleet.events) as cluster:

        def publish(text, name="workers"):
            Path(f"{name}.yaml").write_text(text)
            cluster.take(nodetune(f"publish {name}.yaml").document["items"])
            cluster.follow()

        def own(text, options=""):
            Path("p.yaml").write_text(text)
            done = nodetune(f"apply -y {options}")
            cluster.follow()
            return done

        cluster.publish, cluster.own = publish, own
        cluster.states = lambda: [cluster.standing(name).state for name in cluster.hosts]
        cluster.write_kubeconfig(Path("kubeconfig"))
        fleet.write(1)
        assert own(OWN).code == 0
        publish(BASE)
        yield cluster
