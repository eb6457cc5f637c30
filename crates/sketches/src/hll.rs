//! The HLL sketch of DataSketches.
//!
//! Values are hashed to coupons apart from being added, so that a string is hashed once for all its rows. The library
//! takes no ready-made coupon, so they are gathered here and handed to it as a sketch.

use datasketches::hll::{self, HllSketch, HllUnion};
use hashbrown::HashSet;
use murmur3::murmur3_x64_128_of_slice;
use ogham_types::{Result, SketchKind, Value};

use crate::reading::{deviations, doubles};
use crate::{Encoding, HllType, Item, Reading, Recipe, Sketch, malformed};

const SEED: u32 = 9001;
const SLOT_BITS: u32 = 26;
const FAMILY: u8 = 7;
const IS_COMPACT: u8 = 8;
const IS_OUT_OF_ORDER: u8 = 16;
const LIST_COUPONS: usize = 7;

pub(crate) struct Hll {
    lg_k: u8,
    encoding: Encoding,
    target: hll::HllType,
    /// Coupons are kept while they are few, which keeps the count all but exact.
    coupons: HashSet<u32>,
    registers: Vec<u8>,
    merged: Option<HllUnion>,
}

/// A rank above the bits of a slot. Java ignores empty text.
pub(crate) fn coupon(item: Item, encoding: Encoding) -> Option<u32> {
    let hash =
        item.with_bytes(encoding, |bytes| (!bytes.is_empty()).then(|| murmur3_x64_128_of_slice(bytes, SEED)))??;
    Some((hash.leading_zeros().min(62) + 1) << SLOT_BITS | hash as u32 & ((1 << SLOT_BITS) - 1))
}

#[inline(always)]
fn raise(registers: &mut [u8], coupon: u32) {
    let (register, rank) = (&mut registers[coupon as usize & (registers.len() - 1)], (coupon >> SLOT_BITS) as u8);
    if rank > *register {
        *register = rank;
    }
}

fn parse(bytes: &[u8]) -> Result<HllSketch> {
    // The library adds the least register to the others without a check.
    if let [10, _, _, _, _, _, least @ 64..=u8::MAX, ..] = bytes {
        return Err(malformed(SketchKind::Hll, format_args!("no register can be {least}")));
    }
    HllSketch::deserialize(bytes).map_err(|error| malformed(SketchKind::Hll, error))
}

impl Hll {
    pub fn new(recipe: &Recipe) -> Self {
        let target = match recipe.hll_type {
            HllType::FourBits => hll::HllType::Hll4,
            HllType::SixBits => hll::HllType::Hll6,
            HllType::EightBits => hll::HllType::Hll8,
        };
        let (lg_k, encoding) = (recipe.size as u8, recipe.encoding);
        Self { lg_k, encoding, target, coupons: HashSet::new(), registers: Vec::new(), merged: None }
    }

    fn union(&self) -> HllUnion {
        HllUnion::new(self.lg_k).expect("the size was checked")
    }

    fn keep(&mut self, coupon: u32) {
        self.coupons.insert(coupon);
        // Java turns to registers at the same count.
        if self.coupons.len() > LIST_COUPONS.max(3 << self.lg_k >> 5) {
            self.registers = vec![0; 1 << self.lg_k];
            std::mem::take(&mut self.coupons).into_iter().for_each(|coupon| raise(&mut self.registers, coupon));
        }
    }

    fn list_image(&self, coupons: &[u32]) -> Vec<u8> {
        let preamble = [2, 1, FAMILY, self.lg_k, 3, IS_COMPACT, coupons.len() as u8, 0];
        preamble.into_iter().chain(coupons.iter().flat_map(|coupon| coupon.to_le_bytes())).collect()
    }

    /// An `HLL_8` sketch, which is marked out of order since it has no running estimate.
    fn register_image(&self) -> Vec<u8> {
        let mut image = vec![10, 1, FAMILY, self.lg_k, 0, IS_COMPACT | IS_OUT_OF_ORDER, 0, 0b1010];
        let sum = |is_high: bool| {
            let ranks = self.registers.iter().filter(|&&rank| (rank >= 32) == is_high);
            ranks.fold(0.0, |sum, &rank| sum + 1.0 / (1_u64 << rank) as f64)
        };
        let zeros = self.registers.iter().filter(|&&rank| rank == 0).count() as u32;
        image.extend([0.0, sum(false), sum(true)].into_iter().flat_map(f64::to_le_bytes));
        image.extend([zeros, 0].into_iter().flat_map(u32::to_le_bytes));
        image.extend(&self.registers);
        image
    }
}

impl Sketch for Hll {
    #[inline]
    fn add(&mut self, item: Item) {
        match if let Item::Hash(coupon) = item { Some(coupon) } else { coupon(item, self.encoding) } {
            Some(coupon) if self.registers.is_empty() => self.keep(coupon),
            Some(coupon) => raise(&mut self.registers, coupon),
            None => {}
        }
    }

    fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        let (sketch, mut union) = (parse(bytes)?, self.merged.take().unwrap_or_else(|| self.union()));
        union.update(&sketch);
        self.merged = Some(union);
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut union = self.union();
        self.merged.iter().for_each(|merged| union.update(&merged.to_sketch(hll::HllType::Hll8)));
        let mut coupons: Vec<u32> = self.coupons.iter().copied().collect();
        coupons.sort_unstable();
        let lists = coupons.chunks(LIST_COUPONS).map(|coupons| self.list_image(coupons));
        for image in lists.chain((!self.registers.is_empty()).then(|| self.register_image())) {
            union.update(&parse(&image).expect("the image was just made"));
        }
        union.serialize(self.target)
    }

    fn size_bytes(&self) -> usize {
        let merged = self.merged.as_ref().map_or(0, HllUnion::estimated_size);
        size_of::<Self>() + self.coupons.allocation_size() + self.registers.len() + merged
    }
}

pub(crate) fn read(reading: &Reading, bytes: &[u8]) -> Result<Value> {
    let sketch = parse(bytes)?;
    Ok(match *reading {
        Reading::Bounds(count) => {
            doubles([sketch.estimate(), sketch.lower_bound(deviations(count)), sketch.upper_bound(deviations(count))])
        }
        Reading::Summary => format!("{sketch:#?}").into(),
        _ => sketch.estimate().into(),
    })
}
