//! A scheduler that tries every schedule in which a later thread cuts in on an earlier one, once.

use ::shuttle::scheduler::{Schedule, Scheduler, Task, TaskId};

/// Prefers the oldest thread for a number of choices, one more in each schedule, and the newest from then on.
#[derive(Default)]
pub struct CutIn {
    cut_at: usize,
    choices: usize,
}

impl Scheduler for CutIn {
    fn new_execution(&mut self) -> Option<Schedule> {
        let was_reached = core::mem::take(&mut self.choices) >= self.cut_at;
        self.cut_at += 1;
        was_reached.then(|| Schedule::new(0))
    }

    fn next_task(&mut self, runnable: &[&Task], _: Option<TaskId>, _: bool) -> Option<TaskId> {
        self.choices += usize::from(runnable.len() > 1);
        let ids = runnable.iter().map(|task| task.id());
        if self.choices < self.cut_at { ids.min() } else { ids.max() }
    }

    fn next_u64(&mut self) -> u64 {
        unreachable!("no scenario asks shuttle for random numbers")
    }
}
