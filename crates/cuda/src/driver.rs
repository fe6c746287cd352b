//! Finds and loads the CUDA driver's library.

use crate::fork;
use crate::lock::lock;
use crate::sys::{Api, call};
use libloading::Library;
use smalti_diag::{Diagnostic, Error, Result, codes};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

const PATH_VARIABLE: &str = "SMALTI_CUDA_DRIVER";
const SYSTEM_LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// What [`Driver::load`] has started, by the value of the variable.
static STARTED: Mutex<BTreeMap<Option<OsString>, Driver>> = Mutex::new(BTreeMap::new());

/// A loaded and initialised CUDA driver.
#[derive(Clone)]
pub struct Driver {
    pub(crate) api: Arc<Api>,
    /// 1000 × major + 10 × minor.
    pub(crate) raw_version: i32,
}

impl Driver {
    /// Loads the library that `SMALTI_CUDA_DRIVER` names, or else the system's driver, once.
    pub fn load() -> Result<Driver> {
        fork::check()?;
        let path = std::env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty());
        if let Some(driver) = lock(&STARTED).get(&path) {
            return Ok(driver.clone());
        }
        let driver = match &path {
            Some(path) => {
                Driver::start(path.as_ref(), &format!("correct or unset `{PATH_VARIABLE}`"))
            }
            None => Driver::start(
                SYSTEM_LIBRARY.as_ref(),
                "install NVIDIA's driver (in a container, pass the GPU in), or run on the simulator",
            ),
        }?;
        Ok(lock(&STARTED).entry(path).or_insert(driver).clone())
    }

    /// Loads a driver library, whose code then runs in this process. It is never unloaded.
    pub fn load_from(path: impl AsRef<Path>) -> Result<Driver> {
        Driver::start(path.as_ref(), "give the path of NVIDIA's driver library")
    }

    fn start(path: &Path, help: &str) -> Result<Driver> {
        fork::check()?;
        let api = Arc::new(find_functions(path, help)?);
        let mut driver = Driver { api, raw_version: 0 };
        // SAFETY: the flags must be 0.
        let status = unsafe { (driver.api.cuInit)(0) };
        driver.api.check_start("cuInit", status)?;
        fork::note_start();
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuDriverGetVersion(&mut version)) }?;
        driver.raw_version = version;
        Ok(driver)
    }

    /// The newest CUDA release that the driver supports, such as `(12, 8)`.
    pub fn version(&self) -> (u32, u32) {
        let version = self.raw_version.unsigned_abs();
        (version / 1000, version % 1000 / 10)
    }

    /// How many GPUs this process can see.
    pub fn gpu_count(&self) -> Result<usize> {
        fork::check()?;
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, cuDeviceGetCount(&mut count)) }?;
        Ok(count.try_into().unwrap_or(0))
    }

    /// Whether both are the same library.
    pub(crate) fn is(&self, other: &Driver) -> bool {
        std::ptr::fn_addr_eq(self.api.cuInit, other.api.cuInit)
    }

    /// Whether `library` is this driver.
    pub(crate) fn is_in(&self, library: &Library) -> bool {
        // SAFETY: the symbol is only compared.
        let found = unsafe { library.get::<*const ()>("cuInit") };
        found.is_ok_and(|found| *found == self.api.cuInit as *const ())
    }
}

/// The loader's own words.
pub(crate) fn cause_of(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or(error.to_string(), ToString::to_string)
}

fn find_functions(path: &Path, help: &str) -> Result<Api> {
    let no_driver = |cause: String| -> Error {
        let message = format!("no CUDA driver could be loaded from `{}`", path.display());
        Diagnostic::error(codes::NO_DRIVER, message).with_note(cause).with_help(help).into()
    };
    // SAFETY: the library is the system's driver, or one that the user gave as a driver.
    let library =
        unsafe { Library::new(path.as_os_str()) }.map_err(|error| no_driver(cause_of(&error)))?;
    // The driver starts threads of its own, so unloading it would pull their code from under them.
    let library = Box::leak(Box::new(library));
    // SAFETY: as above.
    unsafe { Api::find(library) }.map_err(|missing| match missing {
        "cuInit" => no_driver("the library has no function `cuInit`".into()),
        _ => crate::failure::lacks_function(missing, "11.0"),
    })
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.version();
        write!(f, "Driver(CUDA {major}.{minor})")
    }
}
