"""The stored names of the engine's own classes and functions that are not public.

A public one is stored as "correlator:Name", and one of these as "correlator:" and its key here.
Keys are part of the stored format, and never change. A value follows the code wherever it goes.
"""

PLACES = {
    "event.expired": "contexts.hosting.isolation:Expired",
    "event.internal": "runtime.events:Internal",
    "event.notice": "runtime.events:Notice",
    "event.resubmitted": "contexts.hosting.redelivery:Resubmitted",
    "event.spawned": "contexts.hosting.services:Spawned",
    "pattern.combination": "runtime.patterns:Combination",
    "pattern.condition": "runtime.conditions:Condition",
    "pattern.qualified": "runtime.patterns:Qualified",
    "pattern.scheduled": "runtime.patterns:Scheduled",
    "pattern.template": "runtime.patterns:Template",
    "pattern.timed": "runtime.patterns:Timed",
    "step.aggregation": "runtime.streams.aggregate:Aggregation",
    "step.call": "runtime.streams.operands:Call",
    "step.name": "runtime.streams.operands:Name",
    "step.setting": "runtime.streams.operands:Setting",
    "step.step": "runtime.streams.builder:_Step",
    "summary.collect": "runtime.streams.picks:Collect",
    "summary.count": "runtime.streams.sums:Count",
    "summary.deviation": "runtime.streams.sums:Deviation",
    "summary.distinct": "runtime.streams.picks:Distinct",
    "summary.extreme": "runtime.streams.ranks:Extreme",
    "summary.mean": "runtime.streams.sums:Mean",
    "summary.nth": "runtime.streams.picks:Nth",
    "summary.percentile": "runtime.streams.ranks:Percentile",
    "summary.total": "runtime.streams.sums:Total",
    "summary.weighted_mean": "runtime.streams.sums:WeightedMean",
    "sla.verdict": "runtime.evaluators:_Verdict",
}
