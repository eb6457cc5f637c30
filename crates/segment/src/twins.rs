//! Finding a string column whose rows are alike and differ just where an earlier one's do, as a customer's name and
//! address are. It then needs no ids of its own, only a translation of the other's.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::dictionary::NULL_ID;
use crate::footer::Part;
use crate::packed::{BLOCK_ROWS, Packed, Rows};

/// Columns with fewer strings are the ones most grouped and filtered by, and their ids are short.
const MIN_IDS: usize = 1024;
/// A translation pays only if each id is used about this often.
const MIN_USES: usize = 4;
const MAX_REMEMBERED: usize = 8;
const UNSEEN: u32 = u32::MAX;

/// The latest candidates: how many ids each has, its ids, and where they are.
#[derive(Default)]
pub(crate) struct Twins(VecDeque<(usize, Packed, Part)>);

fn candidate(ids: Bytes, id_count: usize) -> Option<Packed> {
    (id_count >= MIN_IDS).then(|| Packed::open(ids).ok())?.filter(|ids| ids.len() >= MIN_USES * id_count)
}

impl Twins {
    pub fn remember(&mut self, ids: Bytes, id_count: usize, part: Part) {
        candidate(ids, id_count).into_iter().for_each(|ids| self.0.push_front((id_count, ids, part)));
        self.0.truncate(MAX_REMEMBERED);
    }

    /// The twin's ids, and the encoded translation.
    pub fn find(&self, ids: &Bytes, id_count: usize) -> Option<(Part, Vec<u8>)> {
        let ids = candidate(ids.clone(), id_count)?;
        let mut alike = self.0.iter().filter(|(count, earlier, _)| (*count, earlier.len()) == (id_count, ids.len()));
        alike.find_map(|(_, earlier, part)| Some((*part, Packed::encode_plain(&translation(earlier, &ids, id_count)?))))
    }
}

fn translation(from: &Packed, to: &Packed, id_count: usize) -> Option<Vec<u32>> {
    let mut ids = vec![UNSEEN; id_count];
    ids[NULL_ID as usize] = NULL_ID;
    for start in (0..from.len()).step_by(BLOCK_ROWS) {
        let rows = Rows::Range(start..from.len().min(start + BLOCK_ROWS));
        for (code, id) in from.read_above(0, &rows).into_iter().zip(to.read_above(0, &rows)) {
            let known = std::mem::replace(&mut ids[code as usize], id);
            if known != id && (known != UNSEEN || id == NULL_ID) {
                return None;
            }
        }
    }
    (!ids.contains(&UNSEEN)).then_some(ids)
}
