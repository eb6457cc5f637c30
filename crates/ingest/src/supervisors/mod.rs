//! Supervisors: standing specs that read a stream or, for the type `http`, shape a datasource's pushes.
//!
//! Every change is written to the catalog first, under a new epoch. That fences off the reader that was running, so
//! nobody has to wait for it to stop.

mod reading;
mod spec;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use ogham_catalog::{Positions, SupervisorRecord};
use ogham_types::json::Node;
use ogham_types::{Cancel, Error, ErrorKind, Result, quoted};
use parking_lot::{Mutex, RwLock};
use serde_json::{Value as Json, json};

use self::spec::{Heading, SupervisorSpec};
use self::status::{State, Status};
use crate::ledger::Ledger;
use crate::realtime::Realtime;
use crate::tasks::Submitted;
use ogham_input::secrets::{masked, unmask};

#[derive(Default)]
pub(crate) struct Supervisors {
    by_id: RwLock<BTreeMap<String, Arc<Supervisor>>>,
    /// Held throughout a change.
    changing: tokio::sync::Mutex<()>,
}

pub struct Supervisor {
    heading: Heading,
    /// With its secrets.
    json: Json,
    /// `None` if it can no longer be read, as when a variable has left the environment.
    spec: Option<Arc<SupervisorSpec>>,
    status: Mutex<Status>,
    cancel: Cancel,
}

#[derive(Clone, Debug)]
pub enum Change {
    Suspend,
    Resume,
    Terminate,
    /// Forgets the offsets, so that reading starts again at the end that the spec names.
    Reset,
    ResetOffsets(Json),
}

impl Supervisor {
    pub fn id(&self) -> &str {
        &self.heading.id
    }

    pub fn shown_spec(&self) -> Json {
        masked(&self.json)
    }
}

impl Supervisors {
    fn http(&self, datasource: &str) -> Option<Arc<Supervisor>> {
        self.by_id
            .read()
            .values()
            .find(|supervisor| supervisor.heading.kind == "http" && supervisor.heading.datasource == datasource)
            .cloned()
    }

    /// The spec that shapes a datasource's pushes, if it has one.
    pub fn http_spec(&self, datasource: &str) -> Result<Option<Arc<SupervisorSpec>>> {
        let Some(supervisor) = self.http(datasource) else { return Ok(None) };
        let refusal =
            || Error::new(ErrorKind::Busy, format!("supervisor {} is not running; resume it", quoted(supervisor.id())));
        supervisor.spec.clone().filter(|_| !supervisor.heading.is_suspended).map(Some).ok_or_else(refusal)
    }

    pub fn count_pushed(&self, datasource: &str, pushed: &Ledger) {
        if let Some(supervisor) = self.http(datasource) {
            let mut status = supervisor.status.lock();
            let mut ledger = status.ledger;
            ledger.add(pushed);
            status.set_ledger(ledger);
        }
    }

    pub fn stop_all(&self) {
        self.by_id.read().values().for_each(|supervisor| supervisor.cancel.cancel());
    }

    pub fn count(&self) -> usize {
        self.by_id.read().len()
    }
}

impl Realtime {
    pub fn supervisors(&self) -> Vec<Arc<Supervisor>> {
        self.supervisors.by_id.read().values().cloned().collect()
    }

    pub fn supervisor(&self, id: &str) -> Result<Arc<Supervisor>> {
        self.supervisors
            .by_id
            .read()
            .get(id)
            .cloned()
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("supervisor {} not found", quoted(id))))
    }

    pub(crate) async fn resume_supervisors(self: &Arc<Self>) -> Result<()> {
        self.store.catalog().supervisors().await?.into_iter().try_for_each(|record| self.launch(record))
    }

    /// Creates a supervisor, or gives one a new spec.
    pub async fn submit_supervisor(self: &Arc<Self>, mut json: Json) -> Result<Submitted> {
        let realtime = self.clone();
        crate::uninterrupted(async move {
            let _alone = realtime.supervisors.changing.lock().await;
            let heading = Heading::from_json(&Node::root(&json))?;
            let existing = realtime.supervisor(&heading.id).ok();
            unmask(&mut json, existing.as_ref().map(|existing| &existing.json))?;
            let mut warnings = Vec::new();
            tokio::task::block_in_place(|| {
                SupervisorSpec::from_json(&Node::root(&json), &heading.kind, &realtime.access, &mut warnings)
            })?;
            if let Some(Heading { kind, datasource, source, .. }) = existing.as_ref().map(|existing| &existing.heading)
                && (kind, datasource, source) != (&heading.kind, &heading.datasource, &heading.source)
            {
                let (id, source, datasource) = (quoted(&heading.id), quoted(source), quoted(datasource));
                return Err(Error::invalid(format!(
                    "supervisor {id} reads {source} into {datasource}, which cannot change; terminate it first"
                )));
            }
            if let Some(other) = realtime
                .supervisors
                .http(&heading.datasource)
                .filter(|other| heading.kind == "http" && other.id() != heading.id)
            {
                return Err(Error::invalid(format!(
                    "supervisor {} shapes this datasource's pushes already",
                    quoted(other.id())
                )));
            }
            json["suspended"] = heading.is_suspended.into();
            realtime
                .launch(realtime.store.catalog().put_supervisor(&heading.id, Some(&json), &masked(&json)).await?)?;
            Ok(Submitted { id: heading.id, warnings })
        })
        .await
    }

    pub async fn change_supervisor(self: &Arc<Self>, id: &str, change: Change) -> Result<()> {
        let (realtime, id) = (self.clone(), id.to_owned());
        crate::uninterrupted(async move {
            let _alone = realtime.supervisors.changing.lock().await;
            let (supervisor, catalog) = (realtime.supervisor(&id)?, realtime.store.catalog());
            let record = match change {
                Change::Suspend | Change::Resume => {
                    let mut json = supervisor.json.clone();
                    json["suspended"] = matches!(change, Change::Suspend).into();
                    catalog.put_supervisor(&id, Some(&json), &masked(&json)).await?
                }
                Change::Terminate => {
                    let tombstone =
                        json!({"type": "NoopSupervisorSpec", "id": id, "dataSources": [supervisor.heading.datasource]});
                    catalog.put_supervisor(&id, None, &tombstone).await?
                }
                Change::Reset => catalog.change_positions(&id, |_| None).await?,
                Change::ResetOffsets(request) => {
                    let moved = supervisor.cursors_of(&Node::root(&request))?;
                    let apply = |stored| {
                        let mut positions =
                            supervisor.own(stored).unwrap_or_else(|| supervisor.positions(Default::default()));
                        positions.partitions.extend(moved);
                        Some(positions)
                    };
                    catalog.change_positions(&id, apply).await?
                }
            };
            tokio::task::block_in_place(|| realtime.launch(record))
        })
        .await
    }

    /// Puts a record in the place of whatever ran under its id.
    fn launch(self: &Arc<Self>, record: SupervisorRecord) -> Result<()> {
        let new = record.spec.clone().map(|json| Supervisor::new(json, &record, self).map(Arc::new)).transpose()?;
        let mut by_id = self.supervisors.by_id.write();
        let old = match &new {
            Some(supervisor) => by_id.insert(record.id.clone(), supervisor.clone()),
            None => by_id.remove(&record.id),
        };
        if let Some(old) = old {
            old.cancel.cancel();
            new.iter()
                .filter(|new| new.heading.kind == "http")
                .for_each(|new| new.status.lock().set_ledger(old.status.lock().ledger));
        }
        if let Some(supervisor) = new.filter(|supervisor| supervisor.status.lock().state == State::Connecting) {
            let realtime = self.clone();
            std::thread::spawn(move || reading::supervise(&realtime, &supervisor, record));
        }
        Ok(())
    }
}

impl Supervisor {
    fn new(json: Json, record: &SupervisorRecord, realtime: &Realtime) -> Result<Self> {
        let heading = Heading::from_json(&Node::root(&json))?;
        let spec = SupervisorSpec::from_json(&Node::root(&json), &heading.kind, &realtime.access, &mut Vec::new())
            .map(Arc::new);
        let state = match (heading.is_suspended, heading.kind.as_str()) {
            (true, _) => State::Suspended,
            (_, "http") => State::Running,
            _ => State::Connecting,
        };
        let status = Mutex::new(Status::new(state, Default::default(), Ledger::default()));
        let supervisor = Self { heading, json, spec: spec.as_ref().ok().cloned(), status, cancel: Cancel::default() };
        let cursors = supervisor.own(record.positions.clone()).map(|positions| positions.partitions);
        let mut status = Status::new(state, cursors.unwrap_or_default(), Ledger::stored_in(record));
        if let Err(error) = spec {
            tracing::error!(supervisor = record.id, %error, "cannot start");
            status.fail(State::Stopped, error);
        }
        Ok(Self { status: Mutex::new(status), ..supervisor })
    }

    fn positions(&self, partitions: ogham_streams::Cursors) -> Positions {
        let Heading { kind, source, datasource, .. } = &self.heading;
        Positions { source: json!([kind, source, datasource]).to_string(), partitions }
    }

    /// The positions that a terminated supervisor left count only if it read the same stream into the same datasource.
    fn own(&self, stored: Option<Positions>) -> Option<Positions> {
        stored.filter(|stored| stored.source == self.positions(Default::default()).source)
    }

    /// Reads the body of `resetOffsets`.
    fn cursors_of(&self, request: &Node) -> Result<ogham_streams::Cursors> {
        let stream = self.spec.as_ref().and_then(|spec| spec.stream.as_ref());
        let (source, _) =
            stream.ok_or_else(|| Error::invalid(format!("supervisor {} reads no stream", quoted(self.id()))))?;
        let partitions = request.require("partitions")?;
        if let Some(named) =
            partitions.get("stream").or(partitions.get("topic")).filter(|named| named.json != source.name.as_str())
        {
            return Err(named.error(format_args!("the supervisor reads {}", quoted(&source.name))));
        }
        let offsets = partitions
            .get("partitionSequenceNumberMap")
            .map_or_else(|| partitions.require("partitionOffsetMap"), Ok)?;
        offsets
            .object()?
            .keys()
            .map(|partition| Ok((partition.to_owned(), source.cursor_at(partition, &offsets.require(partition)?)?)))
            .collect()
    }
}
