"""hosts.yaml, for pyinfra."""

from pathlib import Path

from tuning import pyinfra_groups

globals().update(pyinfra_groups(Path(__file__).with_name("hosts.yaml")))
