//! Crashing on purpose, on either side of each durable step, for tests.

/// In a debug build started with `OGHAM_FAIL_POINT=name:n`, kills the process the `n`-th time that it gets here.
#[inline]
pub fn fail_point(name: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering};

    static CHOSEN: LazyLock<Option<(String, AtomicUsize)>> = LazyLock::new(|| {
        let setting = std::env::var("OGHAM_FAIL_POINT").ok()?;
        let (name, count) = setting.split_once(':')?;
        Some((name.to_owned(), AtomicUsize::new(count.parse().ok()?)))
    });
    if cfg!(debug_assertions)
        && let Some((chosen, left)) = &*CHOSEN
        && chosen == name
        && left.fetch_sub(1, Ordering::Relaxed) == 1
    {
        std::process::abort();
    }
}
