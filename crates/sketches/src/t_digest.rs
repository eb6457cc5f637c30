//! The t-digest. Druid keeps it in the verbose bytes of the reference implementation, which the library only reads.
//!
//! ```text
//! i32 1 | f64 least | f64 greatest | f64 compression | i32 n | n × (f64 weight, f64 mean)      big-endian
//! ```

use bytes::{Buf, BufMut};
use datasketches::tdigest::TDigestMut;
use ogham_types::{Result, SketchKind, Value};

use crate::reading::doubles;
use crate::tally::Distribution;
use crate::{Reading, malformed};

pub(crate) type TDigest = TDigestMut;

impl Distribution for TDigest {
    fn new(compression: u32) -> Self {
        Self::new(compression as u16).expect("the size was checked")
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        // The library refuses a digest of the reference implementation that has no centroid.
        match (bytes, bytes.len()) {
            ([0, 0, 0, 1, .., 0, 0, 0, 0], 32) | ([0, 0, 0, 2, .., 0, 0], 30) => Ok(Self::default()),
            _ => Self::deserialize(bytes).map_err(|error| malformed(SketchKind::TDigest, error)),
        }
    }

    fn insert(&mut self, value: f64) {
        self.update(value);
    }

    fn include(&mut self, other: &Self) {
        self.merge(other);
    }

    fn count(&self) -> u64 {
        self.total_weight()
    }

    fn into_bytes(mut self) -> Vec<u8> {
        let (min, max) = (self.min_value().unwrap_or(f64::INFINITY), self.max_value().unwrap_or(f64::NEG_INFINITY));
        // In the library's own bytes, the centroids of two or more values follow 32 bytes of preamble.
        let centroids: Vec<(f64, f64)> = match self.total_weight() {
            0 => Vec::new(),
            1 => vec![(min, 1.0)],
            _ => self.serialize()[32..].chunks(16).map(|mut one| (one.get_f64_le(), one.get_u64_le() as f64)).collect(),
        };
        let mut bytes = Vec::new();
        bytes.put_i32(1);
        [min, max, self.k().into()].into_iter().for_each(|field| bytes.put_f64(field));
        bytes.put_i32(centroids.len() as i32);
        centroids.into_iter().flat_map(|(mean, weight)| [weight, mean]).for_each(|field| bytes.put_f64(field));
        bytes
    }

    fn size_bytes(&self) -> usize {
        self.estimated_size()
    }
}

pub(crate) fn read(reading: &Reading, bytes: &[u8]) -> Result<Value> {
    let digest = <TDigest as Distribution>::parse(bytes)?.freeze();
    let at = |&share: &f64| digest.quantile(share).ok().flatten().unwrap_or(f64::NAN);
    Ok(match reading {
        Reading::Quantile(share) => at(share).into(),
        Reading::Quantiles(shares) => doubles(shares.iter().map(at)),
        _ => (digest.total_weight() as i64).into(),
    })
}
