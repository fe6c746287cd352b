//! How tests get at the built library.

#![allow(unsafe_code)]

use libloading::Library;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// The built library, for a test of any package that has this crate as a dev-dependency. Cargo
/// builds it with the test, into the same directory.
///
/// # Panics
/// If the running program is no such test.
pub fn library_path() -> PathBuf {
    let name = format!("{DLL_PREFIX}smalti_cuda_standin{DLL_SUFFIX}");
    let path = std::env::current_exe().expect("the test has a path").with_file_name(name);
    assert!(path.exists(), "{} hasn't been built", path.display());
    path
}

/// A private copy of the library, so that tests in one process share no state or settings.
pub struct Instance {
    library: &'static Library,
    path: PathBuf,
    directory: TempDir,
}

impl Instance {
    /// Loads a copy. The settings are the crate's variables, without `SMALTI_STANDIN_`.
    pub fn new(settings: &[(&str, &str)]) -> Instance {
        let original = library_path();
        // The system's temporary directory may forbid running code.
        let directory = tempfile::tempdir_in(original.with_file_name("")).expect("a directory");
        let path = directory.path().join(format!("standin{DLL_SUFFIX}"));
        std::fs::copy(original, &path).expect("the library can be copied");
        // SAFETY: the library is this crate. It is never unloaded, as the simulator starts threads.
        let library = unsafe { Library::new(path.as_os_str()) }.expect("the library loads");
        let instance = Instance { library: Box::leak(Box::new(library)), path, directory };
        settings.iter().for_each(|(name, value)| instance.set(name, value));
        instance
    }

    /// What to load as the driver.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Changes a setting, at any time.
    pub fn set(&self, name: &str, value: &str) {
        let [c_name, c_value] = [name, value].map(|text| CString::new(text).expect("no NUL"));
        // SAFETY: the type is the export's, and both arguments are C strings.
        let status = unsafe {
            type Set = unsafe extern "system" fn(*const c_char, *const c_char) -> u32;
            self.function::<Set>("smaltiStandinSet")(c_name.as_ptr(), c_value.as_ptr())
        };
        assert_eq!(status, 0, "`{name}={value}` is no setting");
    }

    /// Every rule that a call has broken so far, as `FUNCTION: rule`.
    pub fn broken_rules(&self) -> Vec<String> {
        let mut text = vec![0; 1 << 16];
        // SAFETY: the type is the export's, and the buffer has the size that is passed.
        unsafe {
            type Read = unsafe extern "system" fn(*mut u8, usize) -> u32;
            self.function::<Read>("smaltiStandinBrokenRules")(text.as_mut_ptr(), text.len());
        }
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        text.lines().map(String::from).collect()
    }

    /// The functions that are called while `work` runs, in order.
    pub fn calls_of(&self, work: impl FnOnce()) -> Vec<String> {
        let log = self.directory.path().join("calls");
        std::fs::write(&log, "").expect("the log can be emptied");
        self.set("LOG", log.to_str().expect("the path is text"));
        work();
        self.set("LOG", "");
        std::fs::read_to_string(log).expect("the log is text").lines().map(String::from).collect()
    }

    /// How many things have yet to be freed, released or popped.
    pub fn live_objects(&self) -> usize {
        let mut count = usize::MAX;
        // SAFETY: the type is the export's, and the pointer is to a local.
        unsafe {
            type Count = unsafe extern "system" fn(*mut usize) -> u32;
            self.function::<Count>("smaltiStandinLiveObjects")(&mut count);
        }
        count
    }

    /// An export, for a test that calls the driver itself.
    ///
    /// # Safety
    /// `T` must be its type.
    pub unsafe fn function<T: Copy>(&self, name: &str) -> T {
        // SAFETY: the caller gives the export's type.
        *unsafe { self.library.get(name) }.expect("the library exports it")
    }
}
