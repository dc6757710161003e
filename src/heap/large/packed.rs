//! Free packed mappings. Each waits in its bucket for the next block, or is unmapped in a run with its neighbours.

use super::bucket::Bucket;
use super::record::{Backing, Large, Stage};
use super::supply::{Acquired, Lists, Supply};
use crate::heap::list::List;
use crate::heap::space::policy::Pressure;
use crate::heap::space::reclaim::run_from;

impl Lists {
    /// Puts a free packed mapping in its bucket's list, or takes it out.
    fn set_listed(&mut self, large: &'static Large, is_listed: bool) {
        let Some(bucket) = large.bucket.get() else { return };
        if is_listed {
            bucket.packed.push_front(large);
        } else {
            bucket.packed.remove(large);
        }
        if bucket.key.group == 0 {
            let len = large.range().len() as isize;
            large.set_stage(if is_listed { Stage::Spare } else { Stage::Freed });
            self.spare.add(if is_listed { len } else { -len });
        }
    }
}

impl Supply {
    /// Lets a packed mapping that has been through the quarantine serve again.
    pub(super) fn list_packed(&self, large: &'static Large) {
        self.lists.lock().set_listed(large, true);
        self.unmap_spares(Pressure::Routine);
    }

    /// A free packed mapping of `bucket`.
    pub(super) fn take_packed(&self, bucket: &Bucket) -> Option<Acquired> {
        // Most buckets never have any, and so are spared the lock.
        bucket.packed.first()?;
        let large = self.with_lists(|lists| bucket.packed.first().inspect(|large| lists.set_listed(large, false)))?;
        let Backing::Covered(mut mapping) = core::mem::take(&mut *large.backing.lock()) else { return None };
        if mapping.uncover(&self.common.guards) {
            return Some((large, mapping));
        }
        *large.backing.lock() = Backing::Covered(mapping);
        self.list_packed(large);
        None
    }

    /// Unmaps the free packed mappings of a group other than 0, which so loses its hold on their addresses.
    pub fn unmap_group(&self, group: usize) {
        let (mut lists, doomed) = (self.lists.lock(), List::<Large>::default());
        for bucket in lists.buckets.all().filter(|bucket| bucket.key.group == group) {
            while let Some(large) = bucket.packed.first() {
                lists.set_listed(large, false);
                doomed.push_back(large);
            }
        }
        drop(lists);
        self.discard_all(&doomed);
    }

    /// Unmaps runs of free packed mappings that have no group, as far as `pressure` calls for. A refusal ends the quarantine.
    pub fn unmap_spares(&self, pressure: Pressure) {
        if pressure == Pressure::Refused {
            self.lists.lock().headroom.note_refusal();
            let evict = || self.lists.lock().quarantine.evict(&self.common.secrets);
            core::iter::from_fn(evict).for_each(|large| self.reuse(large));
        }
        let (mut lists, doomed) = (self.lists.lock(), List::<Large>::default());
        let Some(shortest) = lists.spare.due(self.index.mapped(), pressure) else { return };
        let spare_at = |address| self.index.find(address).filter(|large| large.is(Stage::Spare));
        for first in self.index.every().filter(|large| large.is(Stage::Spare)) {
            let run = run_from(first.range().start, |address| spare_at(address).map(Large::range));
            let mut next = run.filter(|run| run.len() >= shortest).map(|_| first);
            while let Some(large) = next {
                next = spare_at(large.range().end);
                lists.set_listed(large, false);
                doomed.push_back(large);
            }
        }
        drop(lists);
        self.discard_all(&doomed);
    }

    fn discard_all(&self, doomed: &List<Large>) {
        while let Some(large) = doomed.pop_front() {
            self.discard(large);
        }
    }
}
