"""Koordinator's blkioQOS blocks, as one `blkio` entry for each disk or volume group."""

from tuning.model.quantity import exact_bytes
from tuning.profile.importers.draft import Draft, Place
from tuning.profile.importers.fields import Field

NOT_ENABLED = "`enable` is not true, so Koordinator does not use it either."
_SELECTORS = {"device": "device", "volumegroup": "volumeGroup"}
_LIMITS = {
    "readBPS": "readBps",
    "writeBPS": "writeBps",
    "readIOPS": "readIops",
    "writeIOPS": "writeIops",
}
_MODEL = {
    "modelReadBPS": "readBps",
    "modelReadSeqIOPS": "readSeqIops",
    "modelReadRandIOPS": "readRandIops",
    "modelWriteBPS": "writeBps",
    "modelWriteSeqIOPS": "writeSeqIops",
    "modelWriteRandIOPS": "writeRandIops",
}
_ROOT_ONLY = (
    *("readLatency", "writeLatency", "readLatencyPercent", "writeLatencyPercent"),
    *("enableUserModel", *_MODEL),
)

_Storage = tuple[str, str]  # the profile's selector, and the name


def carry_blkio(draft: Draft, root: Field, batch: Field) -> None:
    controls, shares = _blocks(draft, root), _blocks(draft, batch)
    for storage in dict.fromkeys([*controls, *shares]):
        item, (selector, name) = draft.next_item("blkio"), storage
        draft.put((*item, selector), name)
        if storage in controls:
            _iocost(draft, item, controls[storage])
        if storage in shares:
            _share(draft, item, shares[storage], has_control=storage in controls)


def _blocks(draft: Draft, section: Field) -> dict[_Storage, Field]:
    if not section["enable"].switch():
        draft.lose(section["blocks"], NOT_ENABLED)
        return {}
    blocks: dict[_Storage, Field] = {}
    for block in section["blocks"].items():
        kind, name = block["type"].text().lower(), block["name"].text()
        if kind == "podvolume":
            draft.lose(block, "A pod's volume is named in that pod's own annotation.")
            continue
        if kind not in _SELECTORS or not name:
            fix = "Give it a `name`, and `type: device` or `type: volumegroup`."
            raise block.error("this block names no disk", fix)
        storage = _SELECTORS[kind], name
        if storage in blocks:
            draft.lose(blocks[storage], "A later block names the same storage, and overwrites it.")
        blocks[storage] = block
    return {storage: block["ioCfg"] for storage, block in blocks.items()}


def _amount(draft: Draft, place: Place, given: Field) -> None:
    amount = given.number()
    is_bytes = str(place[-1]).endswith("Bps") and amount % 1024 == 0
    draft.put(place, exact_bytes(amount) if is_bytes else amount, given, _last_name(given))


def _last_name(given: Field) -> str:
    return given.name.rpartition(".")[2] if given.is_given else "Koordinator's default"


def _iocost(draft: Draft, item: Place, config: Field) -> None:
    draft.put((*item, "control"), "iocost", why="cgroupRoot turns it on")
    for way in ("read", "write"):
        target, share = config[f"{way}Latency"], config[f"{way}LatencyPercent"]
        draft.put((*item, "latency", way), f"{target.number(3000)}us", target, _last_name(target))
        if share.is_given:
            place = (*item, "latency", f"{way}Percentile")
            draft.put(place, f"{share.number()}%", share, _last_name(share))
    has_model = config["enableUserModel"].switch()
    for name, key in _MODEL.items():
        if has_model:
            _amount(draft, (*item, "model", key), config[name])
        else:
            draft.lose(config[name], "`enableUserModel` is not true.")
    for name in (*_LIMITS, "ioWeightPercent"):
        draft.lose(config[name], "Koordinator does not use it under cgroupRoot.")


def _share(draft: Draft, item: Place, config: Field, has_control: bool) -> None:
    weight = config["ioWeightPercent"]
    if weight.is_given:
        if not has_control:
            draft.put((*item, "control"), "auto", why="a weight needs iocost or BFQ")
        why = "ioWeightPercent; other classes have 100"
        draft.put((*item, "weights", "reclaimed"), weight.number(), weight, why)
    for name, key in _LIMITS.items():
        if config[name].number(0):
            _amount(draft, (*item, "limits", "reclaimed", key), config[name])
    for name in _ROOT_ONLY:
        draft.lose(config[name], "Koordinator uses it only under cgroupRoot.")
