//! Where the calls of a mesh's devices meet, on the CPU platform.
//!
//! XLA calls the handler once for each device. The last call to come runs the kernel for all, and each
//! then takes its own arrays back, or the one fault. Nothing here depends on the target.

use crate::cache::lock;
use crate::{PANICKED, bad_call};
use smalti_diag::{Diagnostic, Error, Result, codes};
use smalti_runtime::{Kernel, ir_of};
use smalti_tensor::Tensor;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// The variable that gives the seconds to wait for a device.
const TIMEOUT_VARIABLE: &str = "SMALTI_DEVICE_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a waiting call looks for Ctrl-C, and for a failure elsewhere in its run.
const TICK: Duration = Duration::from_millis(50);
const MOST_FAILURES: usize = 64;

/// Those that some device has yet to come to, by run and site.
static OPEN: Mutex<BTreeMap<(i64, usize), Arc<Meeting>>> = Mutex::new(BTreeMap::new());
/// The latest runs in which a call has failed. Its device comes to no later meeting.
static FAILURES: Mutex<VecDeque<(i64, Error)>> = Mutex::new(VecDeque::new());
static BUSY: AtomicUsize = AtomicUsize::new(0);

/// One device's call.
#[derive(Clone, Copy)]
pub struct Seat {
    pub run: i64,
    pub site: usize,
    pub device: usize,
}

#[derive(Default)]
struct Meeting {
    state: Mutex<State>,
    has_ended: Condvar,
}

#[derive(Default)]
struct State {
    /// By device. The call that runs the kernel has them all meanwhile.
    arrays: BTreeMap<usize, Vec<Tensor>>,
    is_full: bool,
    outcome: Option<Result<()>>,
}

/// While any kernel is at work, a device that is late may only be slow, so no time counts against it.
pub struct Busy(());

impl Busy {
    pub fn begin() -> Busy {
        BUSY.fetch_add(1, SeqCst);
        Busy(())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.fetch_sub(1, SeqCst);
    }
}

/// Ends the run's open meetings, and its later ones, with this error.
pub fn abandon(run: i64, error: &Error) {
    let mut failures = lock(&FAILURES);
    failures.truncate(MOST_FAILURES);
    failures.push_front((run, error.clone()));
}

/// Waits for the kernel's other devices, and gives this one's arrays as `run_all` has left them.
pub fn attend(
    seat: Seat,
    kernel: &Kernel,
    arrays: Vec<Tensor>,
    is_interrupted: &dyn Fn() -> bool,
    run_all: impl FnOnce(&mut [Vec<Tensor>]) -> Result<()>,
) -> Result<Vec<Tensor>> {
    let entered = timeout().and_then(|timeout| Ok((enter(seat, kernel, arrays)?, timeout)));
    let ((meeting, all), timeout) = entered.inspect_err(|error| abandon(seat.run, error))?;
    if let Some(mut all) = all {
        let _busy = Busy::begin();
        let outcome = catch_unwind(AssertUnwindSafe(|| run_all(&mut all))).unwrap_or_else(|_| {
            let help = "this is a fault in smalti: please report it, with the kernel";
            Err(Diagnostic::error(codes::INTERNAL, PANICKED).with_help(help).into())
        });
        let mut state = lock(&meeting.state);
        (state.arrays, state.outcome) = (all.into_iter().enumerate().collect(), Some(outcome));
        meeting.has_ended.notify_all();
    }

    let mut idle = Duration::ZERO;
    loop {
        let waited = meeting
            .has_ended
            .wait_timeout_while(lock(&meeting.state), TICK, |state| state.outcome.is_none());
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if let Some(outcome) = state.outcome.clone() {
            return outcome.map(|()| state.arrays.remove(&seat.device).expect("it was left here"));
        }
        drop(state);
        idle = if BUSY.load(SeqCst) == 0 { idle + TICK } else { Duration::ZERO };
        let failure = lock(&FAILURES).iter().rfind(|(run, _)| *run == seat.run).cloned();
        if failure.is_none() && !is_interrupted() && idle < timeout {
            continue;
        }
        let (mut open, mut state) = (lock(&OPEN), lock(&meeting.state));
        if !state.is_full && state.outcome.is_none() {
            let error = match failure {
                Some((_, error)) => error,
                None if is_interrupted() => interrupted(),
                None => missing(kernel, &state, timeout),
            };
            open.remove(&(seat.run, seat.site));
            abandon(seat.run, &error);
            state.outcome = Some(Err(error));
            meeting.has_ended.notify_all();
        }
    }
}

type Entered = (Arc<Meeting>, Option<Vec<Vec<Tensor>>>);

/// The last to enter gets every device's arrays, and closes the meeting, so that a loop can open it again.
fn enter(
    Seat { run, site, device }: Seat,
    kernel: &Kernel,
    arrays: Vec<Tensor>,
) -> Result<Entered> {
    let (name, count) = (kernel.name(), kernel.devices());
    if device >= count {
        return Err(bad_call(format!("`{name}` is for {count} devices, but is called on another")));
    }
    let mut open = lock(&OPEN);
    let meeting = open.entry((run, site)).or_default().clone();
    let mut state = lock(&meeting.state);
    if state.arrays.insert(device, arrays).is_some() {
        return Err(bad_call(format!("two devices call `{name}` as device {device}")));
    }
    state.is_full = state.arrays.len() == count;
    let all = state.is_full.then(|| {
        open.remove(&(run, site));
        std::mem::take(&mut state.arrays).into_values().collect()
    });
    drop(state);
    Ok((meeting, all))
}

fn timeout() -> Result<Duration> {
    let Ok(text) = std::env::var(TIMEOUT_VARIABLE) else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.ok_or_else(|| {
        Diagnostic::error(
            codes::BAD_ARGUMENTS,
            format!("{TIMEOUT_VARIABLE} is {text:?}, which is not a timeout"),
        )
        .with_help("set it to a number of seconds")
        .into()
    })
}

fn interrupted() -> Error {
    Diagnostic::error(codes::INTERRUPTED, "the wait for the other devices was interrupted")
        .with_help("run it again")
        .into()
}

fn missing(kernel: &Kernel, state: &State, timeout: Duration) -> Error {
    let absent = (0..kernel.devices()).filter(|device| !state.arrays.contains_key(device));
    let (name, absent) = (kernel.name(), Vec::from_iter(absent));
    let message =
        format!("the devices {absent:?} haven't called `{name}`, and the others wait for them");
    let error = Diagnostic::error(codes::EVAL_DEVICE_MISSING, message)
        .with_note(format!("they have had {timeout:?}"))
        .with_help(format!(
            "call it on every device of the mesh, in one process, and branch inside the kernel; if \
             they are only slow, set {TIMEOUT_VARIABLE} to more seconds"
        ));
    ir_of(kernel).into_iter().fold(error, |error, ir| error.at(ir.span.clone())).into()
}
