"""What the policies depend on in a cluster."""

from pathlib import Path

from tuning.features.reporting.report import PROFILE_LABEL
from tuning.fleet.cluster.client import NODES, Client, KubeconfigError, kubeconfig_files
from tuning.fleet.cluster.node import ApiError
from tuning.fleet.policies import placeholder
from tuning.fleet.policies.admission import GROUP, MUTATING_VERSIONS
from tuning.fleet.policies.placeholder import Excess
from tuning.model.errors import refusal


class Cluster:
    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        try:
            self._client = Client(kubeconfig_files(kubeconfig), context)
        except KubeconfigError as cause:
            fix = "Check --kubeconfig and --context, or give --api-version to work offline."
            raise refusal("", f"the kubeconfig cannot be used: {cause}", fix) from None

    def mutating_version(self) -> str | None:
        return next(filter(self._has_mutating_policies, MUTATING_VERSIONS), None)

    def _has_mutating_policies(self, version: str) -> bool:
        try:
            return self._client.call(
                lambda found: (
                    "mutatingadmissionpolicies" in (e["name"] for e in found["resources"])
                ),
                "GET",
                f"/apis/{GROUP}/{version}",
            )
        except ApiError as error:
            if error.status != 404:
                raise
            return False

    def excesses(self, label: str) -> list[Excess]:
        selector = f"{PROFILE_LABEL}={label}"
        found = self._client.items(placeholder.of_node, NODES, labelSelector=selector)
        return [each for each in found if each]
