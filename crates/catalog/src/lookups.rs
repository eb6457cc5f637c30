//! The specs of lookups, by tier and name.

use ogham_types::Result;
use serde_json::Value as Json;

use crate::{Catalog, begin, failed, from_json, to_json};

impl Catalog {
    pub async fn lookups(&self) -> Result<Vec<((String, String), Json)>> {
        let select = sqlx::query_as::<_, (String, String, String)>("SELECT tier, name, spec FROM lookups");
        let rows = select.fetch_all(&self.readers).await.map_err(failed)?;
        rows.into_iter().map(|(tier, name, spec)| Ok(((tier, name), from_json(&spec)?))).collect()
    }

    /// Sets each lookup, or deletes it if it has no spec: all or none.
    pub async fn change_lookups(&self, changes: &[((String, String), Option<Json>)]) -> Result<()> {
        let mut tx = begin(&self.writer).await?;
        for ((tier, name), spec) in changes {
            let delete = sqlx::query("DELETE FROM lookups WHERE tier = $1 AND name = $2");
            delete.bind(tier).bind(name).execute(&mut *tx).await.map_err(failed)?;
            if let Some(spec) = spec {
                let insert = sqlx::query("INSERT INTO lookups (tier, name, spec) VALUES ($1, $2, $3)");
                insert.bind(tier).bind(name).bind(to_json(spec)).execute(&mut *tx).await.map_err(failed)?;
            }
        }
        tx.commit().await.map_err(failed)
    }
}
