//! Reading a stream into a datasource, exactly once.
//!
//! ```text
//! poll (this thread) ─ one batch in hand ─ decode, convert, build (all cores) ─ commit rows, positions and rejects
//! ```
//! The reader gathers the next batch while the last is stored, so batches grow with the load. After any failure,
//! reading starts again from the positions in the catalog.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, TrySendError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogham_catalog::{Commit, CommitKind, MAX_REJECTED_ROWS, Positions, RejectedRow, StreamMove, SupervisorRecord};
use ogham_input::{MessageFormat, Messages, Problem};
use ogham_streams::{Cursors, Source};
use ogham_types::time::now_ms;
use ogham_types::{Error, ErrorKind, Result, quoted};
use rayon::prelude::*;

use super::Supervisor;
use super::spec::SupervisorSpec;
use super::status::State;
use crate::convert::{Conversion, Converted, convert};
use crate::fresh::{self, Written};
use crate::ledger::Ledger;
use crate::realtime::Realtime;

const PATIENCE: Duration = Duration::from_millis(20);
/// A steady trickle is committed this often, and not once for each message.
const COMMIT_PERIOD: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const MAX_BATCH_BYTES: usize = 64 << 20;
const MESSAGES_PER_TASK: usize = 4096;
const KEPT_MESSAGE_BYTES: usize = 16 << 10;

struct Session<'a> {
    realtime: &'a Realtime,
    supervisor: &'a Supervisor,
    spec: &'a SupervisorSpec,
    source: &'a Source,
    format: &'a MessageFormat,
    record: SupervisorRecord,
    started_ms: i64,
    bad_rows: usize,
}

/// What some messages became.
#[derive(Default)]
struct Outcome {
    written: Written,
    ledger: Ledger,
    problems: Vec<Problem>,
}

pub(super) fn supervise(realtime: &Realtime, supervisor: &Supervisor, record: SupervisorRecord) {
    let spec = supervisor.spec.as_deref().expect("only a spec that was read is started");
    let (source, format) = spec.stream.as_ref().expect("only a stream is started");
    let mut session = Session { realtime, supervisor, spec, source, format, record, started_ms: now_ms(), bad_rows: 0 };
    let mut pause = Duration::ZERO;
    loop {
        let (attempt, reading) = (Instant::now(), std::panic::AssertUnwindSafe(|| session.read()));
        let Err(error) = std::panic::catch_unwind(reading)
            .unwrap_or_else(|_| Err(Error::internal("the supervisor met a bug in Ogham")))
        else {
            return;
        };
        let stored = realtime.runtime.block_on(realtime.store.catalog().supervisors());
        let stored = stored.ok().and_then(|records| records.into_iter().find(|record| record.id == supervisor.id()));
        if supervisor.cancel.check().is_err()
            || stored.as_ref().is_some_and(|stored| stored.epoch != session.record.epoch)
        {
            return;
        }
        // A commit that reported a failure may have landed.
        let has_moved = stored.as_ref().is_some_and(|stored| stored.positions != session.record.positions);
        let may_pass = has_moved || matches!(error.kind, ErrorKind::Busy | ErrorKind::Storage);
        session.record = stored.unwrap_or(session.record);
        let mut status = supervisor.status.lock();
        let state = match status.state {
            _ if !may_pass => State::Stopped,
            State::Connecting | State::UnableToConnect => State::UnableToConnect,
            _ => State::LostContact,
        };
        if state != status.state {
            tracing::warn!(supervisor = supervisor.id(), %error, will_retry = may_pass, "not reading");
        }
        status.fail(state, error);
        drop(status);
        if !may_pass {
            return;
        }
        pause = if attempt.elapsed() > 2 * LONGEST_PAUSE {
            COMMIT_PERIOD
        } else {
            (pause * 2).clamp(COMMIT_PERIOD, LONGEST_PAUSE)
        };
        std::thread::sleep(pause);
    }
}

impl Session<'_> {
    fn committed(&self) -> Option<Cursors> {
        self.supervisor.own(self.record.positions.clone()).map(|positions| positions.partitions)
    }

    /// Returns when the supervisor is cancelled.
    fn read(&mut self) -> Result<()> {
        let Self { realtime, supervisor, source, format, .. } = *self;
        let mut reader = source.connect(self.committed(), format.has_envelope(), &realtime.runtime)?;
        // Where "latest" was must be stored before anyone is told that the supervisor runs.
        let mut handed_over = reader.cursors();
        if self.committed().as_ref() != Some(&handed_over) {
            self.store(&Messages::default(), handed_over.clone())?;
        }
        reader.latest().notices.into_iter().for_each(|notice| supervisor.status.lock().note(notice));

        let (sender, batches) = mpsc::sync_channel(0);
        std::thread::scope(|scope| {
            let storing = scope.spawn(|| self.store_each(batches));
            let (mut batch, mut last_sent) = (Messages::default(), Instant::now() - COMMIT_PERIOD);
            let storing_thread = &storing;
            let mut poll = move || {
                while supervisor.cancel.check().is_ok() && !storing_thread.is_finished() {
                    // A batch in hand, one being stored, and what storing it takes.
                    let max_bytes =
                        MAX_BATCH_BYTES.min(realtime.working_bytes / 8 / realtime.supervisors.count().max(1));
                    if batch.items.is_empty() {
                        reader.poll(&mut batch, max_bytes, PATIENCE)?;
                    } else {
                        std::thread::sleep(PATIENCE / 4);
                        reader.poll(&mut batch, max_bytes, Duration::ZERO)?;
                    }
                    let mut status = supervisor.status.lock();
                    (status.state, status.latest) = (State::Running, reader.latest());
                    drop(status);
                    let cursors = reader.cursors();
                    if cursors == handed_over || (last_sent.elapsed() < COMMIT_PERIOD && batch.size_bytes() < max_bytes)
                    {
                        continue;
                    }
                    match sender.try_send((std::mem::take(&mut batch), cursors.clone())) {
                        Ok(()) => (handed_over, last_sent) = (cursors, Instant::now()),
                        Err(TrySendError::Full((unsent, _))) => batch = unsent,
                        Err(TrySendError::Disconnected(_)) => break,
                    }
                }
                Ok(())
            };
            let polled = poll();
            drop(poll);
            storing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(polled)
        })
    }

    fn store_each(&mut self, batches: Receiver<(Messages, Cursors)>) -> Result<()> {
        for (messages, cursors) in batches {
            while self.realtime.check_backlog(&self.realtime.store.timeline(&self.spec.schema.datasource)).is_err() {
                self.supervisor.cancel.check()?;
                std::thread::sleep(COMMIT_PERIOD);
            }
            self.store(&messages, cursors)?;
        }
        Ok(())
    }

    fn store(&mut self, messages: &Messages, cursors: Cursors) -> Result<()> {
        let outcome = self.process(messages, 0..messages.items.len())?;
        let Some(fatal) = outcome.problems.get(self.spec.max_bad_rows - self.bad_rows) else {
            return self.commit(messages, outcome, cursors);
        };

        // The spec says to stop here. What came before is kept, and the bad message stays in the stream.
        let bad = &messages.items[fatal.place.1 as usize];
        let before = messages
            .items
            .iter()
            .position(|message| (&message.origin, &message.offset) == (&bad.origin, &bad.offset))
            .unwrap_or(0);
        let mut cursors = self.committed().unwrap_or_default();
        cursors.extend(messages.items[..before].iter().map(|message| self.source.cursor_after(message)));
        self.commit(messages, self.process(messages, 0..before)?, cursors)?;
        Err(Error::invalid(format!(
            "{}, partition {}, offset {}: {}. That is over the {} bad rows that maxParseExceptions allows; raise it, or move past with resetOffsets",
            quoted(&bad.origin.stream),
            bad.origin.partition,
            bad.offset,
            fatal.message,
            self.spec.max_bad_rows
        )))
    }

    /// If the messages cannot be stored together, the ones at fault are found by halving, and rejected.
    fn process(&self, messages: &Messages, range: Range<usize>) -> Result<Outcome> {
        match self.process_together(messages, range.clone()) {
            Err(error) if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Limit) && range.len() == 1 => {
                let problem = Problem {
                    file: "".into(),
                    place: ("message", range.start as u64),
                    message: error.message,
                    is_stored: false,
                };
                Ok(Outcome {
                    ledger: Ledger { read: 1, rejected: 1, ..Ledger::default() },
                    problems: vec![problem],
                    ..Outcome::default()
                })
            }
            Err(error) if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Limit) && range.len() > 1 => {
                let middle = range.start.midpoint(range.end);
                let (mut first, second) =
                    (self.process(messages, range.start..middle)?, self.process(messages, middle..range.end)?);
                first.written.append(second.written);
                first.ledger.add(&second.ledger);
                first.problems.extend(second.problems);
                Ok(first)
            }
            outcome => outcome,
        }
    }

    fn process_together(&self, messages: &Messages, range: Range<usize>) -> Result<Outcome> {
        let (Realtime { store, threads, .. }, spec) = (self.realtime, self.spec);
        let (fields, timeline) = (spec.schema.fields(), store.timeline(&spec.schema.datasource));
        let task_start_ms = now_ms() - (now_ms() - self.started_ms).rem_euclid(spec.task_duration_ms);
        let conversion =
            Conversion::new(&spec.schema, &timeline.columns, spec.accepted_times(task_start_ms), store.lookups());
        let part = |start: usize| {
            let mut batches = Vec::new();
            let visit = &mut |records| convert(records, &conversion).map(|converted| batches.push(converted));
            self.format
                .decode(messages, start..range.end.min(start + MESSAGES_PER_TASK), &fields, visit)
                .map(|()| batches)
        };
        let parts: Vec<Vec<Converted>> =
            range.clone().into_par_iter().step_by(MESSAGES_PER_TASK).map(part).collect::<Result<_>>()?;
        let mut batches: Vec<Converted> = parts.into_iter().flatten().collect();
        let problems = batches.iter_mut().flat_map(|batch| std::mem::take(&mut batch.problems)).collect();
        let (written, mut ledger) = fresh::write(store, &spec.schema, spec.max_rows, batches, *threads)?;
        let sizes = messages.items[range].iter().map(|message| message.value.len());
        let tombstones = if self.format.has_envelope() { 0 } else { sizes.clone().filter(|&size| size == 0).count() };
        ledger.add(&Ledger { read: tombstones, filtered: tombstones, bytes_read: sizes.sum(), ..Ledger::default() });
        Ok(Outcome { written, ledger, problems })
    }

    fn commit(
        &mut self,
        messages: &Messages,
        Outcome { written, ledger: added, problems }: Outcome,
        cursors: Cursors,
    ) -> Result<()> {
        let (mut ledger, to): (_, Positions) = (Ledger::stored_in(&self.record), self.supervisor.positions(cursors));
        ledger.add(&added);
        let stream = StreamMove {
            supervisor: self.record.id.clone(),
            epoch: self.record.epoch,
            from: self.record.positions.clone(),
            to: to.clone(),
            ledger: serde_json::json!(ledger),
            rejected: problems[problems.len().saturating_sub(MAX_REJECTED_ROWS)..]
                .iter()
                .map(|problem| self.rejected_row(messages, problem))
                .collect(),
        };
        let (stored_ledger, commit) =
            (stream.ledger.clone(), Commit { stream: Some(stream), ..Commit::new(CommitKind::Append) });
        self.realtime.runtime.block_on(written.commit(&self.realtime.store, &self.spec.schema.datasource, commit))?;
        self.bad_rows += problems.len();
        let mut status = self.supervisor.status.lock();
        status.cursors.clone_from(&to.partitions);
        status.set_ledger(ledger);
        (self.record.positions, self.record.ledger) = (Some(to), Some(stored_ledger));
        Ok(())
    }

    fn rejected_row(&self, messages: &Messages, problem: &Problem) -> RejectedRow {
        let message = &messages.items[problem.place.1 as usize];
        let bytes = messages.bytes(&message.value);
        let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        RejectedRow {
            time_ms: now_ms(),
            datasource: self.spec.schema.datasource.clone(),
            supervisor: self.record.id.clone(),
            stream: message.origin.stream.clone(),
            partition: message.origin.partition.clone(),
            offset: message.offset.to_string(),
            reason: problem.message.clone(),
            is_stored: problem.is_stored,
            is_base64: text.is_none(),
            message: match text {
                Some(text) => text[..text.floor_char_boundary(KEPT_MESSAGE_BYTES)].to_owned(),
                None => BASE64_STANDARD.encode(&bytes[..bytes.len().min(KEPT_MESSAGE_BYTES)]),
            },
        }
    }
}
