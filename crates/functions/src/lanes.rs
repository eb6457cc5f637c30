//! Plain loops, compiled for each instruction set. Arrow's own are compiled for the oldest only.

use arrow::buffer::{BooleanBuffer, Buffer};
use multiversion::multiversion;

#[multiversion(targets = "simd")]
pub fn map_each<T: Copy, R, F: Fn(T) -> R>(values: &[T], apply: F) -> Vec<R> {
    let mut results = Vec::with_capacity(values.len());
    results.extend(values.iter().map(|&value| apply(value)));
    results
}

/// A bit for each value.
pub fn mark_each<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    packed(map_each(values, |value| u8::from(test(value))))
}

/// A bit for each byte, which is 0 or 1.
pub(crate) fn packed(mut bytes: Vec<u8>) -> BooleanBuffer {
    let len = bytes.len();
    bytes.resize(len.next_multiple_of(8), 0);
    // The product gathers the lowest bit of each byte in its top byte.
    let bits = map_each(bytes.as_chunks().0, |eight| {
        (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
    });
    BooleanBuffer::new(Buffer::from_vec(bits), 0, len)
}
