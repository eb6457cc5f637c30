//! The packed-code kernels on each instruction set, in codes a second.

use divan::Bencher;
use divan::counter::ItemsCount;
use ogham_segment::kernels::{PADDING_BYTES, Simd};
use ogham_segment::{BLOCK_ROWS, BLOCK_WORDS};

fn main() {
    divan::main();
}

fn cases() -> Vec<(Simd, u32)> {
    Simd::available().into_iter().flat_map(|simd| [3, 11, 24].map(|width| (simd, width))).collect()
}

fn random_block(width: u32) -> Vec<u8> {
    (0..BLOCK_ROWS * width as usize / 8 + PADDING_BYTES).map(|_| fastrand::u8(..)).collect()
}

fn name(simd: Simd, width: u32) -> String {
    format!("{simd:?}, {width} bits")
}

fn names() -> Vec<String> {
    cases().into_iter().map(|(simd, width)| name(simd, width)).collect()
}

fn case(wanted: &str) -> (Simd, u32) {
    cases().into_iter().find(|&(simd, width)| name(simd, width) == wanted).expect("names come from cases")
}

#[divan::bench(args = names())]
fn unpack(bencher: Bencher, name: &str) {
    let (simd, width) = case(name);
    let (packed, mut out) = (random_block(width), [[0; 64]; BLOCK_WORDS]);
    bencher
        .counter(ItemsCount::new(BLOCK_ROWS))
        .bench_local(|| simd.unpack(&packed, width, divan::black_box(&mut out)));
}

#[divan::bench(args = names())]
fn select(bencher: Bencher, name: &str) {
    let (simd, width) = case(name);
    let (packed, mut mask) = (random_block(width), [0; BLOCK_WORDS]);
    bencher
        .counter(ItemsCount::new(BLOCK_ROWS))
        .bench_local(|| simd.select(&packed, width, 1, 5, divan::black_box(&mut mask)));
}
