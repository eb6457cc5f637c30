//! Asking for memory before it is needed.

/// Starts to load `items[index]` into the processor's cache. An index out of range does no harm.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub fn prefetch<T>(items: &[T], index: usize) {
    // SAFETY: every x86-64 processor has the instruction, and it reads nothing that the program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(index).cast());
    }
}
