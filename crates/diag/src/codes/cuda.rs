//! E08xx: the CUDA driver.

codes! {
    /// No CUDA driver library could be loaded.
    NO_DRIVER = 801, Device;
}
