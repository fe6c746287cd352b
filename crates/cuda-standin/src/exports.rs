//! The C interface, declared from `cuda.h` and not shared with `smalti-cuda`.
//!
//! Every function is unsafe in the same way: its pointers must be as the driver's manual says.
//! Handles are pointer-sized, and the stand-in is for 64-bit hosts.

#![allow(unsafe_code, non_snake_case)]

use crate::blas::{Gemm, Matrix};
use crate::launch::Config;
use crate::machine::Machine;
use crate::status::{self, *};
use crate::tensor_map::View;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{LazyLock, Mutex, PoisonError};

const DEVICE_NAME: &str = "smalti stand-in (simulated, not a GPU)";

static MACHINE: LazyLock<Mutex<Machine>> =
    LazyLock::new(|| Mutex::new(Machine::from_environment()));

#[derive(Clone, Copy)]
#[repr(C)]
struct CUlaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: u64,
    attributes: *const CUlaunchAttribute,
    attribute_count: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CUlaunchAttribute {
    id: u32,
    value: [u64; 8],
}

macro_rules! export {
    (|$machine:ident| $(fn $name:ident($($arg:ident: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, unused_variables)]
        unsafe extern "system" fn $name($($arg: $ty),*) -> Status {
            let mut machine = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the caller passes pointers as the manual says.
            machine.call(stringify!($name), |$machine| unsafe { $body })
        }
    )*};
}

export! { |m|
    fn cuInit(flags: u32) { m.init(flags) }
    fn cuDriverGetVersion(out: *mut i32) { put(out, m.version()) }
    fn cuGetErrorName(error: Status, out: *mut *const u8) { describe(error, out) }
    fn cuGetErrorString(error: Status, out: *mut *const u8) { describe(error, out) }

    fn cuDeviceGetCount(out: *mut i32) { put(out, m.device_count()? as i32) }
    fn cuDeviceGet(out: *mut i32, ordinal: i32) { put(out, m.device(ordinal)? as i32) }
    fn cuDeviceGetName(out: *mut u8, size: i32, device: i32) {
        m.device(device)?;
        put_text(out, size.try_into().unwrap_or(0), DEVICE_NAME)
    }
    fn cuDeviceGetAttribute(out: *mut i32, attribute: u32, device: i32) {
        put(out, m.device_attribute(attribute, device)?)
    }

    fn cuDevicePrimaryCtxRetain(out: *mut u64, device: i32) { put(out, m.retain(device)?) }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) { m.release(device) }
    fn cuCtxPushCurrent_v2(context: u64) { m.push(context) }
    fn cuCtxPopCurrent_v2(out: *mut u64) {
        let context = m.pop()?;
        if out.is_null() { Ok(()) } else { put(out, context) }
    }

    fn cuModuleLoadDataEx(
        out: *mut u64, image: *const c_char, count: u32, options: *const u32, values: *const *mut u8
    ) {
        let (buffer, size) = error_log(&list(options, count as usize)?, &list(values, count as usize)?)?;
        let mut log = String::new();
        let module = m.current()?.load_module(&text(image)?, &mut log);
        if size > 0 {
            put_text(buffer, size, &log)?;
        }
        put(out, module?)
    }
    fn cuModuleUnload(module: u64) { m.current()?.unload_module(module) }
    fn cuModuleGetFunction(out: *mut u64, module: u64, name: *const c_char) {
        put(out, m.current()?.function(module, &text(name)?)?)
    }
    fn cuFuncGetAttribute(out: *mut i32, attribute: u32, function: u64) {
        put(out, m.current()?.function_attribute(attribute, function)?)
    }
    fn cuFuncSetAttribute(function: u64, attribute: u32, value: i32) {
        m.current()?.set_function_attribute(function, attribute, value)
    }

    fn cuMemAlloc_v2(out: *mut u64, size: usize) { put(out, m.current()?.allocate(size)?) }
    fn cuMemFree_v2(address: u64) { m.current()?.free(address) }
    fn cuMemAllocAsync(out: *mut u64, size: usize, stream: u64) {
        put(out, m.current()?.allocate_from_pool(size, stream)?)
    }
    fn cuMemFreeAsync(address: u64, stream: u64) { m.current()?.free_to_pool(address, stream) }
    // The host's memory is used when the copy happens, as if it were pinned: the strictest case.
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, size: usize, stream: u64) {
        let from = not_null(from)?.expose_provenance();
        m.current()?.copy(stream, to, size, move |bytes| {
            bytes.as_mut_ptr().copy_from(std::ptr::with_exposed_provenance(from), size);
        })
    }
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, size: usize, stream: u64) {
        let to = not_null(to)?.expose_provenance();
        m.current()?.copy(stream, from, size, move |bytes| {
            bytes.as_ptr().copy_to(std::ptr::with_exposed_provenance_mut(to), size);
        })
    }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: u64) {
        m.current()?.copy_within(stream, to, from, size)
    }
    fn cuMemsetD8Async(to: u64, byte: u8, size: usize, stream: u64) {
        m.current()?.copy(stream, to, size, move |bytes| bytes.fill(byte))
    }

    fn cuStreamCreate(out: *mut u64, flags: u32) { put(out, m.current()?.create_stream(flags)?) }
    fn cuStreamSynchronize(stream: u64) { m.current()?.synchronize(stream) }
    fn cuStreamDestroy_v2(stream: u64) { m.current()?.destroy_stream(stream) }
    fn cuEventCreate(out: *mut u64, flags: u32) { put(out, m.current()?.create_event(flags)?) }
    fn cuEventRecord(event: u64, stream: u64) { m.current()?.record(event, stream) }
    fn cuEventQuery(event: u64) { m.current()?.query(event) }
    fn cuEventElapsedTime(out: *mut f32, start: u64, end: u64) {
        put(out, m.current()?.elapsed_milliseconds(start, end)?)
    }
    fn cuEventDestroy_v2(event: u64) { m.current()?.destroy_event(event) }

    // smalti calls none of these six. Tests do, in XLA's place.
    fn cuStreamBeginCapture_v2(stream: u64, mode: u32) { m.current()?.begin_capture(stream, mode) }
    fn cuStreamEndCapture(stream: u64, out: *mut u64) {
        put(out, 0)?;
        put(out, m.current()?.end_capture(stream)?)
    }
    fn cuGraphInstantiateWithFlags(out: *mut u64, graph: u64, flags: u64) {
        put(out, m.current()?.instantiate(graph, flags)?)
    }
    fn cuGraphLaunch(executable: u64, stream: u64) { m.current()?.launch_graph(executable, stream) }
    fn cuGraphDestroy(graph: u64) { m.current()?.graphs.remove(graph).map(drop) }
    fn cuGraphExecDestroy(executable: u64) { m.current()?.executable_graphs.remove(executable).map(drop) }

    fn cuLaunchKernel(
        function: u64, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: u64, params: *const *const u8, extra: *const c_void
    ) {
        let (grid, block) = ([gx, gy, gz], [bx, by, bz]);
        let config = Config { grid, block, cluster: None, is_cooperative: false, shared, stream };
        launch(m, function, config, params, extra)
    }
    fn cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: u64, params: *const *const u8, extra: *const c_void
    ) {
        launch(m, function, read_config(config)?, params, extra)
    }
    fn cuTensorMapEncodeTiled(
        out: *mut [u64; 16], data_type: u32, rank: u32, address: u64, sizes: *const u64,
        strides: *const u64, box_sizes: *const u32, element_strides: *const u32, interleave: u32,
        swizzle: u32, l2_promotion: u32, fill: u32
    ) {
        require((1..=5).contains(&rank), INVALID_VALUE, "the rank must be 1 to 5")?;
        let rank = rank as usize;
        let view = View {
            sizes: list(sizes, rank)?,
            strides: list(not_null(strides)?, rank - 1)?,
            box_sizes: list(box_sizes, rank)?,
            corners: None,
            element_strides: list(element_strides, rank)?,
            data_type, address, interleave, swizzle, l2_promotion, fill,
        };
        put(out, m.current()?.encode(out.addr(), view)?)
    }
    fn cuTensorMapEncodeIm2col(
        out: *mut [u64; 16], data_type: u32, rank: u32, address: u64, sizes: *const u64,
        strides: *const u64, lower: *const i32, upper: *const i32, channels: u32, pixels: u32,
        element_strides: *const u32, interleave: u32, swizzle: u32, l2_promotion: u32, fill: u32
    ) {
        require((3..=5).contains(&rank), INVALID_VALUE, "the rank must be 3 to 5")?;
        let rank = rank as usize;
        let view = View {
            sizes: list(sizes, rank)?,
            strides: list(strides, rank - 1)?,
            box_sizes: vec![channels, pixels],
            corners: Some([list(lower, rank - 2)?, list(upper, rank - 2)?]),
            element_strides: list(element_strides, rank)?,
            data_type, address, interleave, swizzle, l2_promotion, fill,
        };
        put(out, m.current()?.encode(out.addr(), view)?)
    }

    // These five are declared from `cublas_api.h`.
    fn cublasCreate_v2(out: *mut u64) { put(out, m.current()?.create_blas()) }
    fn cublasDestroy_v2(handle: u64) { m.current()?.blas_streams.remove(handle).map(drop) }
    fn cublasSetStream_v2(handle: u64, stream: u64) {
        m.current()?.blas_streams.get(handle).map(|own| *own = stream)
    }
    fn cublasGemmEx(
        handle: u64, transa: i32, transb: i32, rows: i32, columns: i32, depth: i32,
        alpha: *const f32, a: u64, a_type: i32, lda: i32, b: u64, b_type: i32, ldb: i32,
        beta: *const f32, c: u64, c_type: i32, ldc: i32, compute_type: i32, algorithm: i32
    ) {
        require(algorithm == -1, NOT_SUPPORTED, "only CUBLAS_GEMM_DEFAULT is modelled")?;
        let matrices = [(transa, a, a_type, lda), (transb, b, b_type, ldb), (0, c, c_type, ldc)]
            .map(|(operation, address, data_type, leading)| Matrix { operation, address, data_type, leading });
        let (size, scales) = ([rows, columns, depth], [*not_null(alpha)?, *not_null(beta)?]);
        m.current()?.gemm(handle, Gemm { size, scales, matrices, compute_type })
    }
    fn cublasGemmStridedBatchedEx(
        handle: u64, transa: i32, transb: i32, rows: i32, columns: i32, depth: i32,
        alpha: *const f32, a: u64, a_type: i32, lda: i32, a_stride: i64,
        b: u64, b_type: i32, ldb: i32, b_stride: i64,
        beta: *const f32, c: u64, c_type: i32, ldc: i32, c_stride: i64,
        count: i32, compute_type: i32, algorithm: i32
    ) {
        require(algorithm == -1, NOT_SUPPORTED, "only CUBLAS_GEMM_DEFAULT is modelled")?;
        let matrices = [(transa, a, a_type, lda), (transb, b, b_type, ldb), (0, c, c_type, ldc)]
            .map(|(operation, address, data_type, leading)| Matrix { operation, address, data_type, leading });
        let (size, scales) = ([rows, columns, depth], [*not_null(alpha)?, *not_null(beta)?]);
        let first = Gemm { size, scales, matrices, compute_type };
        m.current()?.gemm_batched(handle, first, [a_stride, b_stride, c_stride], count)
    }

    // These three are for `Instance`.
    fn smaltiStandinSet(name: *const c_char, value: *const c_char) {
        m.configure(&text(name)?, &text(value)?)
    }
    fn smaltiStandinBrokenRules(out: *mut u8, size: usize) { put_text(out, size, &m.broken_rules.join("\n")) }
    fn smaltiStandinLiveObjects(out: *mut usize) { put(out, m.live_objects()) }
}

unsafe fn launch(
    machine: &mut Machine,
    function: u64,
    config: Config,
    params: *const *const u8,
    extra: *const c_void,
) -> Outcome {
    require(extra.is_null(), NOT_SUPPORTED, "`extra` isn't modelled")?;
    let context = machine.current()?;
    let declared = &context.functions.get(function)?.entry.params;
    // SAFETY: the caller passes a pointer to a value for each parameter that the function declares.
    let values: Vec<_> = unsafe {
        let pointers = list(params, declared.len())?.into_iter();
        pointers
            .zip(declared)
            .map(|(pointer, param)| list(pointer, param.size))
            .collect::<Outcome<_>>()?
    };
    context.launch(function, config, &values)
}

unsafe fn read_config(config: *const CUlaunchConfig) -> Outcome<Config> {
    // SAFETY: the caller passes a configuration, which points to as many attributes as it says.
    let (CUlaunchConfig { grid, block, shared, stream, .. }, attributes) = unsafe {
        let config = *not_null(config)?;
        (config, list(config.attributes, config.attribute_count as usize)?)
    };
    let mut config = Config { grid, block, cluster: None, is_cooperative: false, shared, stream };
    for CUlaunchAttribute { id, value } in attributes {
        match id {
            2 => config.is_cooperative = value[0] as u32 != 0,
            4 => config.cluster = Some([value[0] as u32, (value[0] >> 32) as u32, value[1] as u32]),
            _ => {
                return Err(broken(NOT_SUPPORTED, format!("launch attribute {id} isn't modelled")));
            }
        }
    }
    Ok(config)
}

/// The buffer and size that the JIT options give for errors.
fn error_log(options: &[u32], values: &[*mut u8]) -> Outcome<(*mut u8, usize)> {
    let (mut buffer, mut size) = (std::ptr::null_mut(), 0);
    for (option, &value) in options.iter().zip(values) {
        match option {
            5 => buffer = value,
            6 => size = value.addr(),
            _ => return Err(broken(NOT_SUPPORTED, format!("JIT option {option} isn't modelled"))),
        }
    }
    require(size >> 32 == 0, INVALID_VALUE, "the log's size must be passed by value")?;
    Ok((buffer, size))
}

unsafe fn describe(error: Status, out: *mut *const u8) -> Outcome {
    let name = status::name(error);
    // SAFETY: as for `put`.
    unsafe { put(out, name.map_or(std::ptr::null(), str::as_ptr)) }?;
    if name.is_some() { Ok(()) } else { fail(INVALID_VALUE) }
}

fn not_null<T>(pointer: *const T) -> Outcome<*const T> {
    require(!pointer.is_null(), INVALID_VALUE, "the pointer must not be null").map(|()| pointer)
}

unsafe fn put<T>(out: *mut T, value: T) -> Outcome {
    not_null(out)?;
    // SAFETY: a pointer that isn't null has room for the value.
    unsafe { out.write(value) };
    Ok(())
}

unsafe fn put_text(out: *mut u8, size: usize, text: &str) -> Outcome {
    require(size > 0 && !out.is_null(), INVALID_VALUE, "there must be room for the text")?;
    let bytes = [&text.as_bytes()[..text.len().min(size - 1)], &[0]].concat();
    // SAFETY: there is room for `size` bytes.
    unsafe { out.copy_from(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

unsafe fn list<T: Copy>(start: *const T, count: usize) -> Outcome<Vec<T>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: a pointer that isn't null leads to `count` values.
    Ok(unsafe { std::slice::from_raw_parts(not_null(start)?, count) }.to_vec())
}

unsafe fn text(start: *const c_char) -> Outcome<String> {
    // SAFETY: a pointer that isn't null leads to a C string.
    Ok(unsafe { CStr::from_ptr(not_null(start)?) }.to_string_lossy().into_owned())
}
