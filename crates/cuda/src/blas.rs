//! cuBLAS, loaded at run time, as something to compare a kernel's speed with.

use crate::context::Context;
use crate::driver::cause_of;
use crate::failure::mismatch;
use crate::sys::{Handle, Status};
use crate::{DeviceBuffer, Driver, Stream};
use libloading::Library;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_tensor::DType;
use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};

const PATH_VARIABLE: &str = "SMALTI_CUBLAS";
/// Each release of CUDA, the newest first, with where pip puts its cuBLAS.
const RELEASES: [(u32, &str); 2] = [(13, "nvidia/cu13/lib"), (12, "nvidia/cublas/lib")];

// From `cublas_api.h` and `library_types.h`.
const NOT_TRANSPOSED: c_int = 0;
const REAL_F16: c_int = 2;
const REAL_BF16: c_int = 14;
const COMPUTE_F32: c_int = 68;
const DEFAULT_ALGORITHM: c_int = -1;

#[rustfmt::skip]
type GemmEx = unsafe extern "system" fn(
    Handle, c_int, c_int, c_int, c_int, c_int,
    *const c_void, u64, c_int, c_int, u64, c_int, c_int,
    *const c_void, u64, c_int, c_int, c_int, c_int,
) -> Status;

struct Api {
    create: unsafe extern "system" fn(*mut Handle) -> Status,
    destroy: unsafe extern "system" fn(Handle) -> Status,
    set_stream: unsafe extern "system" fn(Handle, Handle) -> Status,
    gemm: GemmEx,
}

/// A cuBLAS handle that works on one stream.
pub struct Blas<'a> {
    stream: &'a Stream,
    api: Api,
    handle: Handle,
}

/// Where a cuBLAS that the driver can run may be: on the loader's path, and then among Python's
/// packages. pip's finds `libcublasLt` beside itself.
fn candidates(
    driver: &Driver,
    python_path: impl FnOnce() -> Vec<PathBuf>,
) -> impl Iterator<Item = PathBuf> {
    let newest = driver.version().0;
    let releases = move || RELEASES.into_iter().filter(move |&(release, _)| release <= newest);
    let name = |release| match cfg!(windows) {
        true => format!("cublas64_{release}.dll"),
        false => format!("libcublas.so.{release}"),
    };
    let in_packages = std::iter::once_with(python_path).flatten().flat_map(move |root| {
        releases().map(move |(release, folder)| root.join(folder).join(name(release)))
    });
    let on_loader_path = releases().map(move |(release, _)| name(release).into());
    on_loader_path.chain(in_packages.filter(|path| path.exists()))
}

/// The first library that loads, or why none does.
fn open(
    context: &Context,
    python_path: impl FnOnce() -> Vec<PathBuf>,
) -> Result<&'static Library, String> {
    let load = |path: &Path| {
        // SAFETY: the library is NVIDIA's cuBLAS, or one that the user gave as such.
        let library =
            unsafe { Library::new(path.as_os_str()) }.map_err(|error| cause_of(&error))?;
        // It may leave threads and exit handlers behind, so it is never unloaded.
        Ok::<&Library, String>(Box::leak(Box::new(library)))
    };
    let not_found = |why: &str| format!("it wasn't found{why}; `{PATH_VARIABLE}` can name it");
    if let Some(path) = std::env::var_os(PATH_VARIABLE).filter(|it| !it.is_empty()) {
        return load(path.as_ref()).map_err(|cause| not_found(&format!(" ({cause})")));
    }
    let mut passed_over = String::new();
    for path in candidates(&context.driver, python_path) {
        match load(&path) {
            // NVIDIA's would hand an emulator's pointers to the real driver.
            Ok(library) if context.properties.is_emulated && !context.driver.is_in(library) => {
                passed_over += &format!(" ({} is for a real GPU)", path.display());
            }
            Ok(library) => return Ok(library),
            Err(cause) if path.is_absolute() => passed_over += &format!(" ({cause})"),
            Err(_) => {}
        }
    }
    Err(not_found(&passed_over))
}

fn find_functions(library: &'static Library) -> Result<Api, String> {
    let lacks = |error: libloading::Error| format!("the library lacks a function: {error}");
    // SAFETY: the types are those of `cublas_api.h`.
    unsafe {
        Ok(Api {
            create: *library.get("cublasCreate_v2").map_err(lacks)?,
            destroy: *library.get("cublasDestroy_v2").map_err(lacks)?,
            set_stream: *library.get("cublasSetStream_v2").map_err(lacks)?,
            gemm: *library.get("cublasGemmEx").map_err(lacks)?,
        })
    }
}

impl<'a> Blas<'a> {
    /// Loads the library that `SMALTI_CUBLAS` names, or else the system's, or else pip's from a
    /// folder of `python_path`. The inner error says why there is none to use.
    pub fn load(
        stream: &'a Stream,
        python_path: impl FnOnce() -> Vec<PathBuf>,
    ) -> Result<Result<Blas<'a>, String>> {
        let api = match open(stream.context(), python_path).and_then(find_functions) {
            Ok(api) => api,
            Err(why) => return Ok(Err(why)),
        };
        let (_current, mut handle) = (stream.context().enter()?, Handle::NULL);
        // SAFETY: the pointer is to a local. cuBLAS adopts the current context.
        let status = unsafe { (api.create)(&mut handle) };
        if status != 0 {
            return Ok(Err(format!("`cublasCreate` gave status {status}")));
        }
        let blas = Blas { stream, api, handle };
        // SAFETY: both handles are live, and the stream outlives cuBLAS's.
        check("cublasSetStream", unsafe {
            (blas.api.set_stream)(handle, Handle(stream.as_raw()))
        })?;
        Ok(Ok(blas))
    }

    /// Queues `c = a × b`, summed in `f32`, for row-major `a` of `[m, k]` and `b` of `[k, n]`.
    pub fn multiply(
        &self,
        dtype: DType,
        size: [usize; 3],
        buffers: [&DeviceBuffer; 3],
    ) -> Result<()> {
        let ty =
            [(DType::F16, REAL_F16), (DType::BF16, REAL_BF16)].into_iter().find(|it| it.0 == dtype);
        let (Some((_, ty)), [Ok(m), Ok(n), Ok(k)]) = (ty, size.map(c_int::try_from)) else {
            let message = format!("cuBLAS isn't used for a product of {dtype} and sizes {size:?}");
            return Err(mismatch(message, "use `f16` or `bf16`, and sizes under 2³¹"));
        };
        let bytes =
            [(m, k), (k, n), (m, n)].map(|(rows, columns)| 2 * rows as u64 * columns as u64);
        if buffers.map(|buffer| buffer.size() as u64) != bytes {
            let message = format!("the buffers don't fit a product of sizes {size:?}");
            return Err(mismatch(message, "give `a`, `b` and `c`, in that order"));
        }
        let ([a, b, c], [one, zero]) = (buffers.map(DeviceBuffer::address), [1f32, 0f32]);
        let [alpha, beta] = [&one, &zero].map(|scale| std::ptr::from_ref(scale).cast());
        // cuBLAS is column-major, and so sees each array transposed: it computes cᵀ = bᵀ × aᵀ.
        self.stream.queue(&buffers, || {
            // SAFETY: the sizes were checked, the scales are read during the call, and the stream
            // keeps the buffers alive.
            #[rustfmt::skip]
            let status = unsafe {
                (self.api.gemm)(
                    self.handle, NOT_TRANSPOSED, NOT_TRANSPOSED, n, m, k,
                    alpha, b, ty, n.max(1), a, ty, k.max(1),
                    beta, c, ty, n.max(1), COMPUTE_F32, DEFAULT_ALGORITHM,
                )
            };
            check("cublasGemmEx", status)
        })
    }
}

fn check(function: &str, status: Status) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let message = format!("cuBLAS reported a failure: `{function}` gave status {status}");
    let help = "name a cuBLAS that suits this GPU and driver in `SMALTI_CUBLAS`";
    Err(Diagnostic::error(codes::DRIVER_CALL_FAILED, message).with_help(help).into())
}

impl Drop for Blas<'_> {
    fn drop(&mut self) {
        let (destroy, handle) = (self.api.destroy, self.handle);
        // Destroying waits for the GPU with no deadline, so this waits first.
        _ = self.stream.synchronize();
        // SAFETY: this is the handle's only owner.
        self.stream.context().release(move |_| unsafe { destroy(handle) });
    }
}
