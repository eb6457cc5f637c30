//! Lookups: their specs are kept in the catalog, and each has a feed that fills its table in memory.
//!
//! A table is shown to queries only once it is whole, and stays until a newer one is.

mod feed;
mod file;
mod kafka;
mod postgres;
mod spec;

use std::collections::BTreeMap;
use std::sync::Arc;

use ogham_input::Access;
use ogham_input::secrets::{masked, unmask};
use ogham_storage::Store;
use ogham_types::json::Node;
use ogham_types::{Budget, Error, ErrorKind, Result, quoted};
use serde_json::Value as Json;
use tokio::sync::Mutex;

use self::feed::Feed;
pub use self::feed::Status;
use self::spec::Spec;

pub const DEFAULT_TIER: &str = "__default";
const MAX_LOOKUPS: usize = 1000;

/// A tier and a name.
pub type Key = (String, String);

pub struct Registry {
    store: Arc<Store>,
    access: Access,
    budget: Budget,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    specs: BTreeMap<Key, Json>,
    /// By name, with the spec that each runs.
    feeds: BTreeMap<String, (Json, Feed)>,
}

/// A lookup as the API shows it.
pub struct Shown {
    pub key: Key,
    pub spec: Json,
    /// `None` if a lookup of this name in another tier is the one that is served.
    pub status: Option<Status>,
}

impl Registry {
    /// The tables take their memory from `budget`.
    pub async fn start(store: Arc<Store>, access: Access, budget: Budget) -> Result<Self> {
        let mut state = State { specs: store.catalog().lookups().await?.into_iter().collect(), ..State::default() };
        let registry = Self { store, access, budget, state: Mutex::default() };
        registry.run_feeds(&mut state);
        Ok(Self { state: Mutex::new(state), ..registry })
    }

    pub async fn all(&self) -> Vec<Shown> {
        let state = self.state.lock().await;
        let show = |(key, spec): (&Key, &Json)| Shown {
            key: key.clone(),
            spec: masked(spec),
            status: state.feeds.get(&key.1).filter(|(running, _)| running == spec).map(|(_, feed)| feed.status()),
        };
        state.specs.iter().map(show).collect()
    }

    /// Adds or replaces all of these or none, and waits a little for them to load. Returns warnings.
    pub async fn put(&self, lookups: Vec<(Key, Node<'_>)>) -> Result<Vec<String>> {
        let (mut state, mut changes, mut warnings) = (self.state.lock().await, Vec::new(), Vec::new());
        for (key, node) in lookups {
            let (stored, mut json) = (state.specs.get(&key), node.json.clone());
            unmask(&mut json, stored)?;
            let node = Node::named(&json, node.path().to_owned());
            let (version, stored_version) =
                (node.required_str("version")?, stored.and_then(|stored| stored["version"].as_str()));
            if let Some(known) = stored_version.filter(|known| *known >= version && stored != Some(&json)) {
                let (version, known) = (quoted(version), quoted(known));
                return Err(node.error(format_args!("version {version} must sort after the stored one, {known}")));
            }
            if key.0.is_empty() || key.1.is_empty() {
                return Err(node.error("a lookup needs a tier and a name"));
            }
            Spec::from_json(&node, &self.access, &mut warnings)?;
            changes.push((key, Some(json)));
        }
        if state.specs.len() + changes.iter().filter(|(key, _)| !state.specs.contains_key(key)).count() > MAX_LOOKUPS {
            return Err(Error::limit(format!("there would be over {MAX_LOOKUPS} lookups; delete some")));
        }
        let names: Vec<String> = changes.iter().map(|((_, name), _)| name.clone()).collect();
        self.change(&mut state, changes).await?;
        let loads: Vec<_> = names.iter().map(|name| state.feeds[name].1.first_load()).collect();
        drop(state);
        warnings.extend(futures::future::join_all(loads).await.into_iter().flatten());
        Ok(warnings)
    }

    /// Deletes a lookup, or with no name a whole tier.
    pub async fn delete(&self, tier: &str, name: Option<&str>) -> Result<()> {
        let mut state = self.state.lock().await;
        let is_meant = |key: &&Key| key.0 == tier && name.is_none_or(|name| key.1 == name);
        let changes: Vec<_> = state.specs.keys().filter(is_meant).map(|key| (key.clone(), None)).collect();
        if changes.is_empty() {
            return Err(not_found(tier, name));
        }
        self.change(&mut state, changes).await
    }

    async fn change(&self, state: &mut State, changes: Vec<(Key, Option<Json>)>) -> Result<()> {
        self.store.catalog().change_lookups(&changes).await?;
        for (key, spec) in changes {
            state.specs.remove(&key);
            state.specs.extend(spec.map(|spec| (key, spec)));
        }
        self.run_feeds(state);
        Ok(())
    }

    /// A node serves every tier. Of lookups with one name, that of the default tier wins, and else that of the first.
    fn run_feeds(&self, State { specs, feeds }: &mut State) {
        let mut served: BTreeMap<&String, &Json> = BTreeMap::new();
        for ((tier, name), spec) in specs.iter() {
            if tier == DEFAULT_TIER || !served.contains_key(name) {
                served.insert(name, spec);
            }
        }
        feeds.retain(|name, (running, _)| served.get(name) == Some(&&*running));
        for name in self.store.lookups().names().iter().filter(|name| !served.contains_key(name)) {
            self.store.lookups().change(name, |table| *table = None);
        }
        for (name, json) in served {
            feeds.entry(name.clone()).or_insert_with(|| {
                let spec = Spec::from_json(&Node::root(json), &self.access, &mut Vec::new());
                (json.clone(), Feed::start(name, spec, self.store.clone(), self.budget.clone()))
            });
        }
    }
}

pub fn not_found(tier: &str, name: Option<&str>) -> Error {
    let lookup = name.map(|name| format!("lookup {} in ", quoted(name))).unwrap_or_default();
    Error::new(ErrorKind::NotFound, format!("{lookup}tier {} not found", quoted(tier)))
}
