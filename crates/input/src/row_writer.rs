//! Adding rows whose fields come by name, as in JSON, Avro and Protobuf.

use hashbrown::HashMap;
use ogham_types::{Result, are_same};

use crate::{Cell, Fields, Records};

pub(crate) struct RowWriter<'a> {
    pub records: Records,
    fields: &'a Fields,
    keys: Vec<Key>,
    positions: HashMap<String, usize>,
    /// The key that is likely to come next. Rows mostly list their keys in one order, which spares hashing them.
    guess: usize,
    previous: usize,
}

struct Key {
    name: String,
    in_json: String,
    column: Option<usize>,
    follower: usize,
}

impl<'a> RowWriter<'a> {
    pub fn new(records: Records, fields: &'a Fields) -> Self {
        Self { records, fields, keys: Vec::new(), positions: HashMap::new(), guess: 0, previous: 0 }
    }

    /// The column for a field, if it is wanted.
    #[inline]
    pub fn column(&mut self, name: &str) -> Result<Option<usize>> {
        let position = if self.keys.get(self.guess).is_some_and(|key| key.name == name) {
            self.guess
        } else {
            self.look_up(name)?
        };
        (self.previous, self.guess) = (position, self.keys[position].follower);
        Ok(self.keys[position].column)
    }

    /// If `json` starts with the key that is likely to come next, and a colon: the key's column and what follows.
    #[inline(always)]
    pub fn skip_likely_key<'b>(&mut self, json: &'b [u8]) -> Option<(Option<usize>, &'b [u8])> {
        let key = self.keys.get(self.guess)?;
        let (_, rest) =
            json.split_at_checked(key.in_json.len()).filter(|(start, _)| are_same(start, key.in_json.as_bytes()))?;
        (self.previous, self.guess) = (self.guess, key.follower);
        Some((key.column, rest))
    }

    fn look_up(&mut self, name: &str) -> Result<usize> {
        let position = self.positions.get(name).copied().unwrap_or(self.keys.len());
        if position == self.keys.len() {
            let column =
                self.records.column_for(name, self.fields.named.iter().position(|named| named == name), self.fields)?;
            self.keys.push(Key {
                name: name.to_owned(),
                in_json: format!("{}:", serde_json::Value::from(name)),
                column,
                follower: 0,
            });
            self.positions.insert(name.to_owned(), position);
        }
        self.keys[self.previous].follower = position;
        Ok(position)
    }

    /// Sets a field of the row that is being read. `cell` is called only if it is wanted.
    pub fn set(&mut self, name: &str, cell: impl FnOnce(&mut Records) -> Cell) -> Result<()> {
        if let Some(column) = self.column(name)? {
            let cell = cell(&mut self.records);
            self.records.set(column, cell);
        }
        Ok(())
    }
}
