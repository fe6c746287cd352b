//! E08xx: the CUDA driver.

codes! {
    /// No CUDA driver library could be loaded.
    NO_DRIVER = 801, Device;
    /// The driver is there, but has no GPU that can be used.
    NO_GPU = 802, Device;
    /// The driver lacks a function or a PTX version that the kernel needs.
    DRIVER_TOO_OLD = 803, Device;
    /// The driver refused to compile the PTX.
    DRIVER_REJECTED_PTX = 804, Device;
    /// The kernel needs a feature or resource that this GPU lacks.
    GPU_LACKS_FEATURE = 805, Device;
    /// The GPU has too little free memory.
    GPU_OUT_OF_MEMORY = 806, Device;
    /// The arguments don't fit the kernel or its launch.
    GPU_ARGUMENT_MISMATCH = 807, Usage;
    /// The kernel faulted on the GPU.
    GPU_FAULT = 808, Fault;
    /// The GPU didn't finish its work in time.
    GPU_TIMEOUT = 809, Device;
    /// The driver reported some other failure.
    DRIVER_CALL_FAILED = 810, Device;
}
