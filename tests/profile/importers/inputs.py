from pathlib import Path

import yaml

from tuning.model.kube.kubelet_config import merge_patch

SAMPLES = Path(__file__).parent / "samples"
OPENSHIFT, TUNED, NODE_SLO, CONFIG_MAP = (
    (SAMPLES / name).read_text()
    for name in (
        "performance-profile.yaml",
        "cpu-partitioning-variables.conf",
        "node-slo.yaml",
        "slo-controller-config.yaml",
    )
)


def patched(text, **patch):
    return yaml.safe_dump(merge_patch(yaml.safe_load(text), patch))
