//! What a query has built from the large dictionaries of its segments is likely to be wanted of the others too.

use std::sync::Arc;

use ogham_functions::Expr;
use ogham_functions::aggregate::Aggregate;
use ogham_segment::{ColumnReader, Segment};
use ogham_types::Result;

use crate::{Scan, Vocabulary};

const LARGE_BYTES: usize = 512 << 10;

pub struct ReadAhead {
    vocabulary: Vocabulary,
    column: String,
    need: Need,
}

#[derive(Debug)]
enum Need {
    SharedIds,
    Entries,
    /// Its one column is the entry.
    Hashes(Expr),
}

impl Scan {
    /// To be asked after a grouping. Each need is named once.
    pub fn needs(&self, aggregates: &[Aggregate], vocabulary: &Vocabulary) -> Vec<ReadAhead> {
        let (mut needs, Some(sample)) = (Vec::new(), self.segments.get(self.segments.len() / 2)) else {
            return Vec::new();
        };
        for (index, column) in self.columns.iter().map(|column| &column.name).enumerate() {
            let is_large = sample.segment.dictionary_bytes(column) >= LARGE_BYTES;
            let Some(Ok(Some(ColumnReader::Strings(strings)))) = is_large.then(|| sample.segment.column(column)) else {
                continue;
            };
            let args = aggregates.iter().flat_map(|aggregate| &aggregate.args);
            let hashes = args.filter(|arg| arg.as_hash_of_column().is_some() && arg.reads(index));
            let own = (vocabulary.known(column).map(|_| Need::SharedIds).into_iter())
                .chain(strings.dictionary().is_decoded().then_some(Need::Entries))
                .chain(hashes.map(|hash| Need::Hashes(hash.gather_columns(&mut Vec::new()))))
                .filter(|need| vocabulary.is_news(format!("{need:?} of {column}")));
            needs.extend(own.map(|need| ReadAhead { vocabulary: vocabulary.clone(), column: column.clone(), need }));
        }
        needs
    }
}

impl ReadAhead {
    /// False once most of the memory for caches is spent.
    pub fn read(&self, segment: &Segment) -> Result<bool> {
        let Self { vocabulary, column, need } = self;
        if !vocabulary.has_room() {
            return Ok(false);
        }
        let Some(ColumnReader::Strings(strings)) = segment.column(column)? else { return Ok(true) };
        let dictionary = strings.dictionary();
        match need {
            Need::Entries => drop(dictionary.entries()?),
            Need::Hashes(hash) => {
                let name = hash.as_hash_of_column().expect("it is a hash");
                dictionary.hashes(name, |entries| hash.evaluate(&[Arc::new(entries)], dictionary.id_count()))?;
            }
            Need::SharedIds => {
                let Some(ids) = vocabulary.known(column) else { return Ok(false) };
                ids.map_of(segment.name(), strings)?;
                vocabulary.settle(column, &ids);
            }
        }
        Ok(true)
    }
}
