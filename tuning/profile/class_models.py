"""The keys that give pods a value by their class: `memory` and `burst`."""

from typing import Annotated, Literal, Optional

from pydantic import model_validator

from tuning.profile.section import Section
from tuning.profile.values import percentage

PodClass = Literal["system", "dedicated", "shared", "reclaimed"]
Share = Annotated[float, percentage(0, 100)]


class MemorySection(Section):
    """Memory for the pods of one class."""

    protect: Annotated[Optional[Share], Section.OPTION] = None
    """This share of each pod's request is reclaimed last: `memory.low`."""
    throttle: Annotated[Optional[Annotated[float, percentage(10, 100)]], Section.OPTION] = None
    """Each pod gives back its own memory at this share of its limit: `memory.high`."""

    @model_validator(mode="after")
    def _not_empty(self) -> "MemorySection":
        if not self.given("protect", "throttle"):
            raise ValueError("something is missing\nAdd `protect` or `throttle`.")
        return self
