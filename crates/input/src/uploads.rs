//! Files that clients have sent, kept until a task takes them or they grow old.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ogham_types::{Error, ErrorKind, Result, quoted};
use parking_lot::Mutex;

use crate::Input;

const LIFETIME: Duration = Duration::from_secs(3600);
/// Each holds a file open.
const MAX_UPLOADS: usize = 500;

#[derive(Clone, Default)]
pub struct Uploads(Arc<Mutex<HashMap<String, Input>>>);

impl Uploads {
    pub fn add(&self, id: String, input: Input) -> Result<()> {
        let mut uploads = self.0.lock();
        if uploads.len() >= MAX_UPLOADS {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("{MAX_UPLOADS} uploads are waiting; send fewer files at once, or put them in one zip archive"),
            ));
        }
        uploads.insert(id.clone(), input);
        let this = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(LIFETIME).await;
            this.remove(&id);
        });
        Ok(())
    }

    pub(crate) fn get(&self, id: &str) -> Result<Input> {
        let input = self.0.lock().get(id).cloned();
        input.ok_or_else(|| Error::invalid(format!("there is no upload {}; send the file again", quoted(id))))
    }

    /// A task that has been given it keeps it.
    pub fn remove(&self, id: &str) -> bool {
        self.0.lock().remove(id).is_some()
    }
}
