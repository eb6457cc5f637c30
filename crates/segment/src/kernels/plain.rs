//! The kernels without SIMD instructions of their own.

/// Appends codes of `width` bits, at least 1, and zeros up to a whole group of 64.
pub fn pack(codes: impl ExactSizeIterator<Item = u64>, mut width: u32, out: &mut Vec<u8>) {
    let (start, mut codes) = (out.len(), Vec::from_iter(codes));
    codes.resize(codes.len().next_multiple_of(64), 0);
    // Two narrow codes side by side are one code of twice the width.
    while width <= 28 {
        codes = codes.as_chunks().0.iter().map(|&[low, high]| low | high << width).collect();
        width *= 2;
    }
    let end = start + codes.len() * width as usize / 8;
    out.resize(end + 8, 0);
    let (bytes, mut next, mut pending, mut pending_bits) = (&mut out[..], start, 0_u64, 0);
    // Each is written with what is left of the last byte, so no branch asks whether a word is full.
    for code in codes {
        pending |= code << pending_bits;
        bytes[next..next + 8].copy_from_slice(&pending.to_le_bytes());
        let whole_bytes = (pending_bits + width) / 8;
        (next, pending, pending_bits) =
            (next + whole_bytes as usize, pending.unbounded_shr(whole_bytes * 8), (pending_bits + width) % 8);
    }
    out.truncate(end);
}

#[inline(always)]
pub fn code_at(packed: &[u8], width: u32, index: usize) -> u64 {
    let bit = index * width as usize;
    let word = u64::from_le_bytes(*packed[bit / 8..].first_chunk().expect("packed codes are padded"));
    (word >> (bit % 8)) & u64::MAX.unbounded_shr(64 - width)
}

pub fn unpack(packed: &[u8], width: u32, out: &mut [[u32; 64]]) {
    for (index, code) in out.as_flattened_mut().iter_mut().enumerate() {
        *code = code_at(packed, width, index) as u32;
    }
}

pub fn select(packed: &[u8], width: u32, low: u32, span: u32, mask: &mut [u64]) {
    for (group, word) in mask.iter_mut().enumerate() {
        for bit in 0..64 {
            let code = code_at(packed, width, group * 64 + bit) as u32;
            *word |= u64::from(code.wrapping_sub(low) <= span) << bit;
        }
    }
}

pub fn positions(mask: &[u64], first: u32, out: &mut Vec<u32>) {
    for (group, &(mut word)) in mask.iter().enumerate() {
        let base = first + group as u32 * 64;
        out.extend((0..word.count_ones()).map(|_| {
            let position = base + word.trailing_zeros();
            word &= word - 1;
            position
        }));
    }
}
