use super::simulator::simulate;
use super::{Compiled, SimulatorOptions, Target, program_of};
use smalti_cuda::{Driver, Gpu, Launcher, Properties};
use smalti_diag::{Diagnostic, Result, codes};
use smalti_tensor::Tensor;
use std::ffi::c_void;
use std::fmt;
use std::time::Duration;

/// Where compiled kernels run: a GPU, or the simulator. Both take the same PTX.
#[derive(Clone)]
pub struct Device {
    backend: Backend,
    target: Target,
}

#[derive(Clone)]
enum Backend {
    Gpu(Gpu),
    Simulator(smalti_sim::Options),
}

/// The result of running a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// One for each of the kernel's [outputs](super::Kernel::outputs).
    pub outputs: Vec<Tensor>,
    /// On a GPU, the kernel's own time between two events. On the simulator, how long the
    /// simulation took, which says nothing about the kernel's speed.
    pub time: Duration,
    /// What the simulator's checks warned of.
    pub warnings: Vec<Diagnostic>,
    /// What the kernel printed on the simulator. A GPU's driver writes it to standard output instead.
    pub printed: String,
}

impl Run {
    /// How many distinct faults it went past because they were [allowed](SimulatorOptions::allow).
    /// One of the warnings lists them.
    pub fn allowed_faults(&self) -> usize {
        smalti_sim::allowed_faults(&self.warnings)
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
        Ok(Device { target: best_target(gpu.properties())?, backend: Backend::Gpu(gpu) })
    }

    /// The simulator, with all its checks on.
    pub fn simulator() -> Device {
        Device::simulator_with(SimulatorOptions::default())
    }

    /// The simulator, with these options.
    pub fn simulator_with(options: SimulatorOptions) -> Device {
        let target = options.target;
        Device { backend: Backend::Simulator(options.into_raw()), target }
    }

    /// Whether this is a GPU.
    pub fn is_gpu(&self) -> bool {
        matches!(self.backend, Backend::Gpu(_))
    }

    /// The target to compile for. The simulator runs any, and suggests that of its options.
    pub fn target(&self) -> Target {
        self.target
    }

    /// How many multiprocessors it has, which is how many blocks a persistent kernel wants.
    pub fn multiprocessors(&self) -> usize {
        match &self.backend {
            Backend::Gpu(gpu) => gpu.properties().multiprocessors as usize,
            Backend::Simulator(options) => options.multiprocessors as usize,
        }
    }

    /// Runs a kernel on its [inputs](super::Kernel::inputs), and waits for it.
    pub fn run(&self, compiled: &Compiled, inputs: &[&Tensor]) -> Result<Run> {
        let (outputs, (time, warnings, printed)) =
            compiled.kernel().with_buffers(inputs, |buffers| match &self.backend {
                Backend::Gpu(gpu) => {
                    let launcher = gpu.launcher(program_of(compiled))?;
                    Ok((gpu.run_loaded(&launcher, buffers)?.kernel, Vec::new(), String::new()))
                }
                Backend::Simulator(options) => simulate(compiled, buffers, options.clone()),
            })?;
        Ok(Run { outputs, time, warnings, printed })
    }

    /// Loads a kernel into a GPU, to launch it on memory and streams of your own.
    pub fn load(&self, compiled: &Compiled) -> Result<LoadedKernel> {
        let Backend::Gpu(gpu) = &self.backend else {
            return Err(Diagnostic::error(
                codes::NEEDS_GPU,
                "the simulator has no device pointers",
            )
            .with_help("load the kernel into `Device::gpu(0)`, or pass tensors to `Device::run`")
            .into());
        };
        Ok(LoadedKernel { launcher: gpu.launcher(program_of(compiled))?, gpu: gpu.clone() })
    }
}

/// The target with the most features and shared memory that a GPU can run.
fn best_target(gpu: &Properties) -> Result<Target> {
    let power = |target: &Target| (target.gpu().features().has.len(), target.shared_bytes());
    let best = Target::ALL.iter().copied().filter(|&target| can_run(gpu, target)).max_by_key(power);
    best.ok_or_else(|| {
        let (major, minor) = gpu.capability;
        let message = format!("smalti can't compile for the {} (sm_{major}{minor})", gpu.name);
        let help = "use an Ampere GPU or a later one, or the simulator with `--device sim`";
        Diagnostic::error(codes::UNSUPPORTED_GPU, message).with_help(help).into()
    })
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

/// Whether a GPU runs whatever is compiled for `target`. The driver compiles plain PTX for any
/// later GPU, but PTX for a target that ends in `a` only for that one.
fn can_run(gpu: &Properties, target: Target) -> bool {
    let (own, wanted) = (gpu.capability, target.gpu().features().compute_capability);
    let is_portable = !target.name().ends_with('a');
    (own == wanted || is_portable && own > wanted)
        && gpu.shared_bytes_limit as usize >= target.shared_bytes()
}

/// Whether a device runs whatever is compiled for `target`.
pub fn runs_target(device: &Device, target: Target) -> bool {
    match &device.backend {
        Backend::Gpu(gpu) => can_run(gpu.properties(), target),
        Backend::Simulator(_) => true,
    }
}

/// A GPU's compute capability.
pub fn capability_of(device: &Device) -> Option<(u32, u32)> {
    match &device.backend {
        Backend::Gpu(gpu) => Some(gpu.properties().capability),
        Backend::Simulator(_) => None,
    }
}

/// The same device, with library kernels sized for `target`. The simulator takes that target's size.
pub fn retargeted(mut device: Device, target: Target) -> Device {
    if let Backend::Simulator(options) = &mut device.backend {
        options.multiprocessors = SimulatorOptions::new(target).multiprocessors;
    }
    Device { target, ..device }
}

/// The simulator, with options that are not stable.
pub fn simulator_with_raw(options: smalti_sim::Options) -> Device {
    Device { backend: Backend::Simulator(options), target: Target::default() }
}

/// The simulator, as the usual card of `target`.
pub fn simulator_of(target: Target, options: smalti_sim::Options) -> Device {
    retargeted(simulator_with_raw(options), target)
}

/// The GPU's name, or "the simulator".
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.backend {
            Backend::Gpu(gpu) => f.pad(gpu.name()),
            Backend::Simulator(_) => f.pad("the simulator"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self}, {})", self.target)
    }
}

/// A kernel in a GPU's primary context, which the CUDA runtime, JAX and PyTorch use too.
pub struct LoadedKernel {
    gpu: Gpu,
    launcher: Launcher,
}

impl LoadedKernel {
    /// Queues the kernel on a `CUstream` (null is the default one), with a device pointer for each
    /// of its [parameters](super::Kernel::params). It copies nothing, and doesn't wait. Fill each
    /// [`Access::Zeroed`](super::Access::Zeroed) parameter with zeros before every launch. The stream may be
    /// capturing a CUDA graph.
    ///
    /// # Safety
    ///
    /// The stream must belong to this GPU's primary context. Each pointer must be to a row-major
    /// array of the parameter's type and shape, aligned to 16 bytes, and overlap no other that is
    /// written. The arrays and `self` must stay alive until the kernel has run for the last time.
    #[allow(unsafe_code, reason = "it takes the caller's raw CUDA handles")]
    pub unsafe fn launch(&self, stream: *mut c_void, pointers: &[u64]) -> Result<()> {
        // SAFETY: both calls ask for what this function asks of its caller.
        unsafe { self.gpu.stream_from_raw(stream).launch_raw(&self.launcher, pointers) }
    }
}
