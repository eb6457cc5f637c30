//! Packing the digits of keys into 64-bit words.

use multiversion::multiversion;

/// How many values a digit can take; `None` for all of 64 bits.
pub(crate) type Radix = Option<u64>;

/// One part of the keys of a batch.
pub(crate) enum Digit {
    Constant(u32),
    Each(Vec<u32>),
    Wide(Vec<u64>),
}

impl Digit {
    /// Makes the digit of each row from that of the row that it was exploded from.
    pub fn repeat(&mut self, owners: &[u32]) {
        match self {
            Self::Constant(_) => {}
            Self::Each(codes) => *codes = owners.iter().map(|&owner| codes[owner as usize]).collect(),
            Self::Wide(codes) => *codes = owners.iter().map(|&owner| codes[owner as usize]).collect(),
        }
    }

    pub fn into_each(self, rows: usize) -> Vec<u32> {
        match self {
            Self::Constant(code) => vec![code; rows],
            Self::Each(codes) => codes,
            Self::Wide(_) => unreachable!("cells are narrow"),
        }
    }
}

/// No flat array has more cells than this.
const MAX_CELLS: u64 = 1 << 23;

/// Where each digit goes.
#[derive(Clone)]
pub(crate) struct Layout {
    places: Vec<Place>,
    pub words: usize,
    /// How many keys there can be, if few enough for a flat array.
    pub cells: Option<usize>,
}

#[derive(Clone)]
struct Place {
    word: usize,
    multiplier: u64,
    /// The radix, unless no digit follows in its word.
    modulus: Radix,
}

impl Layout {
    pub fn new(radixes: impl IntoIterator<Item = Radix>) -> Self {
        // How many values each word can take so far.
        let mut sizes: Vec<Radix> = Vec::new();
        let place = |radix: Radix| {
            let grown = |size: &Radix| (*size)?.checked_mul(radix?);
            let word = sizes.iter().position(|size| grown(size).is_some()).unwrap_or(sizes.len());
            if word == sizes.len() {
                sizes.push(Some(1));
            }
            let multiplier = sizes[word].expect("the word has room");
            sizes[word] = grown(&sizes[word]);
            Place { word, multiplier, modulus: radix }
        };
        let mut places: Vec<Place> = radixes.into_iter().map(place).collect();
        for word in 0..sizes.len() {
            places.iter_mut().rfind(|place| place.word == word).expect("each word has a digit").modulus = None;
        }
        let cells = match sizes[..] {
            [] => Some(1),
            [Some(size)] if size <= MAX_CELLS => Some(size as usize),
            _ => None,
        };
        Self { places, words: sizes.len().max(1), cells }
    }

    /// The cell of each row, for a layout that has cells.
    pub fn pack_cells(&self, digits: Vec<Digit>) -> Digit {
        let (mut constant, mut cells) = (0, None::<Vec<u32>>);
        for (digit, place) in digits.into_iter().zip(&self.places) {
            let multiplier = place.multiplier as u32;
            match (digit, &mut cells) {
                (Digit::Constant(code), _) => constant += code * multiplier,
                (Digit::Each(codes), None) if multiplier == 1 => cells = Some(codes),
                (Digit::Each(codes), _) => {
                    add_multiples(cells.get_or_insert_with(|| vec![0; codes.len()]), &codes, multiplier)
                }
                (Digit::Wide(_), _) => unreachable!("a wide digit leaves no cells"),
            }
        }
        let Some(mut cells) = cells else { return Digit::Constant(constant) };
        if constant != 0 {
            cells.iter_mut().for_each(|cell| *cell += constant);
        }
        Digit::Each(cells)
    }

    /// The words of each row, one row after another.
    pub fn pack_words(&self, digits: Vec<Digit>, rows: usize) -> Vec<u64> {
        let mut keys = vec![0; rows * self.words];
        for (digit, place) in digits.into_iter().zip(&self.places) {
            match digit {
                Digit::Constant(0) => {}
                Digit::Wide(codes) => add_to_words(&mut keys, self.words, place, &codes),
                narrow => add_to_words(&mut keys, self.words, place, &narrow.into_each(rows)),
            }
        }
        keys
    }

    /// Each digit of the keys, in order.
    pub fn unpack(&self, keys: &[u64]) -> impl Iterator<Item = Vec<u64>> {
        self.places.iter().map(|place| {
            let words = keys.chunks_exact(self.words).map(|key| key[place.word]);
            match (place.multiplier, place.modulus) {
                (1, None) => words.collect(),
                (1, Some(modulus)) => words.map(|word| word % modulus).collect(),
                (multiplier, None) => words.map(|word| word / multiplier).collect(),
                (multiplier, Some(modulus)) => words.map(|word| word / multiplier % modulus).collect(),
            }
        })
    }
}

#[multiversion(targets = "simd")]
fn add_to_words<T: Copy + Into<u64>>(keys: &mut [u64], words: usize, place: &Place, codes: &[T]) {
    let (word, multiplier) = (place.word, place.multiplier);
    match words {
        1 => keys.iter_mut().zip(codes).for_each(|(key, &code)| *key += code.into() * multiplier),
        _ => keys.chunks_exact_mut(words).zip(codes).for_each(|(key, &code)| key[word] += code.into() * multiplier),
    }
}

#[multiversion(targets = "simd")]
pub(crate) fn add_multiples(cells: &mut [u32], codes: &[u32], multiplier: u32) {
    cells.iter_mut().zip(codes).for_each(|(cell, code)| *cell += code * multiplier);
}
