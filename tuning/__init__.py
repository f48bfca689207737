"""Declarative tuning for Kubernetes nodes.

The names in `__all__` are the public API. Everything in the packages below is internal.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tuning.forwarding import install
from tuning.version import __version__ as __version__

if TYPE_CHECKING:
    from tuning.api import MachinePlan, allocate, load_profile, plan_machine, read_machine
    from tuning.fleet.deploy import tune
    from tuning.fleet.transport.ssh import pyinfra_groups
    from tuning.model.errors import InputError

__all__ = [
    "InputError",
    "MachinePlan",
    "allocate",
    "load_profile",
    "plan_machine",
    "pyinfra_groups",
    "read_machine",
    "tune",
]
_HOMES = {
    "InputError": "model.errors",
    "pyinfra_groups": "fleet.transport.ssh",
    "tune": "fleet.deploy",
}


def __getattr__(name: str) -> Any:
    """On first use, since pydantic and pyinfra take long to load."""
    if name not in __all__:
        raise AttributeError(f"module 'tuning' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tuning.{_HOMES.get(name, 'api')}"), name)


install()
