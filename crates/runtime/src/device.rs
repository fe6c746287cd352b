//! The choice of where a compiled kernel runs. A new way to run one is a variant of `Processor`.
//!
//! The hardware that a kernel is compiled for is another matter: that is a target, in `target.rs`.

use crate::arguments::{initial_tensors, outputs_among, with_buffers};
use crate::compiled::{Compiled, workspace_of};
use crate::evaluator::{evaluate_for_tpu, evaluate_on_devices};
use crate::gpu::{self, LoadedKernel, best_target, can_run};
use crate::kernel::Kernel;
use crate::run::Run;
use crate::simulator::{SimulatorOptions, simulate};
use crate::target::{BackEnd, Target};
use smalti_cuda::{Driver, Gpu};
use smalti_diag::{Diagnostic, Result, codes};
use smalti_tensor::{Tensor, file, poisoned};
use std::fmt;

/// Where compiled kernels run: a GPU, or the simulator. Both take the same PTX.
/// The simulator hands a TPU's kernel to the [evaluator](Compiled::evaluate).
#[derive(Clone)]
pub struct Device {
    processor: Processor,
    target: Target,
}

#[derive(Clone)]
enum Processor {
    Gpu(Gpu),
    Simulator(smalti_sim::Options),
}

impl Kernel {
    /// Compiles and runs on [`Device::auto`], and gives the [outputs](Kernel::outputs). What the
    /// kernel prints goes to standard output, and any warnings to standard error.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let device = Device::auto()?;
        let run = device.run(&self.compile(device.target())?, inputs)?;
        file::write_stdout(&run.printed)?;
        run.warnings.iter().for_each(|warning| eprintln!("{warning}"));
        Ok(run.outputs)
    }
}

impl Device {
    /// The first GPU if there is one that smalti compiles for, and otherwise the simulator.
    /// [`Device::gpu`] says why a GPU was passed over.
    pub fn auto() -> Result<Device> {
        match Device::gpu(0) {
            Err(error) if Device::is_unavailable(&error) => Ok(Device::simulator()),
            found => found,
        }
    }

    /// Whether an error from [`Device::gpu`] only means that there is no suitable GPU.
    pub fn is_unavailable(error: &smalti_diag::Error) -> bool {
        smalti_cuda::is_unavailable(error) || error.code() == codes::UNSUPPORTED_GPU
    }

    /// A GPU, counting from 0. The CUDA driver is loaded now, and the GPU's primary context stays
    /// open for the rest of the process.
    pub fn gpu(ordinal: usize) -> Result<Device> {
        let gpu = Gpu::open(ordinal)?;
        Ok(Device { target: best_target(gpu.properties())?, processor: Processor::Gpu(gpu) })
    }

    /// The simulator, with all its checks on.
    pub fn simulator() -> Device {
        Device::simulator_with(SimulatorOptions::default())
    }

    /// The simulator, with these options.
    pub fn simulator_with(options: SimulatorOptions) -> Device {
        let target = options.target;
        Device { processor: Processor::Simulator(options.into_raw()), target }
    }

    pub(crate) fn hardware(&self) -> Option<&Gpu> {
        if let Processor::Gpu(gpu) = &self.processor { Some(gpu) } else { None }
    }

    /// Whether this is a GPU.
    pub fn is_gpu(&self) -> bool {
        matches!(self.processor, Processor::Gpu(_))
    }

    /// The target to compile for. The simulator runs any, and suggests that of its options.
    pub fn target(&self) -> Target {
        self.target
    }

    /// How many multiprocessors it has, which is how many blocks a persistent kernel wants.
    pub fn multiprocessors(&self) -> usize {
        match &self.processor {
            Processor::Gpu(gpu) => gpu.properties().multiprocessors as usize,
            Processor::Simulator(options) => options.multiprocessors as usize,
        }
    }

    /// Runs a kernel on its [inputs](Kernel::inputs), and waits for it. If it has several
    /// [devices](Kernel::devices), each gets the same inputs, and the outputs are the first one's.
    pub fn run(&self, compiled: &Compiled, inputs: &[&Tensor]) -> Result<Run> {
        let (outputs, run) = with_buffers(compiled.kernel(), inputs, |buffers| {
            run_in_place(self, compiled, buffers)
        })?;
        Ok(Run { outputs, ..run })
    }

    /// Runs a kernel with inputs for each of its [devices](Kernel::devices). The run has all of the
    /// first device's outputs, then the second's, and so on.
    pub fn run_mesh(&self, compiled: &Compiled, inputs: &[Vec<&Tensor>]) -> Result<Run> {
        let kernel = compiled.kernel();
        let devices = inputs.iter().map(|own| initial_tensors(kernel, own));
        let mut devices = devices.collect::<Result<Vec<_>>>()?;
        let run = run_mesh_in_place(self, compiled, &mut devices)?;
        let outputs = devices.into_iter().flat_map(|own| outputs_among(kernel, own)).collect();
        Ok(Run { outputs, ..run })
    }

    /// Loads a kernel into a GPU, to launch it on memory and streams of your own.
    pub fn load(&self, compiled: &Compiled) -> Result<LoadedKernel> {
        let Processor::Gpu(gpu) = &self.processor else {
            return Err(Diagnostic::error(
                codes::NEEDS_GPU,
                "the simulator has no device pointers",
            )
            .with_help("load the kernel into `Device::gpu(0)`, or pass tensors to `Device::run`")
            .into());
        };
        LoadedKernel::new(gpu, compiled)
    }
}

/// What runs a target's compiled kernels on a CPU.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Model {
    /// It runs the code that ships.
    Simulator,
    /// It runs the kernel as the back end has legalised it.
    Evaluator,
}

/// The one for this target.
pub fn model_of(target: Target) -> Model {
    match target.back_end() {
        BackEnd::Gpu(_) => Model::Simulator,
        BackEnd::Tpu(_) => Model::Evaluator,
    }
}

/// As [`Device::run`], on the bytes of every parameter. The outputs are left there, and not in the [`Run`].
pub fn run_in_place(
    device: &Device,
    compiled: &Compiled,
    buffers: &mut [&mut [u8]],
) -> Result<Run> {
    let workspace = workspace_of(compiled).map(|it| poisoned(it.dtype, &it.shape));
    let mut workspace = workspace.transpose()?;
    let own = buffers.iter_mut().map(|buffer| &mut **buffer);
    let buffers = &mut own.chain(workspace.as_mut().map(Tensor::bytes_mut)).collect::<Vec<_>>();
    match &device.processor {
        Processor::Gpu(gpu) => gpu::run(gpu, compiled, buffers),
        Processor::Simulator(options) => match model_of(compiled.target()) {
            Model::Simulator => simulate(compiled, buffers, options.clone()),
            Model::Evaluator => evaluate_for_tpu(compiled, buffers, options),
        },
    }
}

/// As [`Device::run_mesh`], on every parameter of every device. The outputs are left there.
pub fn run_mesh_in_place(
    device: &Device,
    compiled: &Compiled,
    devices: &mut [Vec<Tensor>],
) -> Result<Run> {
    let (kernel, given) = (compiled.kernel(), devices.len());
    if given != kernel.devices() {
        let (name, wanted) = (kernel.name(), kernel.devices());
        let message = format!("`{name}` is for {wanted} devices, but has arrays for {given}");
        return Err(Diagnostic::error(codes::INPUT_MISMATCH, message)
            .with_help("pass inputs for each device, in the order of `device_index`")
            .into());
    }
    let bytes = devices.iter_mut().map(|own| own.iter_mut().map(Tensor::bytes_mut).collect());
    let mut devices: Vec<Vec<_>> = bytes.collect();
    match (&device.processor, model_of(compiled.target())) {
        (Processor::Simulator(options), Model::Evaluator) => {
            evaluate_on_devices(compiled, &mut devices, options)
        }
        // No kernel for a GPU has more than one.
        _ => run_in_place(device, compiled, &mut devices[0]),
    }
}

/// The simulator, with the target and the size that [`Device::auto`] would have. It opens no GPU,
/// so a process that only compiles takes none of a GPU's memory.
pub fn simulator_like_gpu() -> Result<Device> {
    let like_gpu = || {
        let gpu = Driver::load()?.properties(0)?;
        let mut options = SimulatorOptions::new(best_target(&gpu)?);
        options.multiprocessors = gpu.multiprocessors;
        Ok(Device::simulator_with(options))
    };
    match like_gpu() {
        Err(error) if Device::is_unavailable(&error) => Ok(Device::simulator()),
        found => found,
    }
}

/// Whether a device runs whatever is compiled for `target`.
pub fn runs_target(device: &Device, target: Target) -> bool {
    match &device.processor {
        Processor::Gpu(gpu) => can_run(gpu.properties(), target),
        Processor::Simulator(_) => true,
    }
}

/// A GPU's compute capability.
pub fn capability_of(device: &Device) -> Option<(u32, u32)> {
    match &device.processor {
        Processor::Gpu(gpu) => Some(gpu.properties().capability),
        Processor::Simulator(_) => None,
    }
}

/// The same device, with library kernels sized for `target`. The simulator takes that target's size.
pub fn retargeted(mut device: Device, target: Target) -> Device {
    if let Processor::Simulator(options) = &mut device.processor {
        options.multiprocessors = target.multiprocessors();
    }
    Device { target, ..device }
}

/// The simulator, with options that are not stable.
pub fn simulator_with_raw(options: smalti_sim::Options) -> Device {
    Device { processor: Processor::Simulator(options), target: Target::default() }
}

/// The simulator, as the usual card of `target`.
pub fn simulator_of(target: Target, options: smalti_sim::Options) -> Device {
    retargeted(simulator_with_raw(options), target)
}

/// The GPU's name, or "the simulator", or for a TPU "the evaluator".
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.processor {
            Processor::Gpu(gpu) => f.pad(gpu.name()),
            Processor::Simulator(_) => f.pad(match model_of(self.target) {
                Model::Simulator => "the simulator",
                Model::Evaluator => "the evaluator",
            }),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self}, {})", self.target)
    }
}
