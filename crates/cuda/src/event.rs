//! Events, by which the host waits for a stream with a deadline, and times it.

use crate::context::{Context, Current, Milestone, mark_overdue};
use crate::failure::mismatch;
use crate::sys::{self, Handle, Status, call};
use smalti_diag::{Diagnostic, Result, codes};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Waits shorter than this only yield, as sleeping would make them much longer.
const SPIN: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(200);

/// A point in a stream's work, from [`Stream::record`](crate::Stream::record).
#[derive(Clone)]
pub struct Event(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    handle: Handle,
    timeout: Duration,
}

impl Event {
    /// An event that must be recorded before a user gets it.
    pub(crate) fn create(context: &Arc<Context>, timeout: Duration) -> Result<Event> {
        let _current = context.enter()?;
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a local.
        unsafe { call!(context.driver, cuEventCreate(&mut handle, 0)) }?;
        Ok(Event(Arc::new(Inner { context: context.clone(), handle, timeout })))
    }

    pub(crate) fn handle(&self) -> Handle {
        self.0.handle
    }

    /// Whether the stream has got here. It doesn't wait.
    pub fn is_reached(&self) -> Result<bool> {
        match self.query(&self.context().enter()?) {
            sys::ERROR_NOT_READY => Ok(false),
            status => self.context().driver.api.check("cuEventQuery", status).map(|()| true),
        }
    }

    /// Waits until the stream gets here, but no longer than the GPU's [timeout](crate::Gpu::with_timeout).
    pub fn wait(&self) -> Result<()> {
        let current = self.context().enter()?;
        let start = Instant::now();
        // The driver's own waits have no deadline.
        loop {
            let waited = start.elapsed();
            match self.query(&current) {
                sys::ERROR_NOT_READY if waited > self.0.timeout => {
                    return Err(self.time_out().into());
                }
                sys::ERROR_NOT_READY if waited < SPIN => std::thread::yield_now(),
                sys::ERROR_NOT_READY => std::thread::sleep(NAP),
                status => return self.context().driver.api.check("cuEventQuery", status),
            }
        }
    }

    /// The GPU's time from `start` to this event. It waits for both, and is 0 if `start` is later.
    pub fn since(&self, start: &Event) -> Result<Duration> {
        if !self.context().is(start.context()) {
            return Err(mismatch("the events are on different GPUs", "record both on one GPU"));
        }
        start.wait()?;
        self.wait()?;
        let _current = self.context().enter()?;
        let (driver, mut milliseconds) = (&self.context().driver, 0.0);
        // SAFETY: both events are live and complete, and the pointer is to a local.
        unsafe {
            call!(driver, cuEventElapsedTime(&mut milliseconds, start.handle(), self.handle()))
        }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    fn time_out(&self) -> Diagnostic {
        mark_overdue(Box::new(self.clone()));
        Diagnostic::error(
            codes::GPU_TIMEOUT,
            format!("the GPU didn't finish within {:?}", self.0.timeout),
        )
        .with_note("the kernel keeps running until this process ends")
        .with_help(
            "look for a deadlock on the simulator, or raise `SMALTI_GPU_TIMEOUT`, in seconds",
        )
    }
}

impl Milestone for Event {
    fn context(&self) -> &Context {
        &self.0.context
    }

    fn query(&self, _: &Current) -> Status {
        // SAFETY: the event is live.
        unsafe { (self.context().driver.api.cuEventQuery)(self.handle()) }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let handle = self.handle;
        // SAFETY: this is the event's only owner.
        self.context.release(move |api| unsafe { (api.cuEventDestroy_v2)(handle) });
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({:?})", self.handle().0)
    }
}
