use crate::error::{OrRaise, warn};
use crate::kernel::ArrayType;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use smalti::internal::{PTX_NAME, ir_of, simulator_of};
use smalti::{Allowance, Device, Fallback, Result, Run, Tensor};
use smalti_tensor::{memory, parse_dtype};
use smalti_xla::{Description, Interrupts, Sources};

pub type Inputs<'py> = Vec<(ArrayType, Bound<'py, PyBytes>)>;
/// The bytes of each output, and what the kernel printed.
pub type Outcome<'py> = (Vec<Bound<'py, PyByteArray>>, String);

/// The fields of `smalti._simulation.Simulation`.
#[derive(FromPyObject)]
pub struct Simulation {
    checks: bool,
    numerics: String,
    keep_going: bool,
    allow: Vec<String>,
}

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
        self.0.fallbacks().iter().map(fields_of).collect()
    }

    /// Whether an allowance names its PTX, or a line that one of its operations comes from.
    fn has_line_of(&self, allowance: &str) -> PyResult<bool> {
        let (allowance, ir) = (allowance.parse::<Allowance>().or_raise()?, ir_of(self.0.kernel()));
        Ok(allowance.names_file(PTX_NAME) || ir.walk().any(|it| allowance.names(ir.span_of(it))))
    }

    /// The attribute of its XLA custom call. `find_text` may give a source that is in no file.
    fn describe(&self, simulation: Simulation, find_text: &Bound<'_, PyAny>) -> PyResult<String> {
        let mut description = Description::new(&self.0);
        let Simulation { checks, numerics, keep_going, allow } = simulation;
        (description.checks, description.numerics) = (checks, Some(numerics));
        (description.keep_going, description.allow) = (keep_going, allow);
        find_sources(&mut description.sources, find_text)?;
        Ok(description.to_json())
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Inputs<'py>,
        on_gpu: bool,
        simulation: Simulation,
    ) -> PyResult<Outcome<'py>> {
        run_on_bytes(py, inputs, |inputs| match on_gpu {
            true => Device::gpu(0)?.run(&self.0, inputs),
            false => self.simulate(inputs, simulation),
        })
    }
}

impl Compiled {
    fn simulate(&self, inputs: &[&Tensor], simulation: Simulation) -> Result<Run> {
        let (interrupts, mut options) = (Interrupts::watch(), smalti_sim::Options::default());
        let Simulation { checks, numerics, keep_going, allow } = simulation;
        (options.checks, options.is_cancelled) = (checks, Some(interrupts.has_come()));
        (options.numerics, options.keep_going) = (numerics.parse()?, keep_going);
        options.allow = allow.iter().map(|it| it.parse()).collect::<Result<_>>()?;
        simulator_of(self.0.target(), options).run(&self.0, inputs)
    }
}

pub fn fields_of(fallback: &Fallback) -> (&str, u32, String, &str) {
    (fallback.span().file(), fallback.span().line(), fallback.to_string(), fallback.help())
}

pub fn find_sources(sources: &mut Sources, find_text: &Bound<'_, PyAny>) -> PyResult<()> {
    for (name, text) in sources.iter_mut().filter(|(_, text)| text.is_none()) {
        *text = find_text.call1((name,))?.extract()?;
    }
    Ok(())
}

pub fn run_on_bytes<'py>(
    py: Python<'py>,
    inputs: Inputs<'py>,
    run: impl FnOnce(&[&Tensor]) -> Result<Run> + Send,
) -> PyResult<Outcome<'py>> {
    let tensor = |((dtype, shape), bytes): (ArrayType, Bound<'py, PyBytes>)| {
        let bytes = memory::copy(bytes.as_bytes(), "a copy of an input")?;
        Tensor::from_bytes(parse_dtype(&dtype)?, &shape, bytes)
    };
    let inputs = inputs.into_iter().map(tensor).collect::<Result<Vec<_>>>().or_raise()?;
    let inputs: Vec<_> = inputs.iter().collect();
    let run = py.detach(|| run(&inputs));
    // After Ctrl-C, this raises `KeyboardInterrupt`.
    py.check_signals()?;
    let Run { outputs, printed, warnings, .. } = run.or_raise()?;
    warnings.iter().try_for_each(|warning| warn(py, warning))?;
    // `PyByteArray::new` would panic where this raises `MemoryError`.
    let to_python = |output: Tensor| {
        PyByteArray::new_with(py, output.bytes().len(), |bytes| {
            bytes.copy_from_slice(output.bytes());
            Ok(())
        })
    };
    Ok((outputs.into_iter().map(to_python).collect::<PyResult<_>>()?, printed))
}
