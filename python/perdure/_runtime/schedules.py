"""Runs that workers start at set times."""

from datetime import datetime, tzinfo

from .. import _core
from .._base import checks
from .._base.errors import InvalidArgument
from .._base.public import public
from .._stores.selection import Labels
from .._stores.store import encoded
from .workflow import Inputs, Workflow

_TIME_LABEL = "scheduled_for"


@public
class Schedule:
    """Starts a run of a workflow at each time of a cron line. Give it to one or more workers in `schedules=`.

    A run's id comes from its time, so any number of workers start it once. Its label "scheduled_for" holds that time.

    Args:
        workflow: The workflow to run. A worker that has the schedule also executes its runs.
        cron: The minute, hour, day, month and weekday, as in `30 2 * * MON-FRI`, or a name such as `@daily`. With six
            fields, the first gives the seconds.
        tz: The time zone of the line, as an IANA name or a `ZoneInfo`.
        inputs: The inputs of each run.
        catch_up: Whether the times that passed while no worker was running are started late, instead of left out.
        labels: Further labels of each run.
        name: The start of each run's id. The default is the workflow's name with a digest of the line, the zone, the
            inputs and the labels, so that changing one of those makes a new schedule.

    Attributes:
        name: The name that was given, or else the default.

    Raises:
        InvalidArgument: The line, the zone or another argument cannot be used.
        UnstorableValue: An input cannot be stored.
    """

    def __init__(
        self,
        workflow: Workflow,
        cron: str,
        *,
        tz: str | tzinfo = "UTC",
        inputs: Inputs = None,
        catch_up: bool = False,
        labels: Labels = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(workflow, Workflow):
            raise InvalidArgument(f"a Schedule's first argument must be a Workflow, not {workflow!r:.100}")
        if callable(inputs):
            raise InvalidArgument(
                f"a Schedule's inputs must be a dict; an agent finds its time in ctx.labels[{_TIME_LABEL!r}]"
            )
        if _TIME_LABEL in dict(own_labels := checks.labels(labels)):
            raise InvalidArgument(f"a Schedule sets the label {_TIME_LABEL!r} itself; leave it out")
        self.workflow, self.cron = workflow, checks.text("cron", cron)
        self.tz = checks.text("tz", str(tz) if isinstance(tz, tzinfo) else tz)
        self.catch_up, name = checks.flag("catch_up", catch_up), checks.optional_text("name", name)
        plan, values = workflow._program.plan, encoded("inputs", inputs)
        self._core = _core.Schedule(plan, (self.cron, self.tz), values, own_labels, self.catch_up, name)
        self.name = self._core.name

    def __repr__(self) -> str:
        return f"Schedule({self.workflow.name!r}, {self.cron!r}, tz={self.tz!r})"

    def next_time(self, after: datetime | None = None) -> datetime | None:
        """Finds the schedule's next time.

        Args:
            after: An aware `datetime`. The default is the present.

        Returns:
            The first time after it, in UTC, or None if there is none.
        """
        time = self._core.next_time(_core.now() if after is None else checks.epoch_millis("after", after))
        return None if time is None else checks.moment(time)
