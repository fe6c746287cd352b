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
const TRANSPOSED: c_int = 1;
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

#[rustfmt::skip]
type GemmStridedBatchedEx = unsafe extern "system" fn(
    Handle, c_int, c_int, c_int, c_int, c_int,
    *const c_void, u64, c_int, c_int, i64, u64, c_int, c_int, i64,
    *const c_void, u64, c_int, c_int, i64, c_int, c_int, c_int,
) -> Status;

/// `c = a × b` for each matrix of a batch. `a` is `[m, k]`, `b` is `[k, n]`, and all are row-major.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    /// How many matrices each array holds, one after another.
    pub batch: usize,
    /// `[m, n, k]`.
    pub size: [usize; 3],
    /// Whether `a` is stored as `[k, m]`, and whether `b` is stored as `[n, k]`.
    pub transposed: [bool; 2],
}

struct Api {
    create: unsafe extern "system" fn(*mut Handle) -> Status,
    destroy: unsafe extern "system" fn(Handle) -> Status,
    set_stream: unsafe extern "system" fn(Handle, Handle) -> Status,
    gemm: GemmEx,
    gemm_batched: GemmStridedBatchedEx,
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
            gemm_batched: *library.get("cublasGemmStridedBatchedEx").map_err(lacks)?,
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

    /// Queues a product, summed in `f32`. The buffers are `a`, `b` and `c`.
    pub fn multiply(
        &self,
        dtype: DType,
        product: Product,
        buffers: [&DeviceBuffer; 3],
    ) -> Result<()> {
        let Product { batch, size, transposed } = product;
        let ty =
            [(DType::F16, REAL_F16), (DType::BF16, REAL_BF16)].into_iter().find(|it| it.0 == dtype);
        let (Some((_, ty)), [Ok(m), Ok(n), Ok(k)], Ok(count)) =
            (ty, size.map(c_int::try_from), c_int::try_from(batch))
        else {
            let message = format!("cuBLAS isn't used for a product of {dtype} and sizes {size:?}");
            return Err(mismatch(message, "use `f16` or `bf16`, and sizes under 2³¹"));
        };
        let strides =
            [(m, k), (k, n), (m, n)].map(|(rows, columns)| i64::from(rows) * i64::from(columns));
        let bytes = strides.map(|elements| 2 * elements as u128 * batch as u128);
        if buffers.map(|buffer| buffer.size() as u128) != bytes {
            let message = format!("the buffers don't fit a product of sizes {size:?}");
            return Err(mismatch(message, "give `a`, `b` and `c`, in that order"));
        }
        let ([a, b, c], [one, zero]) = (buffers.map(DeviceBuffer::address), [1f32, 0f32]);
        let [alpha, beta] = [&one, &zero].map(|scale| std::ptr::from_ref(scale).cast());
        // cuBLAS is column-major, and so sees each array transposed: it computes cᵀ = bᵀ × aᵀ.
        let (op_a, lda) = if transposed[0] { (TRANSPOSED, m) } else { (NOT_TRANSPOSED, k) };
        let (op_b, ldb) = if transposed[1] { (TRANSPOSED, k) } else { (NOT_TRANSPOSED, n) };
        let [lda, ldb, ldc] = [lda, ldb, n].map(|it| it.max(1));
        self.stream.queue(&buffers, || {
            if count == 1 {
                // SAFETY: the sizes were checked, the scales are read during the call, and the
                // stream keeps the buffers alive.
                #[rustfmt::skip]
                let status = unsafe {
                    (self.api.gemm)(
                        self.handle, op_b, op_a, n, m, k,
                        alpha, b, ty, ldb, a, ty, lda,
                        beta, c, ty, ldc, COMPUTE_F32, DEFAULT_ALGORITHM,
                    )
                };
                return check("cublasGemmEx", status);
            }
            // SAFETY: as above.
            #[rustfmt::skip]
            let status = unsafe {
                (self.api.gemm_batched)(
                    self.handle, op_b, op_a, n, m, k,
                    alpha, b, ty, ldb, strides[1], a, ty, lda, strides[0],
                    beta, c, ty, ldc, strides[2], count, COMPUTE_F32, DEFAULT_ALGORITHM,
                )
            };
            check("cublasGemmStridedBatchedEx", status)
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
