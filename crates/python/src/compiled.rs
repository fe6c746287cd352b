use crate::error::OrRaise;
use crate::kernel::ArrayType;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use smalti::internal::simulator_of;
use smalti::{Device, Fallback, Result, Run, Tensor};
use smalti_tensor::parse_dtype;
use smalti_xla::{Description, Interrupts};

#[pyclass(frozen, module = "smalti._native")]
pub struct Compiled(pub smalti::Compiled);

#[pymethods]
impl Compiled {
    fn ptx(&self) -> &str {
        self.0.ptx()
    }

    fn launch_json(&self) -> String {
        self.0.launch_json()
    }

    fn shared_bytes(&self) -> usize {
        self.0.shared_bytes()
    }

    fn fallbacks(&self) -> Vec<(&str, u32, String, &str)> {
        fn fields(it: &Fallback) -> (&str, u32, String, &str) {
            (it.span().file(), it.span().line(), it.to_string(), it.help())
        }
        self.0.fallbacks().iter().map(fields).collect()
    }

    /// The attribute of its XLA custom call. `find_text` may give a source that is in no file.
    fn describe(&self, checks: bool, find_text: &Bound<'_, PyAny>) -> PyResult<String> {
        let mut description = Description::new(&self.0);
        description.checks = checks;
        for (name, text) in description.sources.iter_mut().filter(|(_, text)| text.is_none()) {
            *text = find_text.call1((name,))?.extract()?;
        }
        Ok(description.to_json())
    }

    /// Gives the bytes of each output, and what the kernel printed.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<(ArrayType, Bound<'py, PyBytes>)>,
        on_gpu: bool,
        checks: bool,
    ) -> PyResult<(Vec<Bound<'py, PyByteArray>>, String)> {
        let tensor = |((dtype, shape), bytes): (ArrayType, Bound<'py, PyBytes>)| {
            Tensor::from_bytes(parse_dtype(&dtype)?, &shape, bytes.as_bytes().to_vec())
        };
        let inputs = inputs.into_iter().map(tensor).collect::<Result<Vec<_>>>().or_raise()?;
        let inputs: Vec<_> = inputs.iter().collect();
        let run = py.detach(|| match on_gpu {
            true => Device::gpu(0)?.run(&self.0, &inputs),
            false => self.simulate(&inputs, checks),
        });
        // After Ctrl-C, this raises `KeyboardInterrupt`.
        py.check_signals()?;
        let Run { outputs, printed, .. } = run.or_raise()?;
        Ok((outputs.iter().map(|output| PyByteArray::new(py, output.bytes())).collect(), printed))
    }
}

impl Compiled {
    fn simulate(&self, inputs: &[&Tensor], checks: bool) -> Result<Run> {
        let (interrupts, mut options) = (Interrupts::watch(), smalti_sim::Options::default());
        (options.checks, options.is_cancelled) = (checks, Some(interrupts.has_come()));
        simulator_of(self.0.target(), options).run(&self.0, inputs)
    }
}
