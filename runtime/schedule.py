"""Cron times."""

from datetime import datetime


def next_time(cron: str, zone: str, after: float) -> float:
    """The first time later than `after` that fits. Raises ValueError if there is none."""
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    from cronsim import CronSim, CronSimError

    try:
        times = CronSim(cron, datetime.fromtimestamp(after // 1, ZoneInfo(zone)))
        # In the hour that a zone repeats, the next local time can lie in the past.
        return next(due for time in times if (due := time.timestamp()) > after)
    except ZoneInfoNotFoundError:
        raise ValueError(f"there is no time zone {zone!r}") from None
    except CronSimError as error:
        raise ValueError(f"not a cron expression: {error}") from None
    except StopIteration:
        raise ValueError("no time fits the cron expression") from None
