//! Runs a kernel that Triton has compiled on the simulator, in place in PyTorch's memory.

mod advice;
mod arguments;
mod memory;
mod poison;

use crate::compiled::Simulation;
use crate::error::{OrRaise, warn};
use arguments::{Argument, Tensor};
use memory::Memory;
use pyo3::prelude::*;
use smalti_diag::Source;
use smalti_launch::Launch;
use smalti_sim::{Allowance, Module, Undefined};
use smalti_xla::Interrupts;
use std::sync::Arc;

pub use memory::poison_memory;

/// The fields of `smalti.torch._triton.launcher.Shape`.
#[derive(FromPyObject)]
pub struct Shape {
    entry: String,
    threads: u32,
    blocks_per_cluster: u32,
    shared_bytes: u32,
    is_cooperative: bool,
    multiprocessors: u32,
}

#[pyclass(frozen, module = "smalti._native")]
pub struct TritonKernel {
    module: Module,
    shape: Shape,
    sources: Vec<Source>,
}

#[pymethods]
impl TritonKernel {
    /// `sources` has the name and the text of each source that is in no file.
    #[new]
    fn new(
        py: Python<'_>,
        name: String,
        ptx: String,
        shape: Shape,
        sources: Vec<(String, String)>,
    ) -> PyResult<TritonKernel> {
        let module = py.detach(|| Module::parse(&Source::new(name, ptx))).or_raise()?;
        let sources = sources.into_iter().map(|(name, text)| Source::new(name, text)).collect();
        Ok(TritonKernel { module, shape, sources })
    }

    /// Whether an allowance names this line.
    #[staticmethod]
    fn allows(allowance: &str, file: String, line: u32) -> PyResult<bool> {
        let allowance = allowance.parse::<Allowance>().or_raise()?;
        Ok(allowance.names(&Source::on_disk(file).span(line, 0, 0)))
    }

    /// `tabled` has the tensors that the kernel may reach through addresses that it loads.
    ///
    /// Gives what it printed, and the names of the poisoned tensors that no longer hold any poison.
    /// The caller keeps all the tensors alive, and runs one launch at a time.
    fn launch(
        &self,
        py: Python<'_>,
        grid: [u32; 3],
        arguments: Vec<Argument<'_>>,
        tabled: Vec<Tensor>,
        simulation: Simulation,
    ) -> PyResult<(String, Vec<String>)> {
        let interrupts = Interrupts::watch();
        py.check_signals()?;
        let mut options = smalti_xla::Simulation::from(simulation).options().or_raise()?;
        let own =
            arguments.iter().enumerate().filter_map(|(at, it)| Some((Some(at), it.tensor()?)));
        let mut memory = Memory::new(own.chain(tabled.iter().map(|it| (None, it))));
        let shape = &self.shape;
        let blocks = [grid[0].saturating_mul(shape.blocks_per_cluster), grid[1], grid[2]];
        let params = arguments.iter().enumerate().map(|(at, it)| it.param(memory.view_of(at)));
        let launch = Launch {
            cluster: (shape.blocks_per_cluster > 1).then_some([shape.blocks_per_cluster, 1, 1]),
            cooperative: Some(shape.is_cooperative),
            dynamic_shared_bytes: shape.shared_bytes,
            buffers: memory.buffers(),
            params: params.collect::<Result<_, _>>().or_raise()?,
            ..Launch::new(&shape.entry, blocks, [shape.threads, 1, 1])
        };
        options.is_cancelled = Some(interrupts.has_come());
        (options.multiprocessors, options.sources) = (shape.multiprocessors, self.sources.clone());
        options.placement = Some(memory.placement());
        let outcome = py.detach(|| {
            let empty_parts = memory.poisoned_parts();
            let was_poisoned: Vec<_> = empty_parts.keys().copied().collect();
            let undefined = Undefined {
                empty_parts,
                is_followed: true,
                trusts_registers: true,
                excuses_loads: true,
                ..Undefined::default()
            };
            options.undefined = Some(Arc::new(undefined));
            let report = smalti_sim::run(&self.module, &launch, &mut memory.bytes(), &options);
            report.map(|report| (report, was_poisoned))
        });
        // After Ctrl-C, this raises `KeyboardInterrupt`.
        py.check_signals()?;
        let (report, was_poisoned) = outcome.map_err(|it| it.map(advice::reword)).or_raise()?;
        let copies = report.unwritten.iter().filter_map(advice::warning_of_copy);
        report.warnings.iter().cloned().chain(copies).try_for_each(|it| warn(py, &it))?;
        let is_filled = |buffer: usize| {
            !was_poisoned.contains(&buffer)
                || options.checks && report.unwritten.iter().all(|it| it.buffer != buffer)
        };
        let filled = memory.poisoned_views().filter(|it| is_filled(it.buffer));
        let filled = filled.map(|it| it.name.clone()).collect();
        Ok((report.printed, filled))
    }
}
