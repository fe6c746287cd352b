//! As much of XLA's C interface for foreign functions as the handler uses.
//!
//! Each structure starts with its size and a chain of extensions, and grows only at its end.
//!
//! `bindgen` won't do: its output would be a copy of one release's header, and its structures would
//! have fields that an older jaxlib's lack. Those that XLA owns end here at the last field that is used.

use std::cell::Cell;
use std::ffi::{c_char, c_void};

/// Major and minor. XLA refuses a handler that declares a newer version than its own, and jaxlib
/// 0.11.2 has this one.
pub const VERSION: (i32, i32) = (0, 4);
pub const METADATA_EXTENSION: i32 = 1;
pub const STRING_ATTRIBUTE: i32 = 4;
pub const BUFFER: i32 = 1;
pub const PREPARE_STAGE: i32 = 1;
pub const EXECUTE_STAGE: i32 = 3;

/// The trait of a handler whose calls XLA may capture in a CUDA graph, and replay.
pub const COMMAND_BUFFER_COMPATIBLE: u32 = 1;

pub const CANCELLED: i32 = 1;
pub const INVALID_ARGUMENT: i32 = 3;
pub const ABORTED: i32 = 10;
pub const INTERNAL: i32 = 13;

/// Opaque.
pub type Error = c_void;
/// Opaque.
pub type Future = c_void;

pub type Handler = unsafe extern "C" fn(*mut CallFrame) -> *mut Error;

#[repr(C)]
pub struct Header {
    pub size: usize,
    pub extension: *mut Extension,
}

impl Header {
    /// The header of a `T` with no extensions.
    pub const fn of<T>() -> Header {
        Header { size: size_of::<T>(), extension: std::ptr::null_mut() }
    }
}

#[repr(C)]
pub struct Extension {
    pub size: usize,
    pub kind: i32,
    pub next: *mut Extension,
}

#[repr(C)]
pub struct MetadataExtension {
    pub base: Extension,
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Metadata {
    pub size: usize,
    pub version: Version,
    pub traits: u32,
}

#[repr(C)]
pub struct Version {
    pub header: Header,
    pub major: i32,
    pub minor: i32,
}

#[repr(C)]
pub struct CallFrame {
    pub header: Header,
    pub api: *const Api,
    pub context: *mut c_void,
    pub stage: i32,
    pub operands: Buffers,
    pub results: Buffers,
    pub attributes: Attributes,
    /// If the handler sets it, the call and its buffers last until it is complete.
    pub future: Cell<*mut Future>,
}

#[repr(C)]
pub struct Buffers {
    pub header: Header,
    pub count: i64,
    pub kinds: *const i32,
    pub buffers: *const *const Buffer,
}

#[repr(C)]
pub struct Buffer {
    pub header: Header,
    pub dtype: i32,
    pub data: *mut c_void,
    pub rank: i64,
    pub shape: *const i64,
}

#[repr(C)]
pub struct Attributes {
    pub header: Header,
    pub count: i64,
    pub kinds: *const i32,
    pub names: *const *const Bytes,
    pub values: *const *const c_void,
}

#[repr(C)]
pub struct Bytes {
    pub start: *const u8,
    pub length: usize,
}

#[repr(C)]
pub struct NewError {
    pub header: Header,
    pub message: *const c_char,
    pub status: i32,
}

/// A question about the running call, which XLA answers in place.
#[repr(C)]
pub struct Query<T> {
    pub header: Header,
    pub context: *mut c_void,
    pub answer: T,
}

pub type Ask<T> = unsafe extern "C" fn(*mut Query<T>) -> *mut Error;

/// XLA fills in the message, which lives as long as the error, and the status.
#[repr(C)]
pub struct ReadError {
    pub header: Header,
    pub error: *mut Error,
    pub message: *const c_char,
    pub status: i32,
}

#[repr(C)]
pub struct DestroyError {
    pub header: Header,
    pub error: *mut Error,
}

#[repr(C)]
pub struct OfFuture {
    pub header: Header,
    pub future: *mut Future,
}

/// XLA takes the error over.
#[repr(C)]
pub struct FailFuture {
    pub header: Header,
    pub future: *mut Future,
    pub error: *mut Error,
}

/// XLA's functions. The arrays stand for those that the handler doesn't call.
#[repr(C)]
pub struct Api {
    pub header: Header,
    pub version: Version,
    pub internal: *const c_void,
    pub new_error: unsafe extern "C" fn(*mut NewError) -> *mut Error,
    pub read_error: unsafe extern "C" fn(*mut ReadError),
    pub destroy_error: unsafe extern "C" fn(*mut DestroyError),
    pub after_destroy_error: [usize; 1],
    pub stream: Ask<*mut c_void>,
    pub after_stream: [usize; 8],
    pub new_future: unsafe extern "C" fn(*mut OfFuture) -> *mut Error,
    pub complete_future: unsafe extern "C" fn(*mut OfFuture) -> *mut Error,
    pub fail_future: unsafe extern "C" fn(*mut FailFuture) -> *mut Error,
    pub run_id: Ask<i64>,
    pub device_ordinal: Ask<i32>,
}

/// XLA's number for an element type.
pub fn number_of(dtype: smalti_tensor::DType) -> Option<i32> {
    use smalti_tensor::DType::*;
    Some(match dtype {
        Bool => 1,
        I8 => 2,
        I16 => 3,
        I32 => 4,
        I64 => 5,
        U8 => 6,
        U16 => 7,
        U32 => 8,
        U64 => 9,
        F16 => 10,
        F32 => 11,
        F64 => 12,
        BF16 => 16,
        F8E5M2 => 19,
        F8E4M3 => 20,
        I4 => 21,
        U4 => 22,
        U2 => 27,
        F4E2M1 => 32,
        F8E8M0 => 33,
        _ => return None,
    })
}
