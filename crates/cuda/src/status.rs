//! What the driver's statuses mean, and what to do about them.

use crate::failure::UPDATE_DRIVER;
use crate::signature::Signature;
use crate::sys::{self, Api, Status};
use smalti_diag::{Diagnostic, Result, codes};
use std::ffi::{CStr, c_char};

impl Api {
    /// Checks the status of any call. A kernel's fault can come back from any later one.
    pub(crate) fn check(&self, function: &str, status: Status) -> Result<()> {
        let (code, what, help) = match status {
            sys::SUCCESS => return Ok(()),
            sys::ERROR_OUT_OF_MEMORY => (
                codes::GPU_OUT_OF_MEMORY,
                "the GPU has too little free memory",
                "use smaller arrays, or stop other programs on the GPU; `nvidia-smi` lists them",
            ),
            sys::ERROR_ILLEGAL_ADDRESS
            | sys::ERROR_ASSERT
            | sys::ERROR_HARDWARE_STACK_ERROR..=sys::ERROR_LAUNCH_FAILED
            | sys::ERROR_TENSOR_MEMORY_LEAK => (
                codes::GPU_FAULT,
                "a kernel faulted on the GPU, which this process can't use again",
                "run the kernel on the simulator, which points at the line",
            ),
            sys::ERROR_LAUNCH_TIMEOUT => (
                codes::GPU_TIMEOUT,
                "the system's watchdog stopped a kernel that ran too long",
                "look for a deadlock on the simulator, or use a GPU that drives no display",
            ),
            sys::ERROR_LAUNCH_OUT_OF_RESOURCES | sys::ERROR_INVALID_CLUSTER_SIZE => (
                codes::GPU_LACKS_FEATURE,
                "the launch needs more than this GPU has",
                "use fewer threads, fewer registers or a smaller cluster",
            ),
            sys::ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => (
                codes::GPU_LACKS_FEATURE,
                "the launch is cooperative, and its blocks can't all be resident on this GPU",
                "launch fewer blocks, and have each loop over the work",
            ),
            sys::ERROR_CALL_REQUIRES_NEWER_DRIVER => {
                (codes::DRIVER_TOO_OLD, "the CUDA driver is too old", UPDATE_DRIVER)
            }
            _ => (
                codes::DRIVER_CALL_FAILED,
                "the CUDA driver reported a failure",
                "check that `nvidia-smi` shows a healthy GPU, and that the kernel runs on the simulator",
            ),
        };
        Err(self.failure(code, what, function, status).with_help(help).into())
    }

    /// Checks a call that must succeed before there is a GPU to use.
    pub(crate) fn check_start(&self, function: &str, status: Status) -> Result<()> {
        let unusable = "the CUDA driver has no GPU that can be used";
        let (code, what, help) = match status {
            sys::SUCCESS => return Ok(()),
            sys::ERROR_STUB_LIBRARY => (
                codes::NO_DRIVER,
                "the CUDA driver that was found is the toolkit's stub",
                "take the `stubs` directory off the library path, and install NVIDIA's driver",
            ),
            sys::ERROR_NO_DEVICE => (
                codes::NO_GPU,
                "the CUDA driver finds no GPU",
                "check `nvidia-smi` and `CUDA_VISIBLE_DEVICES`, or run on the simulator",
            ),
            sys::ERROR_SYSTEM_DRIVER_MISMATCH => (
                codes::NO_GPU,
                unusable,
                "the driver's library and kernel module differ; reboot after updating it",
            ),
            sys::ERROR_DEVICE_UNAVAILABLE | sys::ERROR_OUT_OF_MEMORY => {
                (codes::NO_GPU, unusable, "stop other programs on the GPU; `nvidia-smi` lists them")
            }
            _ => (codes::NO_GPU, unusable, "check `nvidia-smi`, or run on the simulator"),
        };
        Err(self.failure(code, what, function, status).with_help(help).into())
    }

    /// Checks the compilation of PTX for a GPU of `capability`. `log` is the compiler's.
    pub(crate) fn check_compile(
        &self,
        status: Status,
        log: &str,
        signature: &Signature,
        (major, minor): (u32, u32),
        driver_version: (u32, u32),
    ) -> Result<()> {
        const FUNCTION: &str = "cuModuleLoadDataEx";
        let Signature { version, target, .. } = signature;
        let (code, what, help) = match status {
            sys::ERROR_UNSUPPORTED_PTX_VERSION => {
                let (major, minor) = driver_version;
                let what =
                    format!("a driver for CUDA {major}.{minor} is too old for PTX {version}");
                (codes::DRIVER_TOO_OLD, what, UPDATE_DRIVER)
            }
            sys::ERROR_NO_BINARY_FOR_GPU | sys::ERROR_INVALID_PTX
                if !signature.may_run_on((major, minor)) =>
            {
                let what =
                    format!("PTX for {target} can't run on this GPU, which is sm_{major}{minor}");
                (codes::GPU_LACKS_FEATURE, what, "compile for this GPU, or run on the simulator")
            }
            sys::ERROR_NO_BINARY_FOR_GPU | sys::ERROR_INVALID_PTX => (
                codes::DRIVER_REJECTED_PTX,
                "the CUDA driver rejected the PTX".into(),
                "correct the PTX; if smalti wrote it, report this as a bug",
            ),
            sys::ERROR_JIT_COMPILER_NOT_FOUND | sys::ERROR_JIT_COMPILATION_DISABLED => (
                codes::DRIVER_REJECTED_PTX,
                "the CUDA driver's PTX compiler is missing or switched off".into(),
                "install libnvidia-ptxjitcompiler, and unset `CUDA_DISABLE_PTX_JIT` and `CUDA_DISABLE_JIT`",
            ),
            _ => return self.check(FUNCTION, status),
        };
        let lines = log.lines().filter(|line| !line.trim().is_empty());
        let error = lines.fold(self.failure(code, &what, FUNCTION, status), Diagnostic::with_note);
        Err(error.with_help(help).into())
    }

    fn failure(
        &self,
        code: smalti_diag::Code,
        what: &str,
        function: &str,
        status: Status,
    ) -> Diagnostic {
        let name = text(self.cuGetErrorName, status).unwrap_or_else(|| format!("error {status}"));
        let meaning = text(self.cuGetErrorString, status).unwrap_or_else(|| name.clone());
        Diagnostic::error(code, format!("{what}: {name}"))
            .with_note(format!("`{function}` reported: {meaning}"))
    }
}

fn text(
    look_up: unsafe extern "system" fn(Status, *mut *const c_char) -> Status,
    status: Status,
) -> Option<String> {
    let mut text = std::ptr::null();
    // SAFETY: on success the driver points `text` at a static C string.
    unsafe {
        let found = look_up(status, &mut text) == sys::SUCCESS && !text.is_null();
        found.then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}
