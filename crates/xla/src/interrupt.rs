//! Lets Ctrl-C stop a simulation.
//!
//! Python only notes a signal, and acts on it when its main thread next runs Python. XLA runs a
//! handler on any thread, with the main one waiting. So while a simulation runs, a handler of our
//! own counts each SIGINT and passes it on. `signal-hook-registry` won't do: it installs its handler once and for
//! good, so Python's next `signal.signal` would displace it, and it never restores the default action.

use crate::cache::lock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

static COUNT: AtomicUsize = AtomicUsize::new(0);
/// How many watch, and the handler that the first of them put in.
static WATCHERS: Mutex<(usize, Option<hook::Hook>)> = Mutex::new((0, None));

/// Watches for SIGINT until it is dropped.
pub struct Interrupts {
    count_at_start: usize,
}

impl Interrupts {
    /// If the process ignores the signal, or dies of it, that stays so.
    pub fn watch() -> Interrupts {
        let (count_at_start, mut watchers) = (COUNT.load(SeqCst), lock(&WATCHERS));
        if watchers.0 == 0 {
            watchers.1 = hook::Hook::install();
        }
        watchers.0 += 1;
        Interrupts { count_at_start }
    }

    /// Tells whether one has come since the watch began.
    pub fn has_come(&self) -> Arc<dyn Fn() -> bool + Send + Sync> {
        let count_at_start = self.count_at_start;
        Arc::new(move || COUNT.load(SeqCst) != count_at_start)
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        let mut watchers = lock(&WATCHERS);
        watchers.0 -= 1;
        if watchers.0 == 0 {
            watchers.1 = None;
        }
    }
}

#[cfg(unix)]
mod hook {
    use super::{AtomicUsize, COUNT, SeqCst};
    use libc::{SA_SIGINFO, SIG_DFL, SIG_IGN, SIGINT, c_int, c_void, sigaction, siginfo_t};
    use std::mem::{transmute, zeroed};
    use std::ptr::{null, null_mut};

    type Plain = extern "C" fn(c_int);
    type Detailed = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

    // The displaced handler. Each form has its own, so a late signal can't call one as the other.
    static PLAIN: AtomicUsize = AtomicUsize::new(0);
    static DETAILED: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn plain(signal: c_int) {
        // SAFETY: `install` stored a handler of this form first.
        unsafe { transmute::<usize, Plain>(PLAIN.load(SeqCst))(signal) };
        COUNT.fetch_add(1, SeqCst);
    }

    extern "C" fn detailed(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        // SAFETY: `install` stored a handler of this form first.
        unsafe { transmute::<usize, Detailed>(DETAILED.load(SeqCst))(signal, info, context) };
        COUNT.fetch_add(1, SeqCst);
    }

    pub struct Hook {
        displaced: sigaction,
        own: usize,
    }

    fn current() -> sigaction {
        // SAFETY: zeros are a valid action, and the call only fills it in.
        unsafe {
            let mut action = zeroed();
            sigaction(SIGINT, null(), &mut action);
            action
        }
    }

    impl Hook {
        pub fn install() -> Option<Hook> {
            let displaced = current();
            let (slot, own) = match displaced.sa_flags & SA_SIGINFO {
                0 => (&PLAIN, plain as Plain as usize),
                _ => (&DETAILED, detailed as Detailed as usize),
            };
            if [SIG_DFL, SIG_IGN, own].contains(&displaced.sa_sigaction) {
                return None;
            }
            slot.store(displaced.sa_sigaction, SeqCst);
            let mut action = displaced;
            action.sa_sigaction = own;
            // SAFETY: the handler has the form that the flags say, and only touches atomics.
            unsafe { sigaction(SIGINT, &action, null_mut()) };
            Some(Hook { displaced, own })
        }
    }

    impl Drop for Hook {
        fn drop(&mut self) {
            // A handler that the program has set meanwhile stays.
            if current().sa_sigaction == self.own {
                // SAFETY: it is the action that was there before.
                unsafe { sigaction(SIGINT, &self.displaced, null_mut()) };
            }
        }
    }
}

#[cfg(not(unix))]
mod hook {
    pub struct Hook;

    impl Hook {
        pub fn install() -> Option<Hook> {
            None
        }
    }
}
