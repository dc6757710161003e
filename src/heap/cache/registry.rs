//! The cells of threads that come and go. A finished thread's cell, with the cache in it, serves the next.

use crate::sys::atomic::{AtomicBool, Relaxed};
use crate::sys::{CellOwner, Lock, ThreadCell, meta};

/// Both lists have room for every cell, so that an ending thread needs no memory.
struct Cells<T: 'static> {
    made: usize,
    /// Those of running threads.
    owned: &'static mut [Option<&'static ThreadCell<T>>],
    owners: usize,
    /// Those of finished threads, the latest last.
    vacant: &'static mut [Option<CellOwner<T>>],
    vacancies: usize,
}

/// Every cell. Its lock is held while any is borrowed, so that its holder can always enter a vacant one.
pub struct Registry<T: 'static> {
    cells: Lock<Cells<T>>,
    /// Whether any is vacant, for those who do not hold the lock.
    has_vacancy: AtomicBool,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        let cells = Cells { made: 0, owned: &mut [], owners: 0, vacant: &mut [], vacancies: 0 };
        Self { cells: Lock::new(cells), has_vacancy: AtomicBool::new(false) }
    }
}

impl<T: Send> Registry<T> {
    /// A cell for a thread: a vacant one, or else a new one for what `make` gives. It is `prepare`d first.
    pub fn admit(&self, make: impl FnOnce() -> Option<T>, prepare: impl FnOnce(&mut T)) -> Option<CellOwner<T>> {
        let cells = &mut *self.cells.lock();
        let mut owner = if let Some(last) = cells.vacancies.checked_sub(1) {
            cells.vacancies = last;
            self.has_vacancy.store(last != 0, Relaxed);
            cells.vacant[last].take()?
        } else {
            if cells.made == cells.owned.len() {
                let len = 2 * cells.made + 4;
                cells.vacant = meta::fill(len, |_| None)?;
                cells.owned = meta::fill(len, |index| *cells.owned.get(index)?)?;
            }
            let owner = CellOwner::new(make()?)?;
            cells.made += 1;
            owner
        };
        cells.owned[cells.owners] = Some(owner.cell());
        cells.owners += 1;
        owner.with(prepare);
        Some(owner)
    }

    /// Whether a cell was vacant a moment ago.
    pub fn has_vacancy(&self) -> bool {
        self.has_vacancy.load(Relaxed)
    }

    /// Takes back a finished thread's cell, after `tidy`, which is told how many others are vacant.
    pub fn vacate(&self, mut owner: CellOwner<T>, tidy: impl FnOnce(&mut T, usize)) {
        let cells = &mut *self.cells.lock();
        // A cell stays busy if its thread has jumped out of a signal handler that interrupted a call.
        if owner.with(|value| tidy(value, cells.vacancies)).is_none() {
            return;
        }
        let is_this = |cell: &Option<&ThreadCell<T>>| cell.is_some_and(|cell| core::ptr::eq(cell, owner.cell()));
        if let Some(index) = cells.owned[..cells.owners].iter().rposition(is_this) {
            cells.owners -= 1;
            cells.owned.swap(index, cells.owners);
            cells.vacant[cells.vacancies] = Some(owner);
            cells.vacancies += 1;
            self.has_vacancy.store(true, Relaxed);
        }
    }

    /// Visits every vacant cell, and every other whose thread is not in the allocator now.
    pub fn visit_idle(&self, mut visit: impl FnMut(&mut T)) {
        let cells = &mut *self.cells.lock();
        for owner in cells.vacant.iter_mut().flatten() {
            owner.with(&mut visit);
        }
        ThreadCell::borrow_idle(&cells.owned[..cells.owners], visit);
    }

    /// Waits for any visit that is under way.
    pub fn await_visit(&self) {
        drop(self.cells.lock());
    }

    /// Visits every vacant cell.
    pub fn visit_vacant(&self, mut visit: impl FnMut(&mut T)) {
        for owner in self.cells.lock().vacant.iter_mut().flatten() {
            owner.with(&mut visit);
        }
    }

    /// See [`Lock::freeze`].
    pub fn freeze(&self) {
        self.cells.freeze();
    }

    /// See [`Lock::thaw`].
    pub fn thaw(&self) {
        self.cells.thaw();
    }

    /// In the child of a fork, abandons the cells of the parent's other threads, which may have been copied in mid-call.
    pub fn keep_only(&self, own: Option<&'static ThreadCell<T>>) {
        let cells = &mut *self.cells.lock();
        cells.owners = usize::from(own.is_some());
        cells.made = cells.owners + cells.vacancies;
        if own.is_some() {
            cells.owned[0] = own;
        }
    }
}
