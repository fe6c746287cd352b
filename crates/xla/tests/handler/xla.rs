//! As much of XLA as it takes to call a handler.

use smalti::DType;
use smalti_xla::{ATTRIBUTE, sys};
use std::ffi::{CStr, c_void};
use std::ptr::{from_ref, null, null_mut};

pub type Handler = unsafe extern "C" fn(*mut sys::CallFrame) -> *mut sys::Error;

#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub address: u64,
}

#[derive(Clone)]
pub struct Call {
    pub description: String,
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
        let [name, value] = [ATTRIBUTE, &self.description]
            .map(|text| sys::Bytes { start: text.as_ptr(), length: text.len() });
        let (names, values, api) = ([from_ref(&name)], [from_ref(&value).cast()], api());
        let mut frame = sys::CallFrame {
            header: sys::Header::of::<sys::CallFrame>(),
            api: &api,
            context: from_ref(self).cast_mut().cast(),
            stage: sys::EXECUTE_STAGE,
            operands: list(&operands),
            results: list(&results),
            attributes: sys::Attributes {
                header: sys::Header::of::<sys::Attributes>(),
                count: 1,
                kinds: &sys::STRING_ATTRIBUTE,
                names: names.as_ptr(),
                values: values.as_ptr(),
            },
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
        after_stream: [0; 12],
        device_ordinal,
    }
}

unsafe extern "C" fn new_error(request: *mut sys::NewError) -> *mut sys::Error {
    // SAFETY: the handler passes a C string.
    let message = unsafe { CStr::from_ptr((*request).message) };
    Box::into_raw(Box::new(message.to_string_lossy().into_owned())).cast()
}

unsafe extern "C" fn never<T>(_: *mut T) {
    unreachable!("no query fails");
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
