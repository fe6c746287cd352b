//! `smalti._native`, which only the package itself imports. `python/smalti/_native.pyi` has its
//! types, and must change with it.
//!
//! `builder` is the IR builder of the Pallas front end, whose rules are Python, in
//! `python/smalti/jax/_pallas`.

mod builder;
mod compiled;
mod error;
mod gpu;
mod jaxpr;
mod kernel;
mod mosaic;
mod report;
mod timing;
mod triton;
mod tuning;

use error::OrRaise;
use pyo3::prelude::*;
use smalti::Target;
use smalti_runtime::{features_of, simulator_like_gpu};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

/// The target of the first GPU, or else the default.
#[pyfunction]
fn default_target() -> &'static str {
    simulator_like_gpu().map_or(Target::default(), |device| device.target()).name()
}

/// A target's compute capability and shared bytes, and its usual card's multiprocessors.
#[pyfunction]
fn hardware(target: &str) -> PyResult<((u32, u32), u32, u32)> {
    let features = target.parse().and_then(features_of).or_raise()?;
    Ok((features.compute_capability, features.shared_bytes, features.multiprocessors))
}

/// The bytes of VMEM in one core of a TPU.
#[pyfunction]
fn vmem_capacity(target: &str) -> PyResult<usize> {
    Ok(target.parse::<Target>().or_raise()?.vmem_bytes())
}

/// Each custom call's name, XLA's name for a platform, and the address of each stage's handler there.
#[pyfunction]
fn xla_handlers() -> [(&'static str, &'static str, BTreeMap<&'static str, usize>); 3] {
    use smalti_xla::{handle_on_cpu, handle_on_cuda, prepare_on_cuda};
    let stages = |all: &[(&'static str, smalti_xla::sys::Handler)]| {
        all.iter().map(|&(stage, handler)| (stage, handler as usize)).collect()
    };
    [
        ("smalti_kernel", "cpu", stages(&[("execute", handle_on_cpu)])),
        (
            "smalti_kernel",
            "CUDA",
            stages(&[("prepare", prepare_on_cuda), ("execute", handle_on_cuda)]),
        ),
        ("smalti_tpu_kernel", "cpu", stages(&[("execute", handle_on_cpu)])),
    ]
}

/// Runs the `smalti` command, and gives its exit status. `python_path` is `sys.path`.
#[pyfunction(signature = (line, python_path = Vec::new()))]
fn command(py: Python<'_>, line: Vec<OsString>, python_path: Vec<PathBuf>) -> u8 {
    py.detach(|| smalti_cli::run_in_python(&line, &python_path))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let targets: Vec<_> = Target::ALL.iter().map(|target| target.name()).collect();
    let library: Vec<_> = smalti::internal::CATALOG.iter().map(|entry| entry.name).collect();
    smalti_xla::on_warning(error::warn_from_xla);
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("TARGETS", targets)?;
    let tpus: Vec<_> = Target::TPUS.iter().map(|target| target.name()).collect();
    module.add("TPU_TARGETS", tpus)?;
    module.add("MOSAIC_PTX_VERSION", smalti_mosaic::PTX_VERSION)?;
    module.add("LIBRARY", library)?;
    module.add("XLA_ATTRIBUTE", smalti_xla::ATTRIBUTE)?;
    module.add("XLA_DIGEST_ATTRIBUTE", smalti_xla::DIGEST_ATTRIBUTE)?;
    module.add_class::<builder::Builder>()?;
    module.add_class::<builder::Handle>()?;
    module.add_class::<builder::Value>()?;
    module.add_class::<kernel::Kernel>()?;
    module.add_class::<compiled::Compiled>()?;
    module.add_class::<gpu::LoadedKernel>()?;
    module.add_function(wrap_pyfunction!(gpu::target_of_gpu, module)?)?;
    module.add_function(wrap_pyfunction!(compiled::read_description, module)?)?;
    module.add_class::<report::Recording>()?;
    module.add_class::<triton::TritonKernel>()?;
    module.add_function(wrap_pyfunction!(triton::poison_memory, module)?)?;
    module.add_function(wrap_pyfunction!(report::take_recordings, module)?)?;
    module.add_function(wrap_pyfunction!(compiled::check_simulation, module)?)?;
    module.add_function(wrap_pyfunction!(mosaic::compile_mosaic, module)?)?;
    module.add_function(wrap_pyfunction!(error::kind_of, module)?)?;
    module.add_function(wrap_pyfunction!(error::warn_of_stray_allowance, module)?)?;
    module.add_function(wrap_pyfunction!(jaxpr::first_frame, module)?)?;
    module.add_function(wrap_pyfunction!(jaxpr::read_atoms, module)?)?;
    module.add_function(wrap_pyfunction!(timing::floor, module)?)?;
    module.add_function(wrap_pyfunction!(timing::estimate, module)?)?;
    module.add_function(wrap_pyfunction!(tuning::tune, module)?)?;
    module.add_function(wrap_pyfunction!(tuning::has_gpu_for, module)?)?;
    module.add_function(wrap_pyfunction!(vmem_capacity, module)?)?;
    module.add_function(wrap_pyfunction!(default_target, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(hardware, module)?)?;
    module.add_function(wrap_pyfunction!(xla_handlers, module)?)?;
    module.add_function(wrap_pyfunction!(error::error, module)?)
}
