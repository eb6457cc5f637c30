//! The loops over bit-packed codes. Each has a plain form and SIMD twins, chosen at run time.
//!
//! Codes lie back to back, least significant bit first, in groups of 64. Kernels may read, and ignore, up to
//! [`PADDING_BYTES`] past the last group.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod plain;

use std::sync::LazyLock;

pub(crate) use plain::{code_at, pack};

pub const PADDING_BYTES: usize = 64;

/// The narrowest width of at least `bits` that codes may have. Up to 32, a code spans four bytes at most, and
/// beyond that eight.
pub fn storable_width(bits: u32) -> u32 {
    match bits {
        0..=26 => bits,
        27..=32 => bits.next_multiple_of(4),
        33..=56 => bits,
        _ => 64,
    }
}

/// An instruction set that this processor has: only [`Simd::available`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Simd(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
    Plain,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

#[allow(unsafe_code)]
impl Simd {
    /// From the narrowest to the widest.
    pub fn available() -> Vec<Self> {
        let levels = [
            Some(Level::Plain),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx2").then_some(Level::Avx2),
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx512vbmi")
                && is_x86_feature_detected!("avx512vbmi2")
                && is_x86_feature_detected!("popcnt"))
            .then_some(Level::Avx512),
        ];
        levels.into_iter().flatten().map(Self).collect()
    }

    pub fn widest() -> Self {
        static WIDEST: LazyLock<Simd> =
            LazyLock::new(|| Simd::available().pop().expect("the plain kernels run anywhere"));
        *WIDEST
    }

    /// Fills `out` with codes of 1 to 32 bits.
    pub fn unpack(self, packed: &[u8], width: u32, out: &mut [[u32; 64]]) {
        check(packed, width, out.len());
        match self.0 {
            Level::Plain => plain::unpack(packed, width, out),
            // SAFETY: `available` found the instructions, and `check` the length.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2::unpack(packed, width, out) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512::unpack(packed, width, out) },
        }
    }

    /// Sets the bit of each code from `low` to `high`, which both fit the width, and leaves the other bits.
    pub fn select(self, packed: &[u8], width: u32, low: u32, high: u32, mask: &mut [u64]) {
        check(packed, width, mask.len());
        let span = high - low;
        match self.0 {
            Level::Plain => plain::select(packed, width, low, span, mask),
            // SAFETY: `available` found the instructions, and `check` the length.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2::select(packed, width, low, span, mask) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512::select(packed, width, low, span, mask) },
        }
    }

    /// Appends `first + i` for each bit `i` that is set.
    pub fn positions(self, mask: &[u64], first: u32, out: &mut Vec<u32>) {
        match self.0 {
            // SAFETY: `available` found the instructions.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512::positions(mask, first, out) },
            _ => plain::positions(mask, first, out),
        }
    }
}

fn check(packed: &[u8], width: u32, groups: usize) {
    assert!((1..=32).contains(&width) && storable_width(width) == width);
    assert!(packed.len() >= groups * 8 * width as usize + PADDING_BYTES);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_agrees_with_a_simple_loop_at_every_width() {
        let mut random = fastrand::Rng::with_seed(1);
        for (simd, bits) in Simd::available().into_iter().flat_map(|simd| (1..=32).map(move |bits| (simd, bits))) {
            let (width, largest) = (storable_width(bits), u32::MAX >> (32 - bits));
            let codes: Vec<u32> = (0..192).map(|_| random.u32(0..=largest)).collect();
            let mut packed = Vec::new();
            pack(codes.iter().map(|&code| code.into()), width, &mut packed);
            packed.extend([0xff; PADDING_BYTES]);

            let mut unpacked = [[0; 64]; 3];
            simd.unpack(&packed, width, &mut unpacked);
            assert_eq!(unpacked.as_flattened(), codes, "{simd:?} at {width} bits");

            for (low, high) in [(0, largest), (codes[5], codes[5]), (codes[0].min(codes[1]), codes[0].max(codes[1]))] {
                let (mut mask, mut found) = ([0; 3], Vec::new());
                simd.select(&packed, width, low, high, &mut mask);
                simd.positions(&mask, 0, &mut found);
                let expected: Vec<u32> = (0..192).filter(|&row| (low..=high).contains(&codes[row as usize])).collect();
                assert_eq!(found, expected, "{simd:?} at {width} bits");
            }
        }
    }
}
