//! Sorting byte strings eight bytes at a time, so that comparisons touch no text.

/// The positions from 0 to `count` in order of their bytes. Those that are the same keep their order.
pub fn sorted_order<'a>(count: usize, bytes: impl Fn(u32) -> &'a [u8]) -> Vec<u32> {
    let mut keyed: Vec<(u64, u32)> = (0..count as u32).map(|position| (0, position)).collect();
    let mut pending = vec![(0..keyed.len(), 0)];
    while let Some((range, depth)) = pending.pop() {
        let (mut start, run) = (range.start, &mut keyed[range]);
        if run.len() <= 4 || run.iter().all(|&(_, position)| bytes(position).len() <= depth) {
            run.sort_unstable_by_key(|&(_, position)| (bytes(position), position));
            continue;
        }
        for (key, position) in run.iter_mut() {
            let rest = bytes(*position).get(depth..).unwrap_or_default();
            *key = u64::from_be_bytes(
                rest.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|i| *rest.get(i).unwrap_or(&0))),
            );
        }
        run.sort_unstable_by_key(|&(key, _)| key);
        for ties in run.chunk_by(|a, b| a.0 == b.0) {
            if ties.len() > 1 {
                pending.push((start..start + ties.len(), depth + 8));
            }
            start += ties.len();
        }
    }
    keyed.into_iter().map(|(_, position)| position).collect()
}
