//! The seats of threads that come and go. A finished thread's seat, with what is in it, serves the next.

use crate::sys::{Lock, Seat, StoreFence, Tenancy, meta};

/// Both lists have room for every seat, so that an ending thread needs no memory.
struct Seats<T: 'static> {
    all: &'static mut [Option<&'static Seat<T>>],
    count: usize,
    /// Those of finished threads, the latest last.
    vacant: &'static mut [Option<Tenancy<T>>],
    vacancies: usize,
    /// Made with the first seat, since visits are most needed when no memory is left.
    fence: Option<StoreFence>,
}

/// Every seat. Its lock is held during any visit, so that its holder can always enter a vacant seat.
pub struct Registry<T: 'static>(Lock<Seats<T>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Lock::new(Seats { all: &mut [], count: 0, vacant: &mut [], vacancies: 0, fence: None }))
    }
}

impl<T: Send> Registry<T> {
    /// A seat for a thread: a vacant one, or else a new one for what `make` gives. It is `prepare`d first.
    pub fn admit(&self, make: impl FnOnce() -> Option<T>, prepare: impl FnOnce(&mut T)) -> Option<Tenancy<T>> {
        let seats = &mut *self.0.lock();
        let mut tenancy = if let Some(last) = seats.vacancies.checked_sub(1) {
            seats.vacancies = last;
            seats.vacant[last].take()?
        } else {
            if seats.count == seats.all.len() {
                seats.fence = Some(seats.fence.take().or_else(StoreFence::new)?);
                let len = 2 * seats.count + 4;
                seats.vacant = meta::fill(len, |_| None)?;
                seats.all = meta::fill(len, |index| *seats.all.get(index)?)?;
            }
            let tenancy = Tenancy::new(make()?)?;
            seats.all[seats.count] = Some(tenancy.seat());
            seats.count += 1;
            tenancy
        };
        tenancy.with(prepare);
        Some(tenancy)
    }

    /// Takes back a finished thread's seat, after `tidy`, which is told how many others are vacant.
    pub fn vacate(&self, mut tenancy: Tenancy<T>, tidy: impl FnOnce(&mut T, usize)) {
        let seats = &mut *self.0.lock();
        // A seat stays busy if its thread has jumped out of a signal handler that interrupted a call.
        if tenancy.with(|value| tidy(value, seats.vacancies)).is_some() {
            seats.vacant[seats.vacancies] = Some(tenancy);
            seats.vacancies += 1;
        }
    }

    /// Visits every seat whose thread is not in the allocator now.
    pub fn visit_idle(&self, mut visit: impl FnMut(&mut T)) {
        let seats = self.0.lock();
        seats.fence.iter().for_each(|fence| Seat::visit_idle(&seats.all[..seats.count], fence, &mut visit));
    }

    /// Waits for any visit that is under way.
    pub fn await_visit(&self) {
        drop(self.0.lock());
    }

    /// Visits every vacant seat.
    pub fn visit_vacant(&self, mut visit: impl FnMut(&mut T)) {
        for tenancy in self.0.lock().vacant.iter_mut().flatten() {
            tenancy.with(&mut visit);
        }
    }

    /// Unmaps the fence, after which no visit is made.
    pub fn close(&self) {
        self.0.lock().fence = None;
    }

    /// See [`Lock::freeze`].
    pub fn freeze(&self) {
        self.0.freeze();
    }

    /// See [`Lock::thaw`].
    pub fn thaw(&self) {
        self.0.thaw();
    }

    /// In the child of a fork, abandons the seats of the parent's other threads, which may have been copied in mid-call.
    pub fn keep_only(&self, own: Option<&'static Seat<T>>) {
        let seats = &mut *self.0.lock();
        let kept = seats.vacant.iter().flatten().map(Tenancy::seat).chain(own);
        seats.count = seats.all.iter_mut().zip(kept).map(|(place, seat)| *place = Some(seat)).count();
    }
}
