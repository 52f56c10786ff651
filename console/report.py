"""`correlator report`."""

import argparse
import sys
from pathlib import Path

from ..adapters.settings import STANDARD_STREAM, SourceSettings
from ..contexts import logs
from ..runtime.errors import ConfigError, CorrelatorError
from .report_figures import Process
from .report_log import Columns, ProcessLog
from .report_page import page

_SUFFIX = ".report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", metavar="LOG", help="XES or CSV, plain or gzip")
    add("--output", metavar="FILE", help=f"- is standard output (default: the log's name{_SUFFIX})")
    add(
        "--end",
        action="append",
        default=[],
        metavar="ACTIVITY",
        help="an activity that finishes a case; repeat it for several (default: inferred)",
    )
    add = parser.add_argument_group("columns, if they do not have their usual names").add_argument
    add("--case", metavar="NAME", help="the id of the case")
    add("--activity", metavar="NAME")
    add(
        "--time",
        action="append",
        metavar="NAME",
        help="when the activity was completed; repeat it to join a date and a time",
    )
    add("--start", metavar="NAME", help="when the activity was started")
    add("--lifecycle", metavar="NAME", help="whether a row is a start or a completion")
    add = parser.add_argument_group("reading, as in a source's settings").add_argument
    add("--format", help="xes, csv or tsv, with .gz added for gzip (default: from the suffix)")
    add("--time-format", metavar="PATTERN", help='such as "%%d/%%m/%%Y %%H:%%M", or milliseconds')
    add("--zone", help="of times with no offset (default: UTC)")
    choices = ("in order", "earlier", "later")
    add("--ambiguous", choices=choices, help="for local times that happen twice")
    add("--encoding", help="(default: UTF-8)")
    add("--delimiter", metavar="CHARACTER", help="(default: from the header)")


def main(arguments: argparse.Namespace) -> int:
    reading = ("format", "time", "time_format", "zone", "ambiguous", "encoding", "delimiter")
    source = SourceSettings(path=arguments.log, **{key: vars(arguments)[key] for key in reading})
    name = Path(source.path).name
    output = arguments.output or Path(name.removesuffix(".gz")).stem + _SUFFIX
    if not Path(source.path).is_file():  # a pipe could not be read again after its header
        raise ConfigError(f"there is no file {source.path}")
    if Path(output).exists() and Path(output).samefile(source.path):
        raise ConfigError(f"{output} is the log, and would be overwritten")
    log = ProcessLog(source, Columns(*[vars(arguments)[key] for key in Columns._fields]))
    process = Process()
    for steps in log.steps():
        process.take(steps)
    logger = logs.logger()
    for failure in log.first_failures:
        logger.error(f"{failure.file}:{failure.line}: {failure.cause}")
    if not process.cases:
        raise ConfigError(f"{source.path} has no events that can be read")
    findings = process.findings(arguments.end)
    _write(output, page(name, process, findings, log).encode(errors="replace"))
    counts = {"cases": len(process.cases), "open": len(findings.open), "events": process.events}
    logger.info("finished", report=output, **counts, errors=log.failed)
    return 3 if log.failed else 0


def _write(output: str, data: bytes) -> None:
    if output == STANDARD_STREAM:
        sys.stdout.buffer.write(data)
        return
    try:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        Path(output).write_bytes(data)
    except OSError as error:
        raise CorrelatorError(f"cannot write {output}: {error.strerror}") from None
