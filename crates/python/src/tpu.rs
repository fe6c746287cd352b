use crate::compiled::{Inputs, Outcome, fields_of, find_sources, run_on_bytes};
use pyo3::prelude::*;
use smalti::tpu;
use smalti_xla::{Interrupts, TpuDescription};

/// The index of a parameter, and the type and shape that it has in the call.
type Buffer<'a> = (usize, &'static str, &'a [usize]);

#[pyclass(frozen, module = "smalti._native")]
pub struct TpuCompiled(pub tpu::Compiled);

#[pymethods]
impl TpuCompiled {
    fn mlir(&self) -> &str {
        self.0.mlir()
    }

    fn legalized(&self) -> String {
        self.0.legalized()
    }

    fn vmem_bytes(&self) -> usize {
        self.0.vmem_bytes()
    }

    /// The operands and the results of its `tpu_custom_call`.
    fn buffers(&self) -> (Vec<Buffer<'_>>, Vec<Buffer<'_>>) {
        fn list(buffers: &[tpu::Buffer]) -> Vec<Buffer<'_>> {
            buffers.iter().map(|it| (it.param, it.dtype.name(), &it.shape[..])).collect()
        }
        (list(self.0.operands()), list(self.0.results()))
    }

    fn fallbacks(&self) -> Vec<(&str, u32, String, &str)> {
        self.0.fallbacks().iter().map(fields_of).collect()
    }

    /// The attribute of the XLA custom call that evaluates it.
    fn describe(&self, checks: bool, find_text: &Bound<'_, PyAny>) -> PyResult<String> {
        let mut description = TpuDescription::new(&self.0);
        description.checks = checks;
        find_sources(&mut description.sources, find_text)?;
        Ok(description.to_json())
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Inputs<'py>,
        checks: bool,
    ) -> PyResult<Outcome<'py>> {
        run_on_bytes(py, inputs, |inputs| {
            let interrupts = Interrupts::watch();
            self.0.evaluate_until(inputs, checks, interrupts.has_come())
        })
    }
}
