//! Batch tasks, from their spec to their commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ogham_catalog::{Commit, CommitKind, Task, TaskDetails, TaskOutcome, TaskState};
use ogham_input::Access;
use ogham_plan::Insert;
use ogham_storage::{Replace, Store};
use ogham_types::json::Node;
use ogham_types::time::{Interval, iso_text, now_ms};
use ogham_types::{Cancel, Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tokio::sync::Semaphore;

use crate::fresh::check_columns;
use crate::load::{Load, Progress};
use crate::spec::{Mode, TaskSpec};
use crate::{Reading, RunQuery};
use ogham_input::secrets::masked;

/// Each has an equal share of the memory, and uses every core. Two, so that a small task need not wait for a large one.
const TASKS_AT_ONCE: usize = 2;
const CANCEL_CHECK_PERIOD: Duration = Duration::from_millis(200);
const MAX_UNFINISHED_TASKS: usize = 1000;

pub struct Tasks {
    store: Arc<Store>,
    access: Arc<Access>,
    memory_bytes: usize,
    threads: usize,
    slots: Semaphore,
    unfinished: Mutex<HashMap<String, Arc<Running>>>,
}

pub struct Submitted {
    pub id: String,
    pub warnings: Vec<String>,
}

struct Running {
    id: String,
    spec: TaskSpec,
    started: Instant,
    progress: Mutex<Progress>,
    log: Mutex<String>,
    cancel: Cancel,
    stage: Mutex<Stage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// For a replace of the same times.
    Waiting,
    /// For its share of the memory.
    Pending,
    Running,
}

impl Tasks {
    pub fn new(store: Arc<Store>, access: Access, memory_bytes: usize, threads: usize) -> Arc<Self> {
        let (slots, memory_bytes) = (Semaphore::new(TASKS_AT_ONCE), memory_bytes / TASKS_AT_ONCE);
        Arc::new(Self { store, access: access.into(), memory_bytes, threads, slots, unfinished: Mutex::default() })
    }

    /// The datasources are as they are now.
    pub fn reading(&self) -> Reading {
        Reading {
            store: self.store.clone(),
            access: self.access.clone(),
            timelines: self.store.timelines(),
            threads: self.threads,
        }
    }

    pub async fn submit(self: &Arc<Self>, json: Json) -> Result<Submitted> {
        let spec = TaskSpec::from_json(&Node::root(&json), &self.access)?;
        crate::uninterrupted(self.clone().start(spec, masked(&json))).await
    }

    /// `payload` is what the task shows of itself.
    pub fn submit_insert(
        self: &Arc<Self>,
        insert: &Insert,
        context: &Node,
        run: Arc<RunQuery>,
        payload: Json,
    ) -> impl Future<Output = Result<Submitted>> + use<> {
        let (tasks, spec) = (self.clone(), TaskSpec::of_insert(insert, context, run));
        async move { crate::uninterrupted(tasks.start(spec?, payload)).await }
    }

    async fn start(self: Arc<Self>, spec: TaskSpec, payload: Json) -> Result<Submitted> {
        if self.unfinished.lock().len() >= MAX_UNFINISHED_TASKS {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("{MAX_UNFINISHED_TASKS} tasks are waiting; submit this one later"),
            ));
        }
        let (datasource, created_ms) = (spec.schema.datasource.clone(), now_ms());
        let suffix = &uuid::Uuid::new_v4().simple().to_string()[..8];
        let id =
            spec.id.clone().unwrap_or_else(|| format!("{}_{datasource}_{suffix}_{}", spec.kind, iso_text(created_ms)));
        let task = Task {
            id: id.clone(),
            kind: spec.kind.clone(),
            datasource,
            created_ms,
            state: TaskState::Running,
            duration_ms: None,
            error: None,
        };
        self.store.catalog().add_task(&task, &payload).await?;

        let reach = spec.schema.intervals.clone().unwrap_or(vec![Interval::ETERNITY]);
        let replace = (spec.mode != Mode::Append).then(|| self.store.queue_replace(&task.datasource, reach));
        let submitted = Submitted { id: id.clone(), warnings: spec.warnings.clone() };
        let progress = Mutex::new(Progress { warnings: spec.warnings.clone(), ..Progress::default() });
        let running = Arc::new(Running {
            id: id.clone(),
            spec,
            started: Instant::now(),
            progress,
            log: Mutex::default(),
            cancel: Cancel::default(),
            stage: Mutex::new(Stage::Waiting),
        });
        running.note("submitted");
        self.unfinished.lock().insert(id, running.clone());
        tokio::spawn(async move {
            if let Err(error) = self.run(&running, replace).await {
                let error =
                    if error.kind == ErrorKind::Cancelled { "the task was shut down".into() } else { error.message };
                tracing::warn!(task = running.id, error, "task failed");
                if let Err(error) = self.store.catalog().finish_task(&running.outcome(Some(error))).await {
                    tracing::error!(task = running.id, %error, "cannot record that a task failed");
                }
            }
            self.unfinished.lock().remove(&running.id);
        });
        Ok(submitted)
    }

    async fn run(self: &Arc<Self>, running: &Arc<Running>, replace: Option<Replace>) -> Result<()> {
        let mut turn = std::pin::pin!(async {
            if let Some(replace) = &replace {
                replace.wait_for_turn().await;
            }
            *running.stage.lock() = Stage::Pending;
            self.slots.acquire().await.expect("the slots are never closed")
        });
        let _slot = loop {
            match tokio::time::timeout(CANCEL_CHECK_PERIOD, &mut turn).await {
                Ok(slot) => break slot,
                Err(_) => running.cancel.check()?,
            }
        };
        *running.stage.lock() = Stage::Running;
        let (mut reading, task, memory_bytes) = (self.reading(), running.clone(), self.memory_bytes);
        reading.timelines =
            replace.as_ref().map_or(reading.timelines.clone(), |replace| replace.view(&reading.timelines));
        running.note("reading");
        let loading = tokio::task::spawn_blocking(move || {
            Load { spec: &task.spec, reading: &reading, progress: &task.progress, cancel: &task.cancel, memory_bytes }
                .run()
        });
        let written =
            loading.await.map_err(|error| Error::internal(format!("the task met a bug in Ogham: {error}")))??;
        running.cancel.check()?;
        let (spec, ledger) = (&running.spec, running.progress.lock().ledger);
        if written.is_empty() && !spec.may_store_nothing && (ledger.read == 0 || ledger.filtered < ledger.read) {
            let first = running
                .progress
                .lock()
                .problems
                .first()
                .map(|(_, problem)| format!(". The first bad row is in {problem}"));
            let way_out = "check the input and the intervals, or set failOnEmptyInsert to false in the context";
            return Err(Error::invalid(format!(
                "no row was stored ({ledger}); {way_out}{}",
                first.unwrap_or_default()
            )));
        }

        let (add, files): (Vec<_>, Vec<_>) = written.into_iter().unzip();
        let replaced = match &spec.schema.intervals {
            Some(intervals) if spec.mode == Mode::ReplaceIntervals => intervals.clone(),
            _ => add.iter().map(|segment| segment.interval).collect(),
        };
        let replaced = Interval::condense(if replace.is_some() { replaced } else { Vec::new() });
        let timeline = self.store.timeline(&spec.schema.datasource);
        let staying = timeline
            .segments
            .iter()
            .filter(|segment| segment.visible.iter().any(|times| !times.without(&replaced).is_empty()));
        let mut schemas: Vec<_> = staying.map(|segment| &segment.description.columns).collect();
        schemas.dedup();
        if let Some(segment) = add.first() {
            schemas.into_iter().try_for_each(|known| check_columns(known, &segment.columns))?;
        }
        replaced.iter().take(100).for_each(|interval| running.note(&format!("replacing {interval}")));
        running.note(&format!("publishing {} segments", add.len()));
        let commit = Commit {
            add,
            hide: replace.as_ref().map(|replace| replace.hide(replaced)),
            task: Some(running.outcome(None)),
            ..Commit::new(if replace.is_some() { CommitKind::Replace } else { CommitKind::Append })
        };
        files.into_iter().for_each(|file| file.keep());
        self.store.commit(&spec.schema.datasource, commit).await?;
        tracing::info!(task = running.id, %ledger, "task succeeded");
        Ok(())
    }

    /// A task counts as running until queries can see its commit.
    pub async fn status(&self, id: &str) -> Result<Option<Task>> {
        let task = self.store.catalog().task(id).await?;
        Ok(task.map(|task| self.as_seen(task)))
    }

    pub async fn list(&self) -> Result<Vec<Task>> {
        Ok(self.store.catalog().tasks().await?.into_iter().map(|task| self.as_seen(task)).collect())
    }

    /// `None` once it has ended.
    pub fn stage(&self, id: &str) -> Option<Stage> {
        self.unfinished.lock().get(id).map(|running| *running.stage.lock())
    }

    fn as_seen(&self, task: Task) -> Task {
        if self.unfinished.lock().contains_key(&task.id) {
            Task { state: TaskState::Running, duration_ms: None, error: None, ..task }
        } else {
            task
        }
    }

    /// For a task that is running, the report and log so far.
    pub async fn details(&self, id: &str) -> Result<Option<TaskDetails>> {
        let running = self.unfinished.lock().get(id).cloned();
        let details = self.store.catalog().task_details(id).await?;
        Ok(details.map(|details| match running.filter(|_| details.report.is_none()) {
            Some(running) => TaskDetails {
                report: Some(running.report("BUILD_SEGMENTS", None)),
                log: Some(running.log.lock().clone()),
                ..details
            },
            None => details,
        }))
    }

    /// Stops one task, or with `None` all of them.
    pub fn shut_down(&self, id: Option<&str>) {
        self.unfinished
            .lock()
            .values()
            .filter(|running| id.is_none_or(|id| running.id == id))
            .for_each(|running| running.cancel.cancel());
    }
}

impl Running {
    fn note(&self, line: &str) {
        self.log.lock().push_str(&format!("{} {line}\n", iso_text(now_ms())));
    }

    fn report(&self, state: &str, error: Option<&str>) -> Json {
        let Progress { ledger, problems, warnings } = &*self.progress.lock();
        let problems: Json = problems
            .iter()
            .map(|(_, problem)| json!({"errorType": "unparseable", "details": [problem.to_string()]}))
            .collect();
        let payload = json!({
            "ingestionState": state,
            "unparseableEvents": {"buildSegments": problems},
            "rowStats": {"buildSegments": ledger.row_stats()},
            "ledger": ledger,
            "warnings": warnings,
            "segmentAvailabilityConfirmed": state == "COMPLETED",
            "segmentAvailabilityWaitTimeMs": 0,
            "errorMsg": error,
        });
        let mut reports = json!({"ingestionStatsAndErrors": {"type": "ingestionStatsAndErrors", "taskId": self.id, "payload": payload}});
        if matches!(self.spec.rows, crate::spec::Rows::Query(_)) {
            let mut status = json!({"status": if state == "COMPLETED" { "SUCCESS" } else { "RUNNING" }, "durationMs": self.started.elapsed().as_millis() as u64});
            if let Some(error) = error {
                (status["status"], status["errorReport"]) = (
                    "FAILED".into(),
                    json!({"taskId": self.id, "error": {"errorCode": "UnknownError", "errorMessage": error}}),
                );
            }
            reports["multiStageQuery"] =
                json!({"type": "multiStageQuery", "taskId": self.id, "payload": {"status": status}});
        }
        reports
    }

    fn outcome(&self, error: Option<String>) -> TaskOutcome {
        let report = self.report(if error.is_some() { "BUILD_SEGMENTS" } else { "COMPLETED" }, error.as_deref());
        let Progress { ledger, warnings, .. } = &*self.progress.lock();
        warnings.iter().for_each(|warning| self.note(&format!("warning: {warning}")));
        self.note(
            &error
                .as_ref()
                .map_or_else(|| ledger.to_string(), |error| format!("failed, and published nothing: {error}")),
        );
        TaskOutcome {
            id: self.id.clone(),
            duration_ms: self.started.elapsed().as_millis() as i64,
            error,
            report,
            log: self.log.lock().clone(),
        }
    }
}
