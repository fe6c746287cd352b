//! The threads that clusters run on.
//!
//! rayon's global pool won't do. A forked process inherits it without its threads, and waits for them
//! for ever, and it panics if they can't be started.

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::OnceCell;
use std::sync::{Arc, Mutex};

/// With the id of the process that started it.
static SHARED: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);

/// One run's threads, which are found when it first has work for several.
#[derive(Default)]
pub struct Workers(OnceCell<Option<Arc<ThreadPool>>>);

impl Workers {
    /// Calls `work` on up to `most` threads at once, and waits for them.
    pub fn run(&self, most: usize, work: impl Fn() + Sync) {
        let spread = || {
            let workers = most.min(rayon::current_num_threads());
            (0..workers).into_par_iter().with_max_len(1).for_each(|_| work());
        };
        if most <= 1 {
            return work();
        }
        // A caller that is in a pool has chosen its threads.
        if rayon::current_thread_index().is_some() {
            return spread();
        }
        match self.0.get_or_init(of_this_process) {
            Some(pool) if pool.current_num_threads() > 1 => pool.install(spread),
            _ => work(),
        }
    }
}

fn of_this_process() -> Option<Arc<ThreadPool>> {
    let start = || ThreadPoolBuilder::new().build().ok().map(Arc::new);
    // A lock that was held during a fork is never released, so nobody waits for it.
    let Ok(mut shared) = SHARED.try_lock() else { return start() };
    let process = std::process::id();
    // Dropping the parent's pool would signal threads that aren't here.
    std::mem::forget(shared.take_if(|(owner, _)| *owner != process));
    if shared.is_none() {
        *shared = Some((process, start()?));
    }
    shared.as_ref().map(|(_, pool)| pool.clone())
}
