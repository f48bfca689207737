"""--limit: names of hosts and groups, with wildcards, ranges, and Ansible's `!` and `&`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tuning.fleet.inventory.ranges import matching_names
from tuning.model.errors import refusal

_COLON = re.compile(r":(?![^\[]*\])")  # outside a range


def limited(groups: Mapping[str, Sequence[str]], limits: Sequence[str]) -> set[str]:
    """`groups` are by host. As in Ansible: plain patterns add up, `&` narrows, `!` leaves out."""
    named: dict[str, set[str]] = defaultdict(set)
    for host, own in groups.items():
        for name in (host, *own):
            named[name].add(host)
    named = {"all": set(groups), **named}
    found: dict[str, list[set[str]]] = {"": [], "&": [], "!": []}
    for text in dict.fromkeys(each for limit in limits for each in limit.split(",")):
        for sign, pattern, hosts in _terms(text, named):
            # Ansible only warns, and so `!typo` would change the host that it was to spare.
            if not hosts:
                known = ", ".join(dict.fromkeys(each for own in groups.values() for each in own))
                cause = f"no host or group matches {pattern!r}"
                raise refusal("--limit", cause, f"The groups that have hosts are: {known}.")
            found[sign].append(hosts)
    chosen = set[str]().union(*found[""] or [set(groups)])
    chosen = chosen.intersection(*found["&"]).difference(*found["!"])
    if not chosen:
        fix = "`&` keeps only the hosts that it matches, and `!` leaves its hosts out."
        raise refusal("--limit", f"no host is left by {','.join(limits)!r}", fix)
    return chosen


def _terms(text: str, named: Mapping[str, set[str]]) -> Iterator[tuple[str, str, set[str]]]:
    """Colons separate patterns too, unless the whole matches, as an IPv6 address does."""
    text = text.strip()
    sign = text[0] if text.startswith(("!", "&")) else ""
    pattern = text.removeprefix(sign).strip()
    try:
        names = [pattern] if pattern in named else matching_names(pattern, named.keys() - {"all"})
    except ValueError as error:
        raise refusal("--limit", str(error), "Write a pattern such as worker-[01:40]*.") from None
    parts = _COLON.split(text)
    if names or len(parts) == 1 or not all(parts):
        yield sign, pattern, set[str]().union(*(named[name] for name in names))
    else:
        yield from (term for part in parts for term in _terms(part, named))
