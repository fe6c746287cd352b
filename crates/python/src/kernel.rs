//! A kernel before it is compiled: from text, a file or the library.

use crate::compiled::{ArrayType, Compiled};
use crate::error::OrRaise;
use pyo3::prelude::*;
use smalti::internal::{Entry, Settings};
use smalti::{Access, CompileOptions, Device, Diagnostic, Param, Result};
use smalti_diag::codes;
use smalti_runtime::{
    astype_help, check_inputs, ir_of, retargeted, simulator_like_gpu, simulator_of,
};
use smalti_tensor::parse_dtype;
use std::path::PathBuf;

#[pyclass(frozen, module = "smalti._native")]
pub struct Kernel(pub smalti::Kernel);

#[pymethods]
impl Kernel {
    #[staticmethod]
    fn parse(py: Python<'_>, file_name: &str, text: &str) -> PyResult<Kernel> {
        py.detach(|| smalti::Kernel::parse(file_name, text)).map(Kernel).or_raise()
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Kernel> {
        py.detach(|| smalti::Kernel::load(path)).map(Kernel).or_raise()
    }

    /// With `gpu`, it is sized for the GPU of that ordinal.
    #[staticmethod]
    #[pyo3(signature = (name, inputs, settings, target, gpu = None))]
    fn library(
        py: Python<'_>,
        name: &str,
        inputs: Vec<ArrayType>,
        settings: Vec<(String, String)>,
        target: Option<&str>,
        gpu: Option<usize>,
    ) -> PyResult<Kernel> {
        py.detach(|| library(name, inputs, settings, target, gpu)).map(Kernel).or_raise()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn has_ir(&self) -> bool {
        ir_of(&self.0).is_ok()
    }

    fn params(&self) -> Vec<(&str, &str, &str, &[usize])> {
        let access = |param: &Param| match param.access {
            Access::In => "in",
            Access::Out => "out",
            Access::InOut => "inout",
            Access::Zeroed => "zeroed",
            other => unreachable!("{other:?} has no spelling"),
        };
        let params = self.0.params().iter();
        params.map(|it| (it.name.as_str(), access(it), it.dtype.name(), &it.shape[..])).collect()
    }

    fn check_inputs(&self, inputs: Vec<ArrayType>) -> PyResult<()> {
        let types = inputs.iter().map(|(dtype, shape)| Ok((parse_dtype(dtype)?, &shape[..])));
        let types = types.collect::<Result<Vec<_>>>().or_raise()?;
        check_inputs(&self.0, &types, astype_help).or_raise()
    }

    fn compile(&self, py: Python<'_>, target: &str, allow_fallback: bool) -> PyResult<Compiled> {
        let mut options = CompileOptions::new(target.parse().or_raise()?);
        options.allow_fallback = allow_fallback;
        py.detach(|| self.0.compile_with(&options)).map(Compiled).or_raise()
    }
}

fn library(
    name: &str,
    inputs: Vec<ArrayType>,
    settings: Vec<(String, String)>,
    target: Option<&str>,
    gpu: Option<usize>,
) -> Result<smalti::Kernel> {
    let entry = Entry::named(name)?;
    let (wanted, given) = (entry.inputs.len(), inputs.len());
    if wanted != given {
        let message = format!("`{name}` takes {wanted} inputs, but got {given}");
        let help = format!("pass [{}]", entry.inputs.join(", "));
        return Err(Diagnostic::error(codes::INPUT_MISMATCH, message).with_help(help).into());
    }
    let inputs = inputs.into_iter().map(|(dtype, shape)| Ok((parse_dtype(&dtype)?, shape)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let settings = Settings::new(entry, settings)?;
    // With only a target named, the kernel doesn't depend on the machine that it is built on.
    let device = match (target.map(str::parse).transpose()?, gpu.map(Device::gpu).transpose()?) {
        (Some(target), Some(gpu)) => retargeted(gpu, target),
        (Some(target), None) => simulator_of(target, Default::default()),
        (None, Some(gpu)) => gpu,
        (None, None) => simulator_like_gpu()?,
    };
    entry.build_for(&inputs, &settings, &device)
}
