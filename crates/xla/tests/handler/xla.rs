//! As much of XLA as it takes to call a handler.

use smalti::DType;
use smalti_xla::sys::{self, Handler};
use smalti_xla::{ATTRIBUTE, DIGEST_ATTRIBUTE};
use std::ffi::{CStr, c_void};
use std::ptr::{from_ref, null, null_mut};

#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub address: u64,
}

#[derive(Clone)]
pub struct Call {
    pub description: String,
    pub digest: Option<&'static str>,
    pub operands: Vec<Array>,
    pub results: Vec<Array>,
    pub stream: *mut c_void,
    pub ordinal: i32,
}

impl Call {
    /// Gives the error's message, if it fails.
    ///
    /// # Safety
    /// The arrays and the stream must be those of the handler's platform.
    pub unsafe fn run(&self, handler: Handler) -> Result<(), String> {
        // SAFETY: the caller vouches for the call.
        unsafe { self.invoke(handler, sys::EXECUTE_STAGE, null_mut()) }
    }

    /// The prepare stage, which has no stream, and doesn't use the arrays.
    pub fn prepare(&self, handler: Handler) -> Result<(), String> {
        let call = Call { stream: null_mut(), ..self.clone() };
        // SAFETY: the stage uses neither the arrays nor the stream.
        unsafe { call.invoke(handler, sys::PREPARE_STAGE, null_mut()) }
    }

    /// What XLA asks of a handler when it is registered: its version and its traits.
    pub fn metadata(&self, handler: Handler) -> ((i32, i32), u32) {
        let header = sys::Header::of::<sys::Version>();
        let version = sys::Version { header, major: -1, minor: -1 };
        let mut metadata = sys::Metadata { size: size_of::<sys::Metadata>(), version, traits: !0 };
        let size = size_of::<sys::MetadataExtension>();
        let base = sys::Extension { size, kind: sys::METADATA_EXTENSION, next: null_mut() };
        let mut extension = sys::MetadataExtension { base, metadata: &mut metadata };
        // SAFETY: the query uses neither the arrays nor the stream.
        unsafe { self.invoke(handler, sys::EXECUTE_STAGE, (&raw mut extension).cast()) }.unwrap();
        ((metadata.version.major, metadata.version.minor), metadata.traits)
    }

    unsafe fn invoke(
        &self,
        handler: Handler,
        stage: i32,
        extension: *mut sys::Extension,
    ) -> Result<(), String> {
        let [operands, results] =
            [&self.operands, &self.results].map(|all| all.iter().map(buffer).collect::<Vec<_>>());
        let [operands, results] =
            [&operands, &results].map(|all| all.iter().map(from_ref).collect::<Vec<_>>());
        let kinds = vec![sys::BUFFER; operands.len().max(results.len())];
        let list = |buffers: &[*const sys::Buffer]| sys::Buffers {
            header: sys::Header::of::<sys::Buffers>(),
            count: buffers.len() as i64,
            kinds: kinds.as_ptr(),
            buffers: buffers.as_ptr(),
        };
        let spans = [[ATTRIBUTE, DIGEST_ATTRIBUTE], [&self.description, self.digest.unwrap_or("")]]
            .map(|texts| texts.map(|text| sys::Bytes { start: text.as_ptr(), length: text.len() }));
        let [names, values] = spans.each_ref().map(|spans| spans.each_ref().map(from_ref));
        let (attribute_kinds, api) = ([sys::STRING_ATTRIBUTE; 2], api());
        let mut frame = sys::CallFrame {
            header: sys::Header { size: size_of::<sys::CallFrame>(), extension },
            api: &api,
            context: from_ref(self).cast_mut().cast(),
            stage,
            operands: list(&operands),
            results: list(&results),
            attributes: sys::Attributes {
                header: sys::Header::of::<sys::Attributes>(),
                count: 1 + i64::from(self.digest.is_some()),
                kinds: attribute_kinds.as_ptr(),
                names: names.as_ptr(),
                values: values.as_ptr().cast(),
            },
            future: null_mut::<sys::Future>().into(),
        };
        // SAFETY: the frame points at locals, and an error is one that `new_error` boxed.
        unsafe {
            let error = handler(&mut frame);
            if error.is_null() { Ok(()) } else { Err(*Box::from_raw(error.cast::<String>())) }
        }
    }
}

fn buffer(array: &Array) -> sys::Buffer {
    sys::Buffer {
        header: sys::Header::of::<sys::Buffer>(),
        dtype: sys::number_of(array.dtype).unwrap(),
        data: array.address as *mut c_void,
        rank: array.shape.len() as i64,
        shape: array.shape.as_ptr(),
    }
}

fn api() -> sys::Api {
    let (major, minor) = sys::VERSION;
    sys::Api {
        header: sys::Header::of::<sys::Api>(),
        version: sys::Version { header: sys::Header::of::<sys::Version>(), major, minor },
        internal: null(),
        new_error,
        read_error: never,
        destroy_error: never,
        after_destroy_error: [0],
        stream,
        after_stream: [0; 8],
        new_future: never,
        complete_future: never,
        fail_future: never,
        run_id,
        device_ordinal,
    }
}

unsafe extern "C" fn run_id(_: *mut sys::Query<i64>) -> *mut sys::Error {
    null_mut()
}

unsafe extern "C" fn new_error(request: *mut sys::NewError) -> *mut sys::Error {
    // SAFETY: the handler passes a C string.
    let message = unsafe { CStr::from_ptr((*request).message) };
    Box::into_raw(Box::new(message.to_string_lossy().into_owned())).cast()
}

unsafe extern "C" fn never<T, R>(_: *mut T) -> R {
    unreachable!("no query fails, and no call is deferred");
}

unsafe extern "C" fn stream(query: *mut sys::Query<*mut c_void>) -> *mut sys::Error {
    // SAFETY: the context is the `Call`.
    unsafe { (*query).answer = (*(*query).context.cast::<Call>()).stream };
    null_mut()
}

unsafe extern "C" fn device_ordinal(query: *mut sys::Query<i32>) -> *mut sys::Error {
    // SAFETY: the context is the `Call`.
    unsafe { (*query).answer = (*(*query).context.cast::<Call>()).ordinal };
    null_mut()
}
