//! The kernels in AVX2: eight codes at a time, each shuffled into a 32-bit lane and shifted down.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

struct Unpacker {
    shuffle: __m256i,
    shifts: __m256i,
    keep: __m256i,
    width: usize,
}

impl Unpacker {
    #[target_feature(enable = "avx2")]
    fn new(width: u32) -> Self {
        // The upper four codes are loaded from the byte in which the fifth starts.
        let first_bits: [u32; 8] = std::array::from_fn(|i| i as u32 * width - if i < 4 { 0 } else { width / 2 * 8 });
        Self {
            shuffle: bytemuck::cast(first_bits.map(|bit| bit / 8 * 0x0101_0101 + 0x0302_0100)),
            shifts: bytemuck::cast(first_bits.map(|bit| bit % 8)),
            keep: _mm256_set1_epi32((u32::MAX >> (32 - width)) as i32),
            width: width as usize,
        }
    }

    /// # Safety
    /// `packed` holds the `index`-th run of eight codes, and 32 bytes from its start.
    #[target_feature(enable = "avx2")]
    #[inline]
    unsafe fn eight(&self, packed: &[u8], index: usize) -> __m256i {
        // SAFETY: both loads of 16 bytes start at most 16 bytes into the run.
        let bytes = unsafe {
            let start = packed.as_ptr().add(index * self.width);
            _mm256_loadu2_m128i(start.add(self.width / 2).cast(), start.cast())
        };
        _mm256_and_si256(_mm256_srlv_epi32(_mm256_shuffle_epi8(bytes, self.shuffle), self.shifts), self.keep)
    }
}

/// # Safety
/// `packed` holds a group for each of `out`, and the padding.
#[target_feature(enable = "avx2")]
pub unsafe fn unpack(packed: &[u8], width: u32, out: &mut [[u32; 64]]) {
    let unpacker = Unpacker::new(width);
    for (index, codes) in out.as_flattened_mut().as_chunks_mut::<8>().0.iter_mut().enumerate() {
        // SAFETY: the caller checked the length.
        *codes = bytemuck::cast(unsafe { unpacker.eight(packed, index) });
    }
}

/// # Safety
/// `packed` holds a group for each word of `mask`, and the padding.
#[target_feature(enable = "avx2")]
pub unsafe fn select(packed: &[u8], width: u32, low: u32, span: u32, mask: &mut [u64]) {
    let unpacker = Unpacker::new(width);
    let (low, span) = (_mm256_set1_epi32(low as i32), _mm256_set1_epi32(span as i32));
    for (group, word) in mask.iter_mut().enumerate() {
        for run in 0..8 {
            // SAFETY: the caller checked the length.
            let above_low = _mm256_sub_epi32(unsafe { unpacker.eight(packed, group * 8 + run) }, low);
            let inside = _mm256_cmpeq_epi32(_mm256_min_epu32(above_low, span), above_low);
            *word |= (_mm256_movemask_ps(_mm256_castsi256_ps(inside)) as u64) << (run * 8);
        }
    }
}
