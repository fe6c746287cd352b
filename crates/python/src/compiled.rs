//! A compiled kernel, for a GPU or a TPU, and running it on bytes.

use crate::error::{OrRaise, warn};
use crate::kernel::Kernel;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use smalti::{Allowance, Device, Fallback, Result, Run, Target, Tensor};
use smalti_runtime::{PTX_NAME, check_tpu_options, simulator_of, spans_of};
use smalti_tensor::{memory, parse_dtype};
use smalti_xla::{Call, Description, Interrupts};

/// The name of an element type, and a shape.
pub type ArrayType = (String, Vec<usize>);
type Inputs<'py> = Vec<(ArrayType, Bound<'py, PyBytes>)>;
/// The bytes of each output, and what the kernel printed.
type Outcome<'py> = (Vec<Bound<'py, PyByteArray>>, String);
/// The index of a parameter, and the type and shape that it has in a TPU's call.
type Buffer<'a> = (usize, &'static str, &'a [usize]);

/// The fields of `smalti._simulation.Simulation`.
#[derive(FromPyObject)]
pub struct Simulation {
    checks: bool,
    numerics: String,
    keep_going: bool,
    allow: Vec<String>,
}

impl From<Simulation> for smalti_xla::Simulation {
    fn from(Simulation { checks, numerics, keep_going, allow }: Simulation) -> Self {
        smalti_xla::Simulation { checks, numerics: Some(numerics), keep_going, allow }
    }
}

/// Refuses options that make no sense, or none for `target`.
#[pyfunction]
pub fn check_simulation(target: &str, simulation: Simulation) -> PyResult<()> {
    let target: Target = target.parse().or_raise()?;
    let options = smalti_xla::Simulation::from(simulation).options().or_raise()?;
    if target.is_tpu() { check_tpu_options(target, &options).or_raise() } else { Ok(()) }
}

/// The kernel in the attribute of an XLA custom call.
#[pyfunction]
pub fn read_description(description: &str) -> PyResult<(Kernel, Compiled)> {
    let Call { compiled, .. } = Call::parse(description.as_bytes(), true).or_raise()?;
    Ok((Kernel(compiled.kernel().clone()), Compiled(compiled)))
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

    fn workspace_bytes(&self) -> usize {
        self.0.workspace_bytes()
    }

    fn mlir(&self) -> &str {
        self.0.mlir()
    }

    fn legalized(&self) -> String {
        self.0.legalized()
    }

    /// The operands and the results of its `tpu_custom_call`.
    fn buffers(&self) -> [Vec<Buffer<'_>>; 2] {
        [self.0.operands(), self.0.results()].map(|buffers| {
            buffers.iter().map(|it| (it.param, it.dtype.name(), &it.shape[..])).collect()
        })
    }

    fn devices(&self) -> usize {
        self.0.kernel().devices()
    }

    /// `has_communication`, `collective_id` and `skip_device_barrier`, for a TPU's call.
    fn communication(&self) -> (bool, Option<u32>, bool) {
        let it = self.0.communication();
        (it.has_communication, it.collective_id, it.skip_device_barrier)
    }

    /// How many SparseCores it runs on.
    fn sparse_cores(&self) -> u32 {
        self.0.communication().sparse_cores
    }

    /// For each of its `buffers`, the memory that XLA must keep it in.
    fn pinned(&self) -> [Vec<Option<&'static str>>; 2] {
        let name = |pinned| match pinned {
            smalti::tpu::Pinned::Hbm => "hbm",
            smalti::tpu::Pinned::Semaphores => "semaphores",
        };
        [self.0.operands(), self.0.results()]
            .map(|buffers| buffers.iter().map(|it| it.pinned.map(name)).collect())
    }

    fn prints(&self) -> bool {
        self.0.ptx().contains("vprintf") || self.0.mlir().contains("tpu.log")
    }

    fn fallbacks(&self) -> Vec<(&str, u32, String, &str)> {
        self.0.fallbacks().iter().map(fields_of).collect()
    }

    /// Whether an allowance names its PTX, or a line that one of its operations comes from.
    fn has_line_of(&self, allowance: &str) -> PyResult<bool> {
        let (allowance, spans) =
            (allowance.parse::<Allowance>().or_raise()?, spans_of(self.0.kernel()));
        Ok(allowance.names_file(PTX_NAME) || spans.into_iter().any(|span| allowance.names(span)))
    }

    /// The attribute of its XLA custom call. `find_text` may give a source that is in no file.
    fn describe(
        &self,
        simulation: Simulation,
        is_recorded: bool,
        find_text: &Bound<'_, PyAny>,
    ) -> PyResult<String> {
        let mut description = Description::new(&self.0);
        (description.simulation, description.is_recorded) = (simulation.into(), is_recorded);
        for (name, text) in description.sources.iter_mut().filter(|(_, text)| text.is_none()) {
            *text = find_text.call1((name,))?.extract()?;
        }
        Ok(description.to_json())
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Inputs<'py>,
        on_gpu: bool,
        simulation: Simulation,
    ) -> PyResult<Outcome<'py>> {
        if on_gpu {
            return run_on_bytes(py, inputs, |inputs| Device::gpu(0)?.run(&self.0, inputs));
        }
        // Before the inputs are copied, which takes time. Python has noted any earlier Ctrl-C.
        let interrupts = Interrupts::watch();
        py.check_signals()?;
        let mut options = smalti_xla::Simulation::from(simulation).options().or_raise()?;
        options.is_cancelled = Some(interrupts.has_come());
        let simulator = simulator_of(self.0.target(), options);
        run_on_bytes(py, inputs, |inputs| simulator.run(&self.0, inputs))
    }
}

fn fields_of(fallback: &Fallback) -> (&str, u32, String, &str) {
    (fallback.span().file(), fallback.span().line(), fallback.to_string(), fallback.help())
}

pub fn tensor_of(((dtype, shape), bytes): (ArrayType, Bound<'_, PyBytes>)) -> Result<Tensor> {
    let bytes = memory::copy(bytes.as_bytes(), "a copy of an input")?;
    Tensor::from_bytes(parse_dtype(&dtype)?, &shape, bytes)
}

fn run_on_bytes<'py>(
    py: Python<'py>,
    inputs: Inputs<'py>,
    run: impl FnOnce(&[&Tensor]) -> Result<Run> + Send,
) -> PyResult<Outcome<'py>> {
    let inputs = inputs.into_iter().map(tensor_of).collect::<Result<Vec<_>>>().or_raise()?;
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
