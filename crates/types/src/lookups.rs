//! The lookups that are in memory, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::{Error, Result, did_you_mean, quoted};

pub type LookupTable = hashbrown::HashMap<Box<str>, Box<str>>;

/// Each lookup's table, or why it has none yet.
type Tables = BTreeMap<String, Result<Arc<LookupTable>>>;

/// A clone shares the lookups.
#[derive(Clone, Default)]
pub struct Lookups {
    tables: Arc<RwLock<Tables>>,
    /// For a view: the tables that it has handed out.
    seen: Option<Arc<Mutex<Tables>>>,
    is_assumed: bool,
}

impl Lookups {
    /// For one query: each table stays as it was when first asked for.
    pub fn view(&self) -> Self {
        Self { tables: self.tables.clone(), seen: Some(Arc::default()), is_assumed: false }
    }

    /// For checking a spec ahead of its use: every name is an empty lookup.
    pub fn assumed() -> Self {
        Self { is_assumed: true, ..Self::default() }
    }

    pub fn names(&self) -> Vec<String> {
        self.tables.read().keys().cloned().collect()
    }

    pub fn get(&self, name: &str) -> Result<Arc<LookupTable>> {
        let current = || {
            let tables = self.tables.read();
            tables.get(name).cloned().or(self.is_assumed.then(|| Ok(Arc::default()))).unwrap_or_else(|| {
                let hint = did_you_mean(name, tables.keys().map(String::as_str));
                Err(Error::invalid(format!("lookup {} not found{hint}", quoted(name))))
            })
        };
        self.seen.as_ref().map_or_else(current, |seen| seen.lock().entry(name.into()).or_insert_with(current).clone())
    }

    /// Changes one entry; `None` is no lookup of that name.
    pub fn change(&self, name: &str, change: impl FnOnce(&mut Option<Result<Arc<LookupTable>>>)) {
        let mut tables = self.tables.write();
        let mut entry = tables.remove(name);
        change(&mut entry);
        tables.extend(entry.map(|table| (name.to_owned(), table)));
    }
}

impl std::fmt::Debug for Lookups {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.names().fmt(f)
    }
}
