"""Burst has no setting: each round sets it from pods' quotas."""

from tuning.features.contract import Draft
from tuning.features.pods.values import take_percentages


def plan(draft: Draft) -> None:
    take_percentages(draft.options, r"burst\.CLASS")
