//! A GPU's primary context: making it current, and what happens while a kernel in it is overdue.

use crate::lock::lock;
use crate::sys::{self, Handle, call};
use crate::{Driver, Properties, fork};
use smalti_diag::{Diagnostic, Result, codes};
use std::marker::PhantomData;
use std::sync::Mutex;

/// Work that missed its deadline and may still be running. Nothing can stop a kernel, and calls
/// such as `cuMemFree` would wait for it for ever, so its context takes no calls until it ends. The
/// list is global because everything in the process that opens a GPU gets the same context.
static OVERDUE: Mutex<Vec<Overdue>> = Mutex::new(Vec::new());

struct Overdue {
    end: Box<dyn Milestone>,
    /// What was dropped meanwhile, to be freed at the end.
    postponed: Vec<Free>,
}

/// A point in a context's work, such as an event.
pub(crate) trait Milestone: Send {
    fn context(&self) -> &Context;
    /// `ERROR_NOT_READY` until the work gets there.
    fn query(&self, current: &Current) -> sys::Status;
}

type Free = Box<dyn FnOnce(&sys::Api) -> sys::Status + Send>;

/// One reference to a device's primary context, and the device's properties.
pub(crate) struct Context {
    pub driver: Driver,
    pub properties: Properties,
    handle: Handle,
}

/// While this lives, the context is the thread's current one.
pub(crate) struct Current<'a>(&'a Context, PhantomData<*const ()>);

impl Context {
    pub fn retain(driver: &Driver, properties: Properties) -> Result<Context> {
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a local.
        let status =
            unsafe { (driver.api.cuDevicePrimaryCtxRetain)(&mut handle, properties.device) };
        driver.api.check_start("cuDevicePrimaryCtxRetain", status)?;
        Ok(Context { driver: driver.clone(), properties, handle })
    }

    /// Whether both refer to the same context.
    pub fn is(&self, other: &Context) -> bool {
        self.handle == other.handle && self.driver.is(&other.driver)
    }

    /// Makes the context current, and does nothing else, so that it is legal in stream capture.
    pub fn push(&self) -> Result<Current<'_>> {
        fork::check()?;
        // SAFETY: the context is retained.
        unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.handle)) }?;
        Ok(Current(self, PhantomData))
    }

    /// Makes the context current, unless it is stuck in overdue work.
    pub fn enter(&self) -> Result<Current<'_>> {
        let current = self.push()?;
        let is_ours = |work: &Overdue| work.end.context().is(self);
        let mut overdue = lock(&OVERDUE);
        let has_ended =
            |work: &mut Overdue| is_ours(work) && work.end.query(&current) != sys::ERROR_NOT_READY;
        let ended: Vec<_> = overdue.extract_if(.., has_ended).collect();
        let is_stuck = overdue.iter().any(is_ours);
        // Freeing enters the context, so the lock goes first.
        drop(overdue);
        for work in ended {
            work.postponed.into_iter().for_each(|free| self.release(free));
        }
        if is_stuck {
            let message = "the GPU is still running a kernel that timed out";
            let error = Diagnostic::error(codes::GPU_TIMEOUT, message);
            return Err(error.with_help("end this process to stop the kernel").into());
        }
        Ok(current)
    }

    /// Frees something from a destructor: now, or if the context is stuck, when that ends.
    pub fn release(&self, free: impl FnOnce(&sys::Api) -> sys::Status + Send + 'static) {
        if fork::is_child() {
            return;
        }
        if let Ok(_current) = self.enter() {
            free(&self.driver.api);
        } else if let Some(work) =
            lock(&OVERDUE).iter_mut().find(|work| work.end.context().is(self))
        {
            work.postponed.push(Box::new(free));
        }
    }
}

pub(crate) fn mark_overdue(end: Box<dyn Milestone>) {
    lock(&OVERDUE).push(Overdue { end, postponed: Vec::new() });
}

impl Drop for Context {
    fn drop(&mut self) {
        if !fork::is_child() {
            // SAFETY: this gives back the one reference that `retain` took.
            unsafe { (self.driver.api.cuDevicePrimaryCtxRelease_v2)(self.properties.device) };
        }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        let mut popped = Handle::NULL;
        // SAFETY: `push` pushed the context on this thread, which a `Current` can't leave.
        unsafe { (self.0.driver.api.cuCtxPopCurrent_v2)(&mut popped) };
    }
}
