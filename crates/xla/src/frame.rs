//! Reads XLA's call frame.

use crate::description::Role;
use crate::{ATTRIBUTE, DIGEST_ATTRIBUTE, bad_call, sys};
use smalti_diag::Result;
use smalti_runtime::{Compiled, Param, device_index_of, workspace_of};
use std::ffi::{CStr, CString, c_void};

pub struct Frame<'a>(&'a sys::CallFrame);

/// Where one of the kernel's parameters is, in the platform's memory.
#[derive(Clone, Copy)]
pub struct Place {
    pub operand: Option<*mut u8>,
    pub result: Option<*mut u8>,
}

// SAFETY: the buffers are plain memory, which XLA leaves to the call until it is complete.
unsafe impl Send for Place {}

/// A call that XLA waits for without holding a thread.
pub struct Deferred {
    api: *const sys::Api,
    future: *mut sys::Future,
}

// SAFETY: XLA's functions last for the process, and any thread may complete a future.
unsafe impl Send for Deferred {}

impl Deferred {
    /// XLA may run the rest of the device's program before this returns.
    pub fn complete(self, failure: Option<(i32, String)>) {
        // SAFETY: see above. The future is ours, and is completed once.
        unsafe {
            let (api, future) = (&*self.api, self.future);
            match failure {
                None => {
                    let header = sys::Header::of::<sys::OfFuture>();
                    (api.complete_future)(&mut sys::OfFuture { header, future })
                }
                Some((status, message)) => {
                    let header = sys::Header::of::<sys::FailFuture>();
                    let error = new_error(api, status, &message);
                    (api.fail_future)(&mut sys::FailFuture { header, future, error })
                }
            };
        }
    }
}

fn new_error(api: &sys::Api, status: i32, message: &str) -> *mut sys::Error {
    let message = CString::new(message.replace('\0', "\\0")).expect("it has no zero byte");
    let header = sys::Header::of::<sys::NewError>();
    // SAFETY: XLA copies the message.
    unsafe { (api.new_error)(&mut sys::NewError { header, message: message.as_ptr(), status }) }
}

/// XLA may give null for an empty list.
unsafe fn list<'a, T>(start: *const T, count: i64) -> &'a [T] {
    // SAFETY: the caller vouches for the elements.
    if count > 0 { unsafe { std::slice::from_raw_parts(start, count as usize) } } else { &[] }
}

unsafe fn bytes<'a>(span: *const sys::Bytes) -> &'a [u8] {
    // SAFETY: the caller vouches for the span.
    unsafe { list((*span).start, (*span).length as i64) }
}

impl<'a> Frame<'a> {
    /// # Safety
    /// Every pointer in `frame` must be as XLA's interface describes, for `'a`.
    pub unsafe fn new(frame: &'a sys::CallFrame) -> Frame<'a> {
        Frame(frame)
    }

    /// XLA calls a handler once to ask for its version and traits. Gives whether this is that call.
    pub fn answer_metadata_query(&self, traits: u32) -> bool {
        let extension = self.0.header.extension;
        // SAFETY: the extension is null or live, and its kind says what it starts.
        unsafe {
            if extension.is_null() || (*extension).kind != sys::METADATA_EXTENSION {
                return false;
            }
            let metadata = (*extension.cast::<sys::MetadataExtension>()).metadata;
            let (header, (major, minor)) = (sys::Header::of::<sys::Version>(), sys::VERSION);
            (*metadata).version = sys::Version { header, major, minor };
            (*metadata).traits = traits;
        }
        true
    }

    fn api(&self) -> &sys::Api {
        // SAFETY: `new` was promised that it is live.
        unsafe { &*self.0.api }
    }

    pub fn fail(&self, status: i32, message: &str) -> *mut sys::Error {
        new_error(self.api(), status, message)
    }

    /// Makes the call last past the handler's return, which must then give no error.
    pub fn defer(&self) -> Result<Deferred> {
        let (header, future) = (sys::Header::of::<sys::OfFuture>(), std::ptr::null_mut());
        let mut request = sys::OfFuture { header, future };
        // SAFETY: the request is a local.
        let error = unsafe { (self.api().new_future)(&mut request) };
        if !error.is_null() {
            return Err(bad_call(format!(
                "XLA can't defer the call: {}",
                self.take_message(error)
            )));
        }
        self.0.future.set(request.future);
        Ok(Deferred { api: self.0.api, future: request.future })
    }

    /// What tells this call from every other in its program, and is the same on all devices. Two may have
    /// the same attributes, but XLA keeps a copy of them for each.
    pub fn site(&self) -> Result<usize> {
        Ok(self.description()?.as_ptr().addr())
    }

    /// The same on all the devices of one run of a program.
    pub fn run_id(&self) -> Result<i64> {
        self.ask(self.api().run_id, 0, "run")
    }

    /// The text of the call's description.
    pub fn description(&self) -> Result<&'a [u8]> {
        let found = self.string(ATTRIBUTE);
        found.ok_or_else(|| bad_call(format!("the custom call has no string `{ATTRIBUTE}`")))
    }

    /// What tells this call's description from any other: its digest, if the call has one.
    pub fn key(&self) -> Result<&'a [u8]> {
        self.string(DIGEST_ATTRIBUTE).map_or_else(|| self.description(), Ok)
    }

    fn string(&self, attribute: &str) -> Option<&'a [u8]> {
        let sys::Attributes { count, kinds, names, values, .. } = self.0.attributes;
        // SAFETY: each list has `count` elements, and a string's value is a span.
        unsafe {
            let mut each =
                list(names, count).iter().zip(list(kinds, count)).zip(list(values, count));
            each.find(|&((&name, &kind), _)| {
                kind == sys::STRING_ATTRIBUTE && bytes(name) == attribute.as_bytes()
            })
            .map(|(_, value)| bytes(value.cast()))
        }
    }

    /// A place for each of the kernel's parameters, which has that parameter's type and shape. If it
    /// has a workspace, that comes last, and is the call's last result. If it has several devices, so does
    /// this one's index, which is the last operand.
    pub fn places(&self, compiled: &Compiled) -> Result<Vec<Place>> {
        let (kernel, workspace) = (compiled.kernel(), workspace_of(compiled));
        let device = device_index_of(compiled);
        let params = Vec::from_iter(kernel.params().iter().chain(&workspace).chain(&device));
        let params = (kernel.name(), &params[..]);
        let operands = self.addresses(&self.0.operands, "operands", params, Role::Out)?;
        let results = self.addresses(&self.0.results, "results", params, Role::In)?;
        let place = |(operand, result)| Place { operand, result };
        Ok(operands.into_iter().zip(results).map(place).collect())
    }

    /// `given` has a buffer for each parameter whose role isn't `absent`.
    fn addresses(
        &self,
        given: &sys::Buffers,
        what: &str,
        (entry, params): (&str, &[&Param]),
        absent: Role,
    ) -> Result<Vec<Option<*mut u8>>> {
        // SAFETY: both lists have `count` elements.
        let (kinds, buffers) =
            unsafe { (list(given.kinds, given.count), list(given.buffers, given.count)) };
        let wanted = params.iter().filter(|param| Role::of(param) != absent).count();
        if buffers.len() != wanted || kinds.iter().any(|&kind| kind != sys::BUFFER) {
            let count = buffers.len();
            return Err(bad_call(format!(
                "`{entry}` needs {wanted} arrays as {what}, but the custom call has {count}"
            )));
        }
        let mut buffers = buffers.iter();
        let address = |wanted: &Param| {
            let Some(&buffer) = (Role::of(wanted) != absent).then(|| buffers.next()).flatten()
            else {
                return Ok(None);
            };
            // SAFETY: its kind says that it is a buffer, which has `rank` sizes.
            let (buffer, shape) = unsafe { (&*buffer, list((*buffer).shape, (*buffer).rank)) };
            let Param { name, dtype, shape: wanted_shape, .. } = wanted;
            if sys::number_of(*dtype) != Some(buffer.dtype)
                || !shape.iter().map(|&size| size as usize).eq(wanted_shape.iter().copied())
            {
                return Err(bad_call(format!(
                    "`{name}` must be {dtype}{wanted_shape:?}, but has XLA's type {} and shape {shape:?}",
                    buffer.dtype
                )));
            }
            Ok(Some(buffer.data.cast()))
        };
        params.iter().copied().map(address).collect()
    }

    pub fn stream(&self) -> Result<*mut c_void> {
        self.ask(self.api().stream, std::ptr::null_mut(), "stream")
    }

    pub fn device_ordinal(&self) -> Result<usize> {
        self.ask(self.api().device_ordinal, 0, "device").map(|ordinal| ordinal as usize)
    }

    fn ask<T>(&self, function: sys::Ask<T>, answer: T, what: &str) -> Result<T> {
        let header = sys::Header::of::<sys::Query<T>>();
        let mut query = sys::Query { header, context: self.0.context, answer };
        // SAFETY: the query is a local, and the context is this call's.
        let error = unsafe { function(&mut query) };
        if error.is_null() {
            return Ok(query.answer);
        }
        Err(bad_call(format!("XLA gave the custom call no {what}: {}", self.take_message(error))))
    }

    fn take_message(&self, error: *mut sys::Error) -> String {
        let header = sys::Header::of::<sys::ReadError>();
        let mut details = sys::ReadError { header, error, message: c"".as_ptr(), status: 0 };
        // SAFETY: the error is ours, and its message is copied before it is destroyed.
        unsafe {
            (self.api().read_error)(&mut details);
            let message = CStr::from_ptr(details.message).to_string_lossy().into_owned();
            let header = sys::Header::of::<sys::DestroyError>();
            (self.api().destroy_error)(&mut sys::DestroyError { header, error });
            message
        }
    }
}
