//! Starts runs at the times of a cron line. A run's id comes from its time, so any number of workers start it once.

use std::{sync::Arc, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Year},
};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};

use super::{Action, Host, NewRun, StoreClient};
use crate::{
    engine::Plan,
    error::{Error, Result},
    journal::{Millis, Name, SCHEDULE},
};

/// The label that holds the time for which a run was started.
const TIME_LABEL: &str = "scheduled_for";
/// A worker that is late by no more than this leaves no time out.
const TOLERATED_DELAY: Millis = 60_000;
/// The clock can jump, so it is looked at this often.
const LONGEST_PAUSE: Millis = 500;

pub struct Times {
    cron: Cron,
    zone: TimeZone,
}

impl Times {
    pub fn new(line: &str, zone: &str, now: Millis) -> Result<Self> {
        // As in Vixie cron, a line without a wildcard in its time runs once on the days when the clocks change.
        let parser =
            CronParser::builder().year(Year::Disallowed).sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard);
        let wrong_line = |cause: &dyn std::fmt::Display| {
            Error::InvalidArgument(format!(
                "{line:?} is not a usable cron line ({cause}); write the minute, hour, day, month and weekday, as in \
                 \"30 2 * * MON-FRI\""
            ))
        };
        let cron = parser.build().parse(line).map_err(|cause| wrong_line(&cause))?;
        // A step counts from the start of its field's range, so a longer one would not give its interval.
        for (field, longest) in line.split_whitespace().rev().zip([7, 12, 31, 24, 60, 60]) {
            let mut steps = field.split(',').filter_map(|part| part.split_once('/')?.1.parse::<u32>().ok());
            if steps.any(|step| step > longest) {
                return Err(wrong_line(&format!("the step in {field:?} may be {longest} at most")));
            }
        }
        let zone = TimeZone::get(zone.trim()).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "{zone:?} is not a time zone; give tz= an IANA name, such as \"Europe/Berlin\""
            ))
        })?;
        let times = Self { cron, zone };
        times.after(now).ok_or_else(|| wrong_line(&"its day never comes")).map(|_| times)
    }

    /// Returns the whole second that `time` is in, in the zone.
    fn local(&self, time: Millis) -> Option<ZonedDateTime> {
        Some(ZonedDateTime::new(Timestamp::from_second(time.div_euclid(1000)).ok()?, self.zone.clone()))
    }

    pub fn after(&self, time: Millis) -> Option<Millis> {
        Some(self.cron.find_next_occurrence(&self.local(time)?, false).ok()?.timestamp().as_millisecond())
    }

    fn latest(&self, now: Millis) -> Option<Millis> {
        Some(self.cron.find_previous_occurrence(&self.local(now)?, true).ok()?.timestamp().as_millisecond())
    }

    /// Returns the line and the zone in a form that their spacing and case do not change.
    pub fn normal_form(&self) -> String {
        let fields: Vec<_> = self.cron.as_str().split_whitespace().collect();
        format!("{} {}", fields.join(" "), self.zone.iana_name().unwrap_or_default()).to_lowercase()
    }
}

pub struct Schedule {
    pub name: Name,
    pub times: Times,
    pub plan: Arc<Plan>,
    pub new_run: NewRun,
    pub catches_up: bool,
}

impl Schedule {
    /// Returns the id of the run for this time, and what it is started with.
    pub fn run_for(&self, time: Millis) -> (Name, NewRun) {
        let time = Timestamp::from_millisecond(time).unwrap_or_default().to_string();
        let mut new_run = self.new_run.clone();
        // Python 3.10's `fromisoformat` does not read a Z.
        new_run.labels.push((TIME_LABEL.into(), time.replace('Z', "+00:00")));
        (format!("{}@{time}", self.name).into(), new_run)
    }

    /// Starts the runs whose times have come since `done`, which it moves up. Returns the next time.
    async fn start_due(&self, client: &StoreClient, done: &mut Millis) -> Result<Option<Millis>> {
        let journal: Name = format!("{SCHEDULE}/{}", self.name).into();
        loop {
            let now = client.world.now();
            if self.catches_up {
                *done = match client.refresh(&journal, None).await? {
                    Some(found) => found.state.wake_at.unwrap_or(*done),
                    None => client.act(&journal, &Action::MarkStarted(*done)).await.map(|_| *done)?,
                };
            } else if *done < now - TOLERATED_DELAY {
                *done = (*done).max((now - TOLERATED_DELAY).min(self.times.latest(now).unwrap_or(now) - 1));
            }
            let next = self.times.after(*done);
            let Some(time) = next.filter(|time| *time <= now) else { return Ok(next) };
            let (run_id, new_run) = self.run_for(time);
            match client.act(&run_id, &Action::Start(self.plan.clone(), new_run)).await {
                // A worker with other inputs under the same name has been first.
                Ok(_) | Err(Error::RunConflict(_)) => *done = time,
                Err(error) => return Err(error),
            }
            if self.catches_up {
                client.act(&journal, &Action::MarkStarted(time)).await?;
            }
        }
    }
}

/// One worker's schedules, each with the time up to which it has started their runs, and its next time.
pub struct Timetable(Vec<(Arc<Schedule>, Millis, Option<Millis>)>);

impl Timetable {
    /// The schedules' times count from `since`.
    pub fn new(schedules: Vec<Arc<Schedule>>, since: Millis) -> Self {
        Self(schedules.into_iter().map(|schedule| (schedule, since, Some(Millis::MIN))).collect())
    }

    /// Starts the runs that are due. Returns the first error, after it has tried every schedule.
    pub(super) async fn start_due(&mut self, client: &StoreClient) -> Result<()> {
        let mut outcome = Ok(());
        for (schedule, done, next) in &mut self.0 {
            if next.is_some_and(|time| time <= client.world.now()) {
                outcome = outcome.and(schedule.start_due(client, done).await.map(|time| *next = time));
            }
        }
        outcome
    }

    /// Starts each run when its time comes, and never ends.
    pub(super) async fn keep(&mut self, client: &StoreClient, host: &dyn Host) {
        let mut last_error = None;
        while !self.0.is_empty() {
            let error = self.start_due(client).await.err();
            if let Some(error) = error.clone().filter(|_| last_error.is_none()) {
                host.report(None, Err(error));
            }
            let next = self.0.iter().filter_map(|(.., next)| *next).min().filter(|_| error.is_none());
            let pause =
                next.map_or(LONGEST_PAUSE, |time| time.saturating_sub(client.world.now()).clamp(0, LONGEST_PAUSE));
            tokio::time::sleep(Duration::from_millis(pause as u64)).await;
            last_error = error;
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(time: &str) -> Millis {
        time.parse::<Timestamp>().unwrap().as_millisecond()
    }

    /// Workers start at any moment, and must all arrive at the same times.
    #[test]
    fn the_times_do_not_depend_on_when_one_asks() {
        let changes = [
            ("Europe/Berlin", "2027-03-28T01:00:00Z"),
            ("Europe/Berlin", "2027-10-31T01:00:00Z"),
            ("Australia/Lord_Howe", "2027-04-03T15:00:00Z"),
            ("America/Santiago", "2027-09-05T04:00:00Z"),
        ];
        for (zone, change) in changes {
            for line in ["30 2 * * *", "0 0 * * *", "45 1,2 * * *", "*/20 * * * *", "0 2,3 * * *"] {
                let (times, from) = (Times::new(line, zone, 0).unwrap(), millis(change) - 30 * 3_600_000);
                let all: Vec<_> =
                    std::iter::successors(times.after(from), |time| times.after(*time)).take(200).collect();
                for now in (0..400).map(|step| all[0] + step * 7 * 60_000 + 1) {
                    let next = all.partition_point(|time| *time <= now);
                    assert_eq!(times.after(now), Some(all[next]), "{line} in {zone} at {now}");
                    assert_eq!(times.latest(now), Some(all[next - 1]), "{line} in {zone} at {now}");
                }
            }
        }
    }
}
