//! Searching short texts eight bytes at a time, where a call to `memchr` would cost more than the search.

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// Marks the first byte of a word that is below `limit`, which is at most 128. It may mark later bytes too.
#[inline(always)]
pub(crate) fn bytes_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7)
}

#[inline(always)]
pub(crate) fn bytes_equal(word: u64, byte: u8) -> u64 {
    bytes_below(word ^ (ONES * u64::from(byte)), 1)
}

/// The position of the first byte that `mark` marks, or else the length.
#[inline(always)]
pub(crate) fn find_byte(text: &[u8], mark: impl Fn(u64) -> u64) -> usize {
    let (words, rest) = text.as_chunks::<8>();
    for (index, &word) in words.iter().enumerate() {
        let marks = mark(u64::from_le_bytes(word));
        if marks != 0 {
            return index * 8 + marks.trailing_zeros() as usize / 8;
        }
    }
    let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    words.len() * 8 + rest.len().min(mark(last).trailing_zeros() as usize / 8)
}

/// Visits the position of each `byte`. Gathering 64 at a time leaves few branches that cannot be foreseen.
#[inline(always)]
pub(crate) fn for_each_byte(text: &[u8], byte: u8, mut visit: impl FnMut(usize)) {
    let ((whole, rest), mut last) = (text.as_chunks::<64>(), [!byte; 64]);
    last[..rest.len()].copy_from_slice(rest);
    for (index, block) in whole.iter().chain([&last]).enumerate() {
        let flags = block.map(|own| u8::from(own == byte));
        let gather = |eight: [u8; 8]| (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
        let mut marks = u64::from_le_bytes(std::array::from_fn(|word| gather(flags.as_chunks().0[word])));
        while marks != 0 {
            visit(index * 64 + marks.trailing_zeros() as usize);
            marks &= marks - 1;
        }
    }
}
