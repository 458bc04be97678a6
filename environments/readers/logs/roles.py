"""Which column of a log plays which role."""

import re
from collections.abc import Iterable, Mapping, Sequence

from vemodels.errors import InputError, check_choice, warn

Named = Mapping[str, str | Sequence[str]]  # The user's own columns for some roles.
Roles = dict[str, tuple[str, ...]]

_STATES = "state states s obs observation observations"
_USUAL = {
    "state": _STATES,
    "action": "action actions a act acts",
    "reward": "reward rewards r rew rews",
    "next_state": "sp s' s2 newstate " + " ".join(f"next{name}" for name in _STATES.split()),
    "terminated": "terminated terminal terminals terminations isterminal isterminated terminateds",
    "truncated": "truncated truncations timeout timeouts truncateds",
    "done": "done dones isdone",
    "continues": "continues notdone notdones",
    "propensity": "propensity propensities pscore actionprob",
    "action_mask": "actionmask actionmasks",
    "next_action_mask": "nextactionmask nextactionmasks",
    "episode": "episode episodeid trajectory",
    "step": "step t timestep",
}
ROLES = tuple(_USUAL)
REQUIRED = ROLES[:3]
MASK_ROLES = "action_mask", "next_action_mask"
MASK_COLUMN = re.compile(r"(.*?masks?|[^.]*(?=\.))[\s_.-](.+)", re.I)
_MANY_COLUMNS = "state", "action", "next_state", *MASK_ROLES
_NUMBERED = re.compile(r"(.*?)[.\[]?(\d{1,9})\]?")

# The names that a table and an archive are documented to have. They win over any others.
TABLE_NAMES = "state", "action", "reward", "next_state", "terminated", "truncated"
ARRAY_NAMES = "observations", "actions", "rewards", "next_observations", "terminals"


def plain(name: str) -> str:
    """A name without its letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", name).lower()


def has_standard_names(names: Iterable[str], standard: Sequence[str]) -> bool:
    """A log with these names needs no other column, so an error in another never stops it."""
    return set(map(plain, standard[:4])) <= set(map(plain, names))


def is_usual(role: str, name: str) -> bool:
    return plain(name) in _USUAL[role].split()


def count_roles(names: Sequence[str], named: Named) -> int:
    """How many roles these names could fill: how much they look like a header."""
    given = ([each, *each.split(",")] if isinstance(each, str) else each for each in named.values())
    own = {plain(name) for each in given for name in each}
    stems = {_stem(name) for name in names} | set(map(plain, names))
    return len(stems & own - {""}) + sum(bool(stems & set(u.split())) for u in _USUAL.values())


def is_family(names: Sequence[str]) -> bool:
    """Whether these are numbered coordinates, such as obs_0 and obs_1."""
    stem = _stem(names[0])
    return stem in _STATES.split() and all(_stem(name) == stem != plain(name) for name in names)


def assign(names: Sequence[str], named: Named, standard: Sequence[str]) -> Roles:
    """The columns of each role that the log fills."""
    for role in named:
        check_choice("role", role, ROLES)
    roles = {role: find_named(role, given, names) for role, given in named.items()}
    is_standard = has_standard_names(names, standard)
    for role in ROLES:
        if role not in roles:
            taken = {name for columns in roles.values() for name in columns}
            free = [name for name in names if name not in taken]
            roles[role] = _find_usual(role, free, roles, standard, is_standard)
    if missing := [role for role in REQUIRED if not roles[role]]:
        raise InputError(
            f"it has no column {', '.join(missing)}. It has {listed(names) or 'none'}. Name your "
            f"own with --columns, as in --columns {missing[0]}=NAME."
        )
    is_unnamed = not (roles["next_state"] or {"state", "next_state"} & set(named))
    if is_unnamed and list(map(plain, roles["state"])) == ["s1", "s2"]:
        raise InputError(
            "s2 could be the next state, or a second coordinate of the state. Give --columns "
            "state=s1 next_state=s2, or --columns state=s1,s2."
        )
    if roles["next_state"] and len(roles["next_state"]) != len(roles["state"]):
        raise InputError(
            f"the state is {listed(roles['state'])}, but the next state is "
            f"{listed(roles['next_state'])}. Name as many of each with --columns."
        )
    if twice := [name for columns in roles.values() for name in columns if names.count(name) > 1]:
        raise InputError(f"two columns are called {twice[0]}. Keep one.")
    return {role: roles[role] for role in ROLES if roles[role]}


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = [name if name.isprintable() else repr(name) for name in names if name]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(name[:40] for name in shown[:most]) + rest


def find_named(role: str, given: str | Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(given, str):
        given = [given] if given in names else given.split(",")
    found: list[str] = []
    for wanted in filter(None, given):
        alike = [name for name in names if plain(name) == plain(wanted)]
        columns = [wanted] if wanted in names else alike or _family(plain(wanted), names)
        if not (columns := columns or _fields(plain(wanted), names)):
            raise InputError(f"it has no column {wanted!r} for the {role}. It has {listed(names)}.")
        found += columns
    if len(found) > 1 and role in set(ROLES) - {*_MANY_COLUMNS, "episode"}:
        raise InputError(f"the {role} takes one column, not {listed(found)}.")
    return tuple(found)


def _find_usual(
    role: str, free: Sequence[str], roles: Roles, standard: Sequence[str], is_standard: bool
) -> tuple[str, ...]:
    usual = _USUAL[role].split()
    found: list[tuple[str, ...]] = [(name,) for name in free if plain(name) in usual]
    if role in _MANY_COLUMNS:
        families = [_family(stem, free) for stem in usual]
        if role in MASK_ROLES and not found:  # They may be named as in action_mask_up.
            named = (x for x in free if (m := MASK_COLUMN.fullmatch(x)) and plain(m[1]) in usual)
            families = [max(*families, tuple(named), key=len)]
        found += [family for family in families if family and list(map(plain, family)) != ["s2"]]
    if role in ("state", "action") and not found:
        found = list(filter(None, (_fields(stem, free) for stem in usual)))
    if role == "continues" and (roles["terminated"] or roles["done"]):
        return ()
    if role == "next_state":
        # Beside `state`, `next_obs` is the successor of a column `obs` that was left out.
        others = {f"next{plain(name)}" for name in free}
        found = successors(roles["state"], free) or [c for c in found if plain(c[0]) not in others]
    found = [each for each in found if plain(each[0]) in map(plain, standard)] or found
    if len(found) < 2:
        return found[0] if found else ()
    first, second = (listed(each, 2) for each in found[:2])
    if plain(first) == plain(second):
        raise InputError(f"two columns are called {first}. Keep one.")
    doubt = f"both {first} and {second} could be the {role}. Choose with --columns {role}=NAME."
    is_optional = role in ("propensity", *MASK_ROLES)
    if not is_optional and (not is_standard or role in ("terminated", "done")):
        raise InputError(doubt)
    warn(f"Neither is used, since {doubt}")
    return ()


def successors(state: Sequence[str], free: Sequence[str]) -> list[tuple[str, ...]]:
    """The columns that put `next` before or after each name of the state."""
    plain_names = {name: plain(name) for name in free}
    for pattern in "next{}", "{}next":
        wanted = [pattern.format(plain(name)) for name in state]
        found = [[name for name in free if plain_names[name] == each] for each in wanted]
        if found and all(found):
            return list(zip(*found, strict=False))
    return []


def _stem(name: str) -> str:
    numbered = _NUMBERED.fullmatch(plain(name))
    return numbered[1] if numbered else plain(name)


def _family(stem: str, names: Sequence[str]) -> tuple[str, ...]:
    matches = ((_NUMBERED.fullmatch(plain(name)), name) for name in names)
    members = [(int(match[2]), name) for match, name in matches if match and match[1] == stem]
    return tuple(name for _, name in sorted(members))


def _fields(stem: str, names: Sequence[str]) -> tuple[str, ...]:
    """The fields of a struct, such as obs.speed and obs.angle."""
    return tuple(name for name in names if "." in name and plain(name.split(".")[0]) == stem)
