"""The header of a syslog line, in RFC 5424 and in the many dialects of RFC 3164."""

import re
from functools import lru_cache

from .format import Row

MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]

_FACILITIES = (
    "kern user mail daemon auth syslog lpr news uucp cron authpriv ftp ntp security console"
)
_FACILITY = {name: n for n, name in enumerate(_FACILITIES.split())}
_FACILITY |= {f"local{n}": 16 + n for n in range(8)}
_SEVERITIES = ["emerg", "alert", "crit", "err", "warn", "notice", "info", "debug"]
_SEVERITY = {name: n for n, name in enumerate(_SEVERITIES)}
_SEVERITY |= {"panic": 0, "emergency": 0, "critical": 2, "error": 3, "warning": 4}

_PRIORITY = r"(?:<(?P<priority>\d{1,3})>)?+"
_MONTH, _YEAR, _LEVEL = "|".join(MONTHS), r"(?:19|20)\d\d", "|".join(_SEVERITY)
_ZONES = "UTC|GMT|(?:[ECMP]|A[KECW]|NZ)[SD]T|[WCEM]ES?T|(?:[BHIJK]|SA)ST|MSK|HKT|SGT"
_FLAGS = re.ASCII | re.DOTALL | re.VERBOSE

# What most lines are, which this reads sooner.
_USUAL = re.compile(
    rf"""{_PRIORITY}
    (?P<time> \d{{4}}-\d\d-\d\dT[\d:.+Z-]{{8,}}+ | (?:{_MONTH})\ [\ \d]\d\ \d\d:\d\d:\d\d )
    \ (?P<host> (?:[a-z]|(?!\d{{4}}\ |[A-Z]{{1,4}}\ )\w) [\w-]*+
               (?:\.(?!(?:{_LEVEL})\ )[\w.-]++)?+ )
    \ (?P<program> [\w./-]++ ) (?:\[ (?P<pid>\d++) \])?+ :\ (?P<message>.*)""",
    _FLAGS,
)
_RFC_5424 = re.compile(
    rf"""{_PRIORITY} 1\ (?:-|(\d{{4}}-\d\d-\d\d[Tt\ ]\d\d:\S++))
    \ (?:-|(\S++)) \ (?:-|(\S++)) \ (?:-|(\S++)) \ (?:-|(\S++))
    (?:\ - | \ ( (?:\[ (?: "(?:[^"\\]|\\.)*+" | \\. | [^\]"] )*+ \])++ ) | (?!\ \[) )
    (?:\ \ufeff?(?:-|(.*)))?""",
    _FLAGS,
)
_STAMP = re.compile(
    rf"""{_PRIORITY} \ ?
    # Cisco's counters, host and card, and its marks for a clock that is not set.
    (?:\d++:\ ++|:\ *+)? (?: (?P<host>[A-Za-z\d][\w.-]*+) (?::\ |\ (?=\w+/)) )?? (?:\d++:\ )?
    (?:\w++/[\w/]++:)? [*.]?
    (?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\ )?
    (?: (?P<unix> \d{{10}}\.\d++ )
      | (?: (?P<date> \d{{4}}[-/:]\d\d[-/:]\d\d ) [T\ -]
          | (?:(?P<year>{_YEAR})\ )? (?P<month>(?i:{_MONTH})) \ ++ (?P<day>\d\d?) \ ++
            (?:(?P<middle_year>{_YEAR})\ )? )
        (?P<clock> \d\d?:\d\d (?::\d\d (?:[.,]\d++)?)?+ )
        (?: \ ?(?P<offset> Z | [+-]\d\d(?::?\d\d)? )(?=[:\s]|$) )?+
        (?: \ (?P<zone> (?:{_ZONES})(?=[:\s]) | [A-Z]{{2,5}}(?=:\ %) ) )?+
        (?(month) (?:\ (?P<last_year>{_YEAR})(?=:?\s))?+ ) )
    (?: \ ?:(?!\S) | (?=\s|$) ) (?!\ [AP]M\ ) \s*+""",
    _FLAGS,
)
_NAMED_PRIORITY = rf"<?(?i:(?:{'|'.join(_FACILITY)})(?:\|security)?[.:](?:{_LEVEL}))>?\s++"
_REST = re.compile(
    rf"""(?P<before>{_NAMED_PRIORITY})?+
    (?: (?!---?\ |last\ message\ repeated\ )
        (?P<host> [^\s\[:%]++ | [\da-fA-F]*+:[\da-fA-F]*+:[\w:.%]*+ )
        (?: \ :\ | :\ (?=%) | \s++ | $ ) )?
    (?P<after>{_NAMED_PRIORITY})?+
    (?: (?P<program> [^\s\[]*+(?=\[\d++\][:\s])
                   | [^\s\[:][^\[:]{{0,64}}+(?<!\ )(?=\[\d++\](?::|\ [(<]))
                   | [^\s\[:]++(?=(?:\[[^\]\s]*+\])?:(?!//)) )
        (?:\[ (?P<pid>[^\]\s]*+) \])?
        (?: \ <(?P<level>(?i:{_LEVEL}))>: | : )? \ ? )?
    (?P<message>.*)""",
    _FLAGS,
)
_BARE = re.compile(
    r"""<(?P<priority>\d{1,3})> (?:\d++:\ )?+
    (?: (?P<program>[\w%./-]++) (?:\[(?P<pid>\d++)\])? :\ )? (?P<message>.*)""",
    _FLAGS,
)


def parse(line: str, needs_stamp: bool = True) -> Row | None:
    """None if it is not syslog. A time with no year starts with the name of its month."""
    row: Row
    if found := _USUAL.match(line):
        priority, time, host, program, pid, message = found.groups()
        row = {"time": time, "host": host, "program": program, "pid": pid, "message": message}
    elif found := _RFC_5424.fullmatch(line):
        priority, time, host, program, pid, kind, data, message = found.groups()
        row = {"time": time, "host": host, "program": program, "pid": pid, "id": kind}
        row["data"], row["message"] = data, message
    elif found := _STAMP.match(line):
        priority, row = found["priority"], _dialect(found, line)
    elif not needs_stamp and (found := _BARE.match(line)):
        row = {"time": None, "host": None} | found.groupdict()
        priority = row.pop("priority")
    else:
        return None
    if priority:
        row["facility"], row["severity"] = _facility_and_severity(priority)
    return row


def _dialect(stamp: re.Match[str], line: str) -> Row:
    rest = _REST.match(line, stamp.end())
    assert rest is not None
    row = {"time": _time(stamp), "host": rest["host"]}
    row |= {"program": rest["program"] or None, "pid": rest["pid"], "message": rest["message"]}
    if stamp["host"]:
        row["host"] = stamp["host"]
        if rest["host"]:  # which is then the first word of the message
            row |= {"program": None, "pid": None, "message": line[stamp.end() :]}
    if names := re.findall(
        r"\w+", (rest["before"] or rest["after"] or rest["level"] or "").lower()
    ):
        row["severity"] = str(_SEVERITY[names[-1]])
        row |= {"facility": str(_FACILITY[names[0]])} if names[0] in _FACILITY else {}
    return row


def _time(stamp: re.Match[str]) -> str:
    if stamp["unix"]:
        return stamp["unix"]
    clock = stamp["clock"].replace(",", ".")
    clock = clock if clock[2] == ":" else f"0{clock}"
    clock += stamp["offset"] or {None: "", "UTC": "Z", "GMT": "Z"}.get(
        stamp["zone"], f" {stamp['zone']}"
    )
    if stamp["date"]:
        return f"{re.sub('[/:]', '-', stamp['date'])}T{clock}"
    month, day = stamp["month"].title(), int(stamp["day"])
    if year := stamp["year"] or stamp["middle_year"] or stamp["last_year"]:
        return f"{year}-{MONTHS.index(month) + 1:02}-{day:02}T{clock}"
    return f"{month} {day:2} {clock}"


@lru_cache(maxsize=256)
def _facility_and_severity(priority: str) -> tuple[str, ...]:
    return tuple(map(str, divmod(int(priority), 8)))
