//! The record of each task. A task's success is written by its commit, so the two cannot disagree.

use ogham_types::{Error, ErrorKind, Result, quoted};
use serde_json::Value as Json;

use crate::{Catalog, Tx, begin, failed, from_json, to_json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    Running,
    Success,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub id: String,
    pub kind: String,
    pub datasource: String,
    pub created_ms: i64,
    pub state: TaskState,
    pub duration_ms: Option<i64>,
    pub error: Option<String>,
}

pub struct TaskDetails {
    pub spec: Json,
    pub report: Option<Json>,
    pub log: Option<String>,
}

#[derive(Clone, Debug)]
pub struct TaskOutcome {
    pub id: String,
    pub duration_ms: i64,
    /// `None` for a success.
    pub error: Option<String>,
    pub report: Json,
    pub log: String,
}

impl TaskState {
    pub fn name(self) -> &'static str {
        ["RUNNING", "SUCCESS", "FAILED"][self as usize]
    }
}

type Row = (String, String, String, i64, String, Option<i64>, Option<String>);

fn task((id, kind, datasource, created_ms, state, duration_ms, error): Row) -> Task {
    let state = [TaskState::Running, TaskState::Success].into_iter().find(|known| known.name() == state);
    Task { id, kind, datasource, created_ms, state: state.unwrap_or(TaskState::Failed), duration_ms, error }
}

impl Catalog {
    pub async fn add_task(&self, task: &Task, spec: &Json) -> Result<()> {
        let insert = "INSERT INTO tasks (id, type, datasource, created_ms, state, spec) \
                      VALUES ($1, $2, $3, $4, 'RUNNING', $5) ON CONFLICT DO NOTHING";
        let insert = sqlx::query(insert).bind(&task.id).bind(&task.kind).bind(&task.datasource).bind(task.created_ms);
        match insert.bind(to_json(spec)).execute(&self.writer).await.map_err(failed)?.rows_affected() {
            0 => Err(Error::invalid(format!("task {} already exists; give another id, or none", quoted(&task.id)))),
            _ => Ok(()),
        }
    }

    /// Ends a task that commits nothing.
    pub async fn finish_task(&self, outcome: &TaskOutcome) -> Result<()> {
        let mut tx = begin(&self.writer).await?;
        finish(&mut tx, outcome).await?;
        tx.commit().await.map_err(failed)
    }

    pub async fn task(&self, id: &str) -> Result<Option<Task>> {
        let select = sqlx::query_as(
            "SELECT id, type, datasource, created_ms, state, duration_ms, error FROM tasks WHERE id = $1",
        );
        Ok(select.bind(id).fetch_optional(&self.readers).await.map_err(failed)?.map(task))
    }

    /// The newest first.
    pub async fn tasks(&self) -> Result<Vec<Task>> {
        let select = sqlx::query_as(
            "SELECT id, type, datasource, created_ms, state, duration_ms, error FROM tasks ORDER BY 4 DESC",
        );
        Ok(select.fetch_all(&self.readers).await.map_err(failed)?.into_iter().map(task).collect())
    }

    pub async fn task_details(&self, id: &str) -> Result<Option<TaskDetails>> {
        let select =
            sqlx::query_as::<_, (String, Option<String>, _)>("SELECT spec, report, log FROM tasks WHERE id = $1");
        let Some((spec, report, log)) = select.bind(id).fetch_optional(&self.readers).await.map_err(failed)? else {
            return Ok(None);
        };
        Ok(Some(TaskDetails { spec: from_json(&spec)?, report: report.as_deref().map(from_json).transpose()?, log }))
    }
}

pub(crate) async fn finish(tx: &mut Tx, outcome: &TaskOutcome) -> Result<()> {
    let state = if outcome.error.is_some() { TaskState::Failed } else { TaskState::Success };
    let update = "UPDATE tasks SET state = $1, duration_ms = $2, error = $3, report = $4, log = $5 WHERE id = $6 AND state = 'RUNNING'";
    let update = sqlx::query(update)
        .bind(state.name())
        .bind(outcome.duration_ms)
        .bind(&outcome.error)
        .bind(to_json(&outcome.report));
    match update.bind(&outcome.log).bind(&outcome.id).execute(&mut **tx).await.map_err(failed)?.rows_affected() {
        0 => Err(Error::new(ErrorKind::Conflict, format!("task {} has ended already", quoted(&outcome.id)))),
        _ => Ok(()),
    }
}

pub(crate) async fn fail_interrupted(tx: &mut Tx) -> Result<()> {
    let update = sqlx::query("UPDATE tasks SET state = 'FAILED', error = $1 WHERE state = 'RUNNING'");
    let error = "the server stopped before the task ended, and nothing was published; submit the task again";
    update.bind(error).execute(&mut **tx).await.map_err(failed)?;
    Ok(())
}
