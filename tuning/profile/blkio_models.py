"""The keys of the profile's `blkio` and `podIo` sections."""

from typing import Annotated, Literal, Optional

from pydantic import Field, model_validator
from pydantic.alias_generators import to_camel

from tuning.model.blkio import BFQ, LEAST, READ_BPS, READ_IOPS, Latency, PodIoRules
from tuning.model.intent import BlockIo
from tuning.profile import values
from tuning.profile.qos_models import NamespacesOrAll
from tuning.profile.section import Section
from tuning.profile.values import AbsolutePath, AnyCase, Micros, Switch

Weight = Annotated[int, values.whole_number(1, 10000)]
Bps = Annotated[int, values.io_limit(READ_BPS)]
Iops = Annotated[int, values.io_limit(READ_IOPS)]
ModelBps = Annotated[int, values.io_limit(READ_BPS, LEAST)]
ModelIops = Annotated[int, values.io_limit(READ_IOPS, LEAST)]
Percentile = Annotated[float, values.percentage(1, 100)]
VolumeGroup = Annotated[str, values.matching(r"[\w+.][\w+.-]*", "a volume group's name")]


class WeightsSection(Section):
    """Shares of a busy disk. A class that is left out has the kernel's 100."""

    system: Optional[Weight] = None
    """Host services against all pods together, and each system pod."""
    shared: Optional[Weight] = None
    """All pods together against host services, and each ordinary pod."""
    dedicated: Optional[Weight] = None
    """Each dedicated pod. By default, the same as `shared`."""
    reclaimed: Optional[Weight] = None
    """Each reclaimed pod."""

    @model_validator(mode="after")
    def _not_empty(self) -> "WeightsSection":
        if not self.given(*type(self).model_fields):
            raise ValueError("there are no weights\nAdd system, shared, dedicated or reclaimed.")
        return self


class RatesSection(Section):
    """The most that all of this class's pods may do together. 0 is no limit."""

    read_bps: Optional[Bps] = None
    """Bytes read."""
    write_bps: Optional[Bps] = None
    """Bytes written."""
    read_iops: Optional[Iops] = None
    """Read operations."""
    write_iops: Optional[Iops] = None
    """Write operations."""


class LimitsSection(Section):
    """Limits by class. Host services are never limited."""

    reclaimed: RatesSection = RatesSection()
    shared: RatesSection = RatesSection()
    dedicated: RatesSection = RatesSection()
    system: RatesSection = RatesSection()


class LatencySection(Section):
    """iocost's targets. It slows the disk while requests take longer, and only then do weights
    count."""

    read: Optional[Micros] = None
    """The target for reads; by default 20ms."""
    write: Optional[Micros] = None
    """The target for writes; by default 20ms."""
    read_percentile: Optional[Percentile] = None
    """The share of reads that must meet it; by default 95%."""
    write_percentile: Optional[Percentile] = None
    """The share of writes that must meet it; by default 95%."""

    def to_intent(self) -> Latency:
        usual = Latency()
        return Latency(
            self.read or usual.read_micros,
            self.write or usual.write_micros,
            self.read_percentile or usual.read_percentile,
            self.write_percentile or usual.write_percentile,
        )


class ModelSection(Section):
    """What the disk achieves, in place of iocost's generic model. Give all six."""

    rbps: ModelBps = Field(alias="readBps")
    """Large sequential reads."""
    rseqiops: ModelIops = Field(alias="readSeqIops")
    """Sequential 4Ki reads."""
    rrandiops: ModelIops = Field(alias="readRandIops")
    """Random 4Ki reads."""
    wbps: ModelBps = Field(alias="writeBps")
    """Large sequential writes."""
    wseqiops: ModelIops = Field(alias="writeSeqIops")
    """Sequential 4Ki writes."""
    wrandiops: ModelIops = Field(alias="writeRandIops")
    """Random 4Ki writes."""


class BlkioSection(Section):
    """Block I/O on some storage. Give one of `path`, `device` and `volumeGroup`."""

    path: Optional[AbsolutePath] = None
    """A folder on it."""
    device: Optional[AbsolutePath] = None
    """A disk, a partition, a logical volume, an array, or a link under /dev/disk."""
    volume_group: Optional[VolumeGroup] = None
    """An LVM volume group."""
    control: Optional[Annotated[Literal["auto", "iocost", "bfq"], AnyCase()]] = None
    """The mechanism that makes weights count; needed where neither is on yet. `auto` keeps one that
    is on, and otherwise takes BFQ for a spinning disk and iocost for flash."""
    strict_guarantees: Switch = False
    """BFQ gives the disk one request at a time, so that it cannot lose the weights. A disk that
    serves many requests at once slows down. It needs `control: bfq`."""
    weights: Optional[WeightsSection] = None
    limits: LimitsSection = LimitsSection()
    latency: Optional[LatencySection] = None
    model: Optional[ModelSection] = None
    vrate: Optional[Annotated[float, values.percentage(10, 1000)]] = None
    """Hold the disk to this share of its `model`. Weights then count whenever it is that busy, and
    not only while it misses its `latency`."""

    @model_validator(mode="after")
    def _consistent(self) -> "BlkioSection":
        self.require_one_of("path", "device", "volume_group")
        tuned = self.given("latency", "model")
        if tuned and self.control == BFQ:
            raise ValueError(f"`{tuned[0]}` is iocost's\nRemove it, or write `control: iocost`.")
        if self.vrate and not self.model:
            raise ValueError("`vrate` is a share of `model`\nAdd one, from `nodetune calibrate`.")
        if self.strict_guarantees and self.control != BFQ:
            raise ValueError("`strictGuarantees` is BFQ's\nRemove it, or write `control: bfq`.")
        if not (tuned or self.weights or self.control or "limits" in self.model_fields_set):
            raise ValueError("this entry asks for nothing\nAdd `weights` or `limits`.")
        return self

    def to_intent(self) -> BlockIo:
        limits = {
            pod_class: {to_camel(name): amount for name, amount in rates if amount}
            for pod_class, rates in self.limits
        }
        return BlockIo(
            selector=self.given("path", "device", "volume_group")[0],
            name=self.path or self.device or self.volume_group or "",
            weights={name: weight for name, weight in self.weights or () if weight},
            control=self.control,
            limits={pod_class: rates for pod_class, rates in limits.items() if rates},
            latency=self.latency.to_intent() if self.latency else None,
            model=dict(self.model or ()),
            strict_guarantees=self.strict_guarantees,
            vrate=self.vrate,
        )


class PodIoSection(Section):
    """What pods may ask for in their annotations. No pod can pass its class's weight or limits."""

    namespaces: NamespacesOrAll = Field(default_factory=lambda: ["*"])
    """Those whose pods may ask; by default `"*"`, which is all."""
    least_bps: Optional[Bps] = None
    """The lowest limit in bytes, since a very slow writer can stall a shared filesystem's journal.
    By default 64Ki."""
    least_iops: Optional[Iops] = None
    """The lowest limit in operations; by default 10."""

    def to_intent(self) -> PodIoRules:
        least_bps = PodIoRules.least_bps if self.least_bps is None else self.least_bps
        least_iops = PodIoRules.least_iops if self.least_iops is None else self.least_iops
        return PodIoRules(tuple(self.namespaces), least_bps, least_iops)
