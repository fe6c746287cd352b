//! Kernels on a GPU's own memory and streams, for a framework that owns both.

use crate::compiled::Compiled;
use crate::error::OrRaise;
use pyo3::prelude::*;
use smalti::Device;

/// The target with the most features that the GPU of this ordinal runs.
#[pyfunction]
pub fn target_of_gpu(py: Python<'_>, ordinal: usize) -> PyResult<&'static str> {
    py.detach(|| Device::gpu(ordinal).map(|gpu| gpu.target().name())).or_raise()
}

#[pyclass(frozen, module = "smalti._native")]
pub struct LoadedKernel(smalti::LoadedKernel);

#[pymethods]
impl LoadedKernel {
    #[new]
    fn new(py: Python<'_>, compiled: &Compiled, ordinal: usize) -> PyResult<LoadedKernel> {
        py.detach(|| Device::gpu(ordinal)?.load(&compiled.0)).map(LoadedKernel).or_raise()
    }

    /// Its caller vouches for the stream and the pointers, as one of `smalti::LoadedKernel::launch` does.
    #[allow(unsafe_code, reason = "it takes a framework's raw CUDA handles")]
    fn launch(&self, py: Python<'_>, stream: usize, pointers: Vec<u64>) -> PyResult<()> {
        // SAFETY: only `smalti.torch._cuda` calls this, with PyTorch's stream and tensors of the
        // kernel's types. It keeps the kernel until it has run.
        py.detach(|| unsafe { self.0.launch(stream as *mut _, &pointers) }).or_raise()
    }
}
