//! The thread that fills one lookup, and tries again after any failure.

use std::sync::Arc;
use std::time::Duration;

use ogham_storage::Store;
use ogham_types::time::now_ms;
use ogham_types::{Budget, Claim, Error, ErrorKind, LookupTable, Result, quoted};
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::spec::{Origin, Spec};

const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// What an entry takes besides its text.
const ENTRY_BYTES: usize = 80;
const CLAIM_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// When this spec last filled or changed the table.
    pub loaded_ms: Option<i64>,
    /// Why the last try failed.
    pub error: Option<String>,
}

/// Stops when dropped, and changes no table after that.
pub(crate) struct Feed {
    shared: Arc<Publisher>,
    patience: Duration,
}

pub(crate) struct Publisher {
    name: String,
    pub store: Arc<Store>,
    pub runtime: Handle,
    budget: Budget,
    status: watch::Sender<Status>,
    is_stopped: Mutex<bool>,
    stopping: Condvar,
}

/// The memory that one table has claimed.
pub(crate) struct Meter {
    budget: Budget,
    claims: Vec<Claim>,
    used_bytes: usize,
}

impl Feed {
    pub fn start(name: &str, spec: Result<Spec>, store: Arc<Store>, budget: Budget) -> Self {
        let loading =
            Error::new(ErrorKind::Busy, format!("lookup {} is still loading; try again shortly", quoted(name)));
        store.lookups().change(name, |table| _ = table.get_or_insert(Err(loading)));
        let shared = Arc::new(Publisher {
            name: name.to_owned(),
            store,
            runtime: Handle::current(),
            budget,
            status: watch::Sender::default(),
            is_stopped: Mutex::new(false),
            stopping: Condvar::new(),
        });
        let (publisher, patience) = (shared.clone(), spec.as_ref().map_or(Duration::ZERO, |spec| spec.patience));
        std::thread::spawn(move || spec.map_or_else(|error| publisher.fail(error), |spec| publisher.run(spec)));
        Self { shared, patience }
    }

    pub fn status(&self) -> Status {
        self.shared.status.borrow().clone()
    }

    /// Waits for the first try to end, and says what went wrong if anything did.
    pub fn first_load(&self) -> impl Future<Output = Option<String>> + use<> {
        let (mut status, patience, name) = (self.shared.status.subscribe(), self.patience, quoted(&self.shared.name));
        async move {
            let ended = status.wait_for(|status| status.loaded_ms.is_some() || status.error.is_some());
            match tokio::time::timeout(patience, ended).await {
                Ok(Ok(status)) => status.error.clone(),
                _ => Some(format!("lookup {name} is still loading")),
            }
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        *self.shared.is_stopped.lock() = true;
        self.shared.stopping.notify_all();
    }
}

impl Publisher {
    fn run(&self, Spec { mut origin, period, .. }: Spec) {
        let (mut stamp, mut pause, mut held) = (None, RETRY_PAUSES[0], self.meter());
        loop {
            let (mut table, mut meter) = (LookupTable::new(), self.meter());
            let add = &mut |key: &str, value: &str| meter.put(&mut table, key, Some(value));
            let loaded = match &mut origin {
                Origin::Inline(entries) => entries.iter().try_for_each(|(key, value)| add(key, value)).map(|()| None),
                Origin::File(file) => file.load(stamp.as_deref(), &self.store, add),
                Origin::Postgres(database) => self.runtime.block_on(database.load(stamp.as_deref(), add)),
                Origin::Kafka(topic) => crate::kafka::follow(topic, self, &mut held).map(|()| None),
            };
            let wait = match loaded {
                Ok(newest) => {
                    if newest.is_none() || newest != stamp {
                        self.publish(table);
                        (stamp, held) = (newest, meter);
                    }
                    self.status.send_if_modified(|status| status.error.take().is_some());
                    pause = RETRY_PAUSES[0];
                    period
                }
                Err(error) => {
                    drop((table, meter));
                    self.fail(error);
                    let next = (pause * 2).min(RETRY_PAUSES[1]);
                    Some(std::mem::replace(&mut pause, next).min(period.unwrap_or(Duration::MAX)))
                }
            };
            if wait.is_none() {
                origin = Origin::Inline(LookupTable::new());
            }
            let mut is_stopped = self.is_stopped.lock();
            self.stopping.wait_while_for(&mut is_stopped, |is_stopped| !*is_stopped, wait.unwrap_or(Duration::MAX));
            if *is_stopped {
                return;
            }
        }
    }

    pub fn meter(&self) -> Meter {
        Meter { budget: self.budget.clone(), claims: Vec::new(), used_bytes: 0 }
    }

    pub fn is_stopped(&self) -> bool {
        *self.is_stopped.lock()
    }

    fn change(&self, change: impl FnOnce(&mut Result<Arc<LookupTable>>)) {
        let is_stopped = self.is_stopped.lock();
        if !*is_stopped {
            self.store.lookups().change(&self.name, |table| table.iter_mut().next().map_or((), change));
        }
    }

    pub fn publish(&self, new: LookupTable) {
        self.change(|table| *table = Ok(Arc::new(new)));
        self.status.send_replace(Status { loaded_ms: Some(now_ms()), error: None });
    }

    /// Changes the published table. It is copied first if a running query holds it.
    pub fn update(&self, update: impl FnOnce(&mut LookupTable) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        self.change(|table| outcome = table.as_mut().map_or(Ok(()), |table| update(Arc::make_mut(table))));
        self.status.send_modify(|status| status.loaded_ms = Some(now_ms()));
        outcome
    }

    /// A table that was loaded earlier stays.
    fn fail(&self, error: Error) {
        let error = error.within(format_args!("lookup {} cannot be loaded", quoted(&self.name)));
        tracing::warn!(%error, "a lookup failed");
        self.change(|table| {
            if table.is_err() {
                *table = Err(error.clone());
            }
        });
        self.status.send_modify(|status| status.error = Some(error.message));
    }
}

impl Meter {
    /// Sets a key, or removes it.
    pub fn put(&mut self, table: &mut LookupTable, key: &str, value: Option<&str>) -> Result<()> {
        let bytes = |value: Option<&str>| value.map_or(0, |value| ENTRY_BYTES + key.len() + value.len());
        while self.used_bytes + bytes(value) > self.claims.len() * CLAIM_BYTES {
            let full = || Error::limit("the lookups need more memory than their share; raise --memory-limit");
            self.claims.push(self.budget.claim(CLAIM_BYTES).ok_or_else(full)?);
        }
        let old = match value {
            Some(value) => table.insert(key.into(), value.into()),
            None => table.remove(key),
        };
        self.used_bytes = self.used_bytes + bytes(value) - bytes(old.as_deref());
        Ok(())
    }
}

/// Takes a key and its value.
pub(crate) type Add<'a> = &'a mut (dyn FnMut(&str, &str) -> Result<()> + Send);
