import pytest

from tests.generated import example_snapshots, generated_files
from tests.support.machines import ROOT
from tuning.fleet.inventory.hosts import load_inventory
from tuning.profile.documents import load_snapshot

FILES = generated_files()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_generated_file_is_up_to_date(path):
    assert path.read_text("utf-8") == FILES[path], "run `make generated`"


def test_every_example_host_has_a_snapshot_that_says_it_is_constructed():
    names = [host.name for host in load_inventory(ROOT / "inventory/hosts.yaml")]
    found = {path.stem: load_snapshot(path) for path in (ROOT / "inventory/snapshots").iterdir()}
    assert found == example_snapshots()
    assert sorted(found) == sorted(names)
    assert all("constructed" in snapshot.note for snapshot in found.values())
