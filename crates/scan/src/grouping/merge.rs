//! Bringing the threads' groups together: at once if they are few, and else a part at a time on every idle core.

use ogham_types::Result;

use super::partial::Partial;
use super::pass::{CACHED_GROUPS, Pass, Worker};

/// How many groups are handed over at a time.
const BATCH_GROUPS: usize = 8192;

impl Pass<'_> {
    /// Hands over each finished group once, and returns the states that the threads worked on.
    pub fn merge<S: Send>(
        &self,
        workers: Vec<Worker>,
        start: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, &Partial, &[u32]) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let scan = self.context.scan;
        let (partials, backlogs): (Vec<_>, Vec<_>) =
            workers.into_iter().map(|worker| (worker.partial, worker.backlog)).unzip();
        let (partials, backlogs) = (absorb_small(partials)?, Vec::from_iter(backlogs.into_iter().flatten()));
        let visit = |state: &mut S, partial: &Partial, groups: Vec<u32>| {
            scan.cancel.check()?;
            groups.chunks(BATCH_GROUPS).try_for_each(|groups| visit(state, partial, groups))
        };

        let is_aligned = partials.len() == 1 || partials.iter().all(|partial| partial.table.is_flat());
        if backlogs.is_empty() && is_aligned {
            let len = partials[0].table.len();
            return scan.workers.fold(len.div_ceil(CACHED_GROUPS), len > 4 * CACHED_GROUPS, start, |state, task| {
                let range = task * CACHED_GROUPS..len.min((task + 1) * CACHED_GROUPS);
                if let [only] = &partials[..] {
                    return visit(state, only, only.used_groups(range));
                }
                let mut merged = self.inputs.flat_partial(range.clone());
                partials.iter().try_for_each(|partial| merged.absorb(partial, &partial.used_groups(range.clone())))?;
                visit(state, &merged, merged.all_groups())
            });
        }

        let divided = scan.workers.map(partials.len(), true, |index| {
            let groups = partials[index].all_groups();
            let mut divided = self.division.divide(&partials[index].table.keys(&groups));
            divided.positions.iter_mut().for_each(|position| *position = groups[*position as usize]);
            Ok(divided)
        })?;
        scan.workers.fold(self.division.parts, true, start, |state, part| {
            let sizes = backlogs
                .iter()
                .map(|backlog| backlog.rows_in(part))
                .chain(divided.iter().map(|groups| groups.part(part).len()));
            let mut merged = self.take_part(part, sizes.sum());
            partials
                .iter()
                .zip(&divided)
                .try_for_each(|(partial, groups)| merged.absorb(partial, groups.part(part)))?;
            backlogs.iter().try_for_each(|backlog| backlog.feed(part, &mut merged, &self.inputs, self.division))?;
            visit(state, &merged, merged.all_groups())
        })
    }
}

/// Merges into the largest those that are not worth sharing out.
fn absorb_small(mut partials: Vec<Partial>) -> Result<Vec<Partial>> {
    partials.sort_by_key(|partial| partial.table.len());
    let mut largest = partials.pop().expect("the caller's thread has a state");
    for small in partials.extract_if(.., |partial| partial.table.len() <= 2 * CACHED_GROUPS) {
        largest.absorb(&small, &small.all_groups())?;
    }
    partials.push(largest);
    Ok(partials)
}
