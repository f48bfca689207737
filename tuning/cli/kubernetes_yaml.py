"""Objects as YAML that kubectl reads the way PyYAML means it."""

import re
from collections.abc import Iterable
from typing import Any

import yaml


class _BlockDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if set("\n'") & set(value):
            style = "|"
        elif tag.endswith(":str") and re.fullmatch("[yYnN]|[-+.0-9].*", value):
            style = "'"  # to kubectl, unlike PyYAML, n is false, and 1e3 and 08 are numbers
        return super().represent_scalar(tag, value, style)


def manifests_text(objects: Iterable[dict[str, Any]]) -> str:
    return yaml.dump_all(objects, Dumper=_BlockDumper, sort_keys=False, width=1 << 20)
