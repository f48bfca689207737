"""OpenShift's `Tuned` resource: TuneD profiles as text, and which nodes get each."""

import re
from collections.abc import Sequence

from tuning.model.errors import InputError
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.tuned import carry_profile
from tuning.profile.importers.tuned.loader import Loader

KIND = "Tuned"


def offered(root: Field) -> list[str]:
    """The profiles that it gives to nodes. Any others are there to be included."""
    recommended = (each["profile"].text() for each in root["spec"]["recommend"].items())
    return list(filter(None, dict.fromkeys(recommended) or _profiles([root])))


def import_resource(draft: Draft, root: Field, name: str, resources: Sequence[Field]) -> None:
    """The operator puts the profiles of all `resources` in one folder."""
    profiles = _profiles([*resources, root])
    loader = Loader(draft, "", {key: each["data"].text() for key, each in profiles.items()})
    try:
        layers = loader.included(name, Field.lone("profile", name, root.source))
        _carry_recommendations(draft, root, name)
        if _gets_no_arguments(root, name):
            reason = "With no machineConfigLabels, only a hosted cluster gives it to the kernel."
            for sections in layers:
                for each in sections.pop("bootloader", {}).values():
                    draft.lose(each, reason)
        carry_profile(draft, loader, layers, root.source.rpartition(":")[0])
    except InputError as error:
        raise _located(error, profiles) from None
    for key, each in _profiles([root]).items():
        if key not in loader.inline_read:
            draft.lose(Field.lone(each.name, key, each.source), f"{name} does not include it.")
        each.skip()
    draft.notes.append("An option's line counts from the start of its profile's `data`.")
    draft.notes.append("Delete the Tuned before the first apply, or both will write the values.")


def _profiles(resources: Sequence[Field]) -> dict[str, Field]:
    listed = (each for root in resources for each in root["spec"]["profile"].items())
    return {each["name"].text(): each for each in listed}


def _carry_recommendations(draft: Draft, root: Field, name: str) -> None:
    for each in root["spec"]["recommend"].items():
        if each["profile"].text() != name:
            draft.lose(each, "These nodes get another profile. Import it with --name.")
            continue
        for key in ("match", "machineConfigLabels", "priority"):
            draft.lose(each[key], "The inventory says which nodes get a profile.")


def _gets_no_arguments(root: Field, name: str) -> bool:
    """Only a MachineConfig changes the command line, and only those labels ask for one."""
    own = [each for each in root["spec"]["recommend"].items() if each["profile"].text() == name]
    return bool(own) and not any(each["machineConfigLabels"].is_given for each in own)


def _located(error: InputError, profiles: dict[str, Field]) -> InputError:
    """A fault in a profile's text, at the file's line where that text starts."""
    fault = error.problems[0]
    match = re.fullmatch(r"(.*):([0-9]+)", fault.source)
    if not (match and match[1] in profiles):
        return error
    where = f"line {match[2]} of {match[1]}: {fault.field}".removesuffix(": ")
    return profiles[match[1]]["data"].error(f"{where}: {fault.cause}", fault.fix)
