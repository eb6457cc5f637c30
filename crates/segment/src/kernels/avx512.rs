//! The kernels in AVX-512 with VBMI: codes are spread into the narrowest lanes that hold them, up to 64 at a time.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

/// How far ahead to ask for packed bytes. The processor's own prefetcher stops at each page's end.
const PREFETCH_BYTES: usize = 2048;

/// For one width and lane size: which byte goes where, which bit each output byte starts at, and the bits to keep.
#[derive(Clone, Copy)]
struct Spread([[u8; 64]; 3]);

const fn spreads(lane_bytes: usize) -> [Spread; 33] {
    let mut all = [Spread([[0; 64]; 3]); 33];
    let mut width = 1;
    while width <= lane_bytes * 8 {
        let mut byte = 0;
        while byte < 64 {
            let (in_word, in_lane) = (byte % 8, byte % lane_bytes);
            let first_bit = byte / 8 * (8 / lane_bytes) * width;
            all[width].0[0][byte] = (first_bit / 8 + in_word) as u8;
            all[width].0[1][byte] = (first_bit % 8 + in_word / lane_bytes * width + in_lane * 8) as u8;
            all[width].0[2][byte] = (((1_u64 << width) - 1) >> (in_lane * 8)) as u8;
            byte += 1;
        }
        width += 1;
    }
    all
}

static INTO_8_BITS: [Spread; 33] = spreads(1);
static INTO_16_BITS: [Spread; 33] = spreads(2);
static INTO_32_BITS: [Spread; 33] = spreads(4);

/// # Safety
/// `packed` holds 64 bytes from `offset`.
#[target_feature(enable = "avx512bw,avx512vbmi")]
#[inline]
unsafe fn load(packed: &[u8], offset: usize, spread: &Spread) -> __m512i {
    let [permutation, shifts, keep]: [__m512i; 3] = bytemuck::cast(spread.0);
    _mm_prefetch::<_MM_HINT_T0>(packed.as_ptr().wrapping_add(offset + PREFETCH_BYTES).cast());
    // SAFETY: the caller checked the length.
    let bytes = unsafe { _mm512_loadu_si512(packed.as_ptr().add(offset).cast()) };
    _mm512_and_si512(_mm512_multishift_epi64_epi8(shifts, _mm512_permutexvar_epi8(permutation, bytes)), keep)
}

/// # Safety
/// `packed` holds a group for each of `out`, and the padding.
#[target_feature(enable = "avx512bw,avx512vbmi")]
pub unsafe fn unpack(packed: &[u8], width: u32, out: &mut [[u32; 64]]) {
    let width = width as usize;
    let spread = INTO_32_BITS[width];
    for (index, codes) in out.as_flattened_mut().as_chunks_mut::<16>().0.iter_mut().enumerate() {
        // SAFETY: the offset lies within the groups, and the padding follows them.
        *codes = bytemuck::cast(unsafe { load(packed, index * 2 * width, &spread) });
    }
}

/// # Safety
/// `packed` holds a group for each word of `mask`, and the padding.
#[target_feature(enable = "avx512bw,avx512vbmi")]
pub unsafe fn select(packed: &[u8], width: u32, low: u32, span: u32, mask: &mut [u64]) {
    let width = width as usize;
    macro_rules! in_lanes {
        ($lanes:literal, $spreads:ident, $splat:ident, $subtract:ident, $at_most:ident) => {{
            let (spread, low, span) = ($spreads[width], $splat(low as _), $splat(span as _));
            for (group, word) in mask.iter_mut().enumerate() {
                for first in (0..64).step_by($lanes) {
                    // SAFETY: the offset lies within the groups, and the padding follows them.
                    let codes = unsafe { load(packed, (group * 64 + first) / 8 * width, &spread) };
                    *word |= u64::from($at_most($subtract(codes, low), span)) << first;
                }
            }
        }};
    }
    match width {
        ..=8 => in_lanes!(64, INTO_8_BITS, _mm512_set1_epi8, _mm512_sub_epi8, _mm512_cmple_epu8_mask),
        9..=16 => in_lanes!(32, INTO_16_BITS, _mm512_set1_epi16, _mm512_sub_epi16, _mm512_cmple_epu16_mask),
        _ => in_lanes!(16, INTO_32_BITS, _mm512_set1_epi32, _mm512_sub_epi32, _mm512_cmple_epu32_mask),
    }
}

#[target_feature(enable = "avx512bw,avx512vbmi2,popcnt")]
pub fn positions(mask: &[u64], first: u32, out: &mut Vec<u32>) {
    out.reserve(mask.len() * 64);
    let mut length = out.len();
    let (start, mut rows) = (out.as_mut_ptr(), _mm512_set1_epi32(first as i32));
    let each_place = bytemuck::cast(std::array::from_fn::<u8, 64, _>(|place| place as u8));
    let is_dense = mask.iter().map(|word| word.count_ones() as usize).sum::<usize>() > mask.len() * 10;
    for &word in mask {
        let (places, count) = (_mm512_maskz_compress_epi8(word, each_place), word.count_ones() as usize);
        let [first, rest @ ..]: [__m128i; 4] = bytemuck::cast(places);
        let store = |quarter: usize, places: __m128i| {
            // SAFETY: room for 64 positions was reserved for each word, and no more than that are kept.
            unsafe {
                _mm512_storeu_si512(
                    start.add(length + quarter * 16).cast(),
                    _mm512_add_epi32(rows, _mm512_cvtepu8_epi32(places)),
                )
            }
        };
        store(0, first);
        if is_dense || count > 16 {
            (1..).zip(rest).for_each(|(quarter, places)| store(quarter, places));
        }
        length += count;
        rows = _mm512_add_epi32(rows, _mm512_set1_epi32(64));
    }
    // SAFETY: every position up to `length` was written above.
    unsafe { out.set_len(length) };
}
