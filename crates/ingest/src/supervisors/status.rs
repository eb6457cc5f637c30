//! What a supervisor is doing, in Druid's shapes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ogham_streams::{Cursors, Latest};
use ogham_types::Error;
use ogham_types::time::{iso_text, now_ms};
use serde_json::{Map, Value as Json, json};

use super::Supervisor;
use crate::ledger::Ledger;

const RECENT_ERRORS: usize = 10;
const SAMPLE_PERIOD: Duration = Duration::from_secs(5);
const WINDOWS_MINUTES: [u64; 3] = [1, 5, 15];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Connecting,
    Running,
    Suspended,
    UnableToConnect,
    LostContact,
    /// Until the operator acts.
    Stopped,
}

pub(super) struct Status {
    pub state: State,
    /// Those that are committed.
    pub cursors: Cursors,
    pub latest: Latest,
    pub ledger: Ledger,
    starting_cursors: Cursors,
    started_ms: i64,
    errors: VecDeque<(i64, String)>,
    samples: VecDeque<(Instant, Ledger)>,
}

impl Status {
    pub fn new(state: State, cursors: Cursors, ledger: Ledger) -> Self {
        let (latest, errors, samples) = (Latest::default(), VecDeque::new(), [(Instant::now(), ledger)].into());
        Self {
            state,
            starting_cursors: cursors.clone(),
            cursors,
            latest,
            ledger,
            started_ms: now_ms(),
            errors,
            samples,
        }
    }

    pub fn note(&mut self, message: String) {
        self.errors.retain(|(_, known)| *known != message);
        self.errors.push_back((now_ms(), message));
        self.errors.drain(..self.errors.len().saturating_sub(RECENT_ERRORS));
    }

    pub fn fail(&mut self, state: State, error: Error) {
        self.state = state;
        self.note(error.message);
    }

    pub fn set_ledger(&mut self, ledger: Ledger) {
        if self.samples.back().is_none_or(|(taken, _)| taken.elapsed() >= SAMPLE_PERIOD) {
            self.samples.push_back((Instant::now(), self.ledger));
            self.samples.retain(|(taken, _)| taken.elapsed().as_secs() <= 60 * WINDOWS_MINUTES[2]);
        }
        self.ledger = ledger;
    }

    /// Rows a second over the last minutes.
    fn rates(&self, minutes: u64) -> Json {
        let earliest = self.samples.iter().find(|(taken, _)| taken.elapsed().as_secs() < 60 * minutes);
        let (before, now) = (earliest.map_or(self.ledger, |(_, ledger)| *ledger).row_stats(), self.ledger.row_stats());
        let seconds = ((now_ms() - self.started_ms) as f64 / 1000.0).clamp(1.0, 60.0 * minutes as f64);
        let count = |value: &Json| value.as_f64().unwrap_or(0.0);
        now.as_object()
            .into_iter()
            .flatten()
            .map(|(key, total)| (key.clone(), (count(total) - count(&before[key])) / seconds))
            .collect()
    }
}

impl Supervisor {
    /// Druid's `state` and `detailedState`, and whether it is healthy.
    pub fn state(&self) -> (&'static str, &'static str, bool) {
        const UNHEALTHY: &str = "UNHEALTHY_SUPERVISOR";
        match self.status.lock().state {
            State::Connecting => ("PENDING", "CONNECTING_TO_STREAM", true),
            State::Running => ("RUNNING", "RUNNING", true),
            State::Suspended => ("SUSPENDED", "SUSPENDED", true),
            State::UnableToConnect => (UNHEALTHY, "UNABLE_TO_CONNECT_TO_STREAM", false),
            State::LostContact => (UNHEALTHY, "LOST_CONTACT_WITH_STREAM", false),
            State::Stopped => (UNHEALTHY, UNHEALTHY, false),
        }
    }

    pub fn summary(&self) -> Json {
        let ((state, detailed, is_healthy), heading) = (self.state(), &self.heading);
        json!({
            "id": heading.id, "dataSource": heading.datasource, "type": heading.kind, "source": heading.source,
            "state": state, "detailedState": detailed, "healthy": is_healthy, "suspended": heading.is_suspended,
        })
    }

    pub fn summary_with_spec(&self) -> Json {
        let mut summary = self.summary();
        summary["spec"] = self.shown_spec();
        summary
    }

    /// Druid reports by task, so the one reader stands as one.
    fn task_id(&self) -> String {
        format!("index_{}_{}", self.heading.kind, self.heading.id)
    }

    pub fn status(&self) -> Json {
        let mut payload = self.summary();
        let (status, is_kinesis) = (self.status.lock(), self.heading.kind == "kinesis");
        let source = self.spec.as_ref().and_then(|spec| spec.stream.as_ref()).map(|(source, _)| source);
        let shown = |cursors: &Cursors| {
            cursors
                .iter()
                .map(|(key, cursor)| (key.clone(), source.map_or(Json::Null, |source| source.shown(cursor))))
                .collect::<Json>()
        };
        let behind = |(key, &latest): (&String, &i64)| {
            let read = status.cursors.get(key).and_then(|cursor| cursor.parse::<i64>().ok());
            Some((key.clone(), if is_kinesis { latest } else { (latest - read?).max(0) }.into()))
        };
        let lag: Map<String, Json> = status.latest.partitions.iter().filter_map(behind).collect();
        let [task_lag, minimum_lag, aggregate_lag] =
            ["lag", "minimumLag", "aggregateLag"].map(|key| format!("{key}{}", if is_kinesis { "Millis" } else { "" }));
        let task = json!({
            "id": self.task_id(), "type": "ACTIVE", "startTime": iso_text(status.started_ms),
            "startingOffsets": shown(&status.starting_cursors), "currentOffsets": shown(&status.cursors), task_lag: lag,
        });
        let error = |(time_ms, message): &(i64, String)| json!({"timestamp": iso_text(*time_ms), "exceptionClass": null, "message": message, "streamException": true});
        let details = json!({
            "stream": self.heading.source,
            "partitions": status.cursors.len(),
            "replicas": 1,
            "durationSeconds": self.spec.as_ref().map(|spec| spec.task_duration_ms / 1000),
            "activeTasks": if status.state == State::Running { json!([task]) } else { json!([]) },
            "publishingTasks": [],
            "currentOffsets": shown(&status.cursors),
            "latestOffsets": (!is_kinesis).then_some(&status.latest.partitions),
            aggregate_lag: lag.values().filter_map(Json::as_i64).sum::<i64>(),
            minimum_lag: lag,
            "offsetsLastUpdated": status.latest.updated_ms.map(iso_text),
            "ledger": status.ledger,
            "recentErrors": status.errors.iter().map(error).collect::<Json>(),
        });
        details.as_object().into_iter().flatten().for_each(|(key, value)| payload[key] = value.clone());
        json!({"id": self.heading.id, "generationTime": iso_text(now_ms()), "payload": payload})
    }

    pub fn stats(&self) -> Json {
        let status = self.status.lock();
        let averages: Json =
            WINDOWS_MINUTES.into_iter().map(|minutes| (format!("{minutes}m"), status.rates(minutes))).collect();
        let stats = json!({"movingAverages": {"buildSegments": averages}, "totals": {"buildSegments": status.ledger.row_stats()}, "ledger": status.ledger});
        json!({"0": {self.task_id(): stats}})
    }
}
