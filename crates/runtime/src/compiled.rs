//! A kernel with code for one target: PTX and its launch for a GPU, or Mosaic text for a TPU.

use crate::kernel::{Access, Kernel, Param, ir_of, module_of};
use crate::target::{BackEnd, Target, gpu_of};
use smalti_cuda::Program;
use smalti_diag::{Diagnostic, Result, Source, Span, codes};
use smalti_ir::passes::Stages;
use smalti_launch::Launch;
use smalti_sim::Module;
use smalti_tensor::DType;
use std::fmt;
use std::sync::{Arc, OnceLock};

/// What reports call the PTX that smalti has made.
pub const PTX_NAME: &str = "kernel.ptx";

/// How to compile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileOptions {
    /// The hardware.
    pub target: Target,
    /// Whether what the hardware can't do directly may be done another way. If not, it is an error.
    pub allow_fallback: bool,
}

impl CompileOptions {
    /// The defaults, which allow fallbacks.
    pub fn new(target: Target) -> CompileOptions {
        CompileOptions { target, allow_fallback: true }
    }
}

/// An operation that the hardware can't do directly, and that was compiled a slower way.
/// It displays as what happened and why.
#[derive(Clone, Debug)]
pub struct Fallback(smalti_ir::Fallback);

impl Fallback {
    /// The operation's place in the source.
    pub fn span(&self) -> &Span {
        &self.0.span
    }

    /// How to avoid it.
    pub fn help(&self) -> &str {
        &self.0.fix
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` uses {}, because {}", self.0.operation, self.0.instead, self.0.cause)
    }
}

/// An operand or a result of a `tpu_custom_call`: the bytes of a parameter, perhaps in another
/// shape, or as integers of the same width.
#[derive(Clone, PartialEq, Eq, Debug)]
#[non_exhaustive]
pub struct Buffer {
    /// Its position among the kernel's [parameters](Kernel::params).
    pub param: usize,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// Where XLA must keep it, if a DMA or a signal may outlast the call.
    pub pinned: Option<smalti_tpu::Pinned>,
}

/// A kernel as PTX with what it needs to start, or as Mosaic text with what its call takes and gives.
/// What belongs to the other kind of target is empty.
#[derive(Clone)]
pub struct Compiled {
    kernel: Kernel,
    target: Target,
    code: Code,
    fallbacks: Vec<Fallback>,
}

#[derive(Clone)]
enum Code {
    Ptx(Arc<Ptx>),
    Mosaic(Arc<Mosaic>),
}

pub(crate) struct Ptx {
    pub program: Arc<Program>,
    /// The simulator's reading of it, once it has been simulated.
    pub module: OnceLock<Module>,
}

struct Mosaic {
    output: smalti_tpu::Output,
    operands: Vec<Buffer>,
    results: Vec<Buffer>,
}

impl Kernel {
    /// Compiles for `target`, with fallbacks allowed.
    pub fn compile(&self, target: Target) -> Result<Compiled> {
        self.compile_with(&CompileOptions::new(target))
    }

    /// Compiles with the given options.
    pub fn compile_with(&self, options: &CompileOptions) -> Result<Compiled> {
        compile_in_stages(self, options, &mut Stages::default())
    }

    /// As [`Kernel::compile`], but it refuses a target that is no TPU.
    pub fn compile_for_tpu(&self, target: Target) -> Result<Compiled> {
        self.compile_for_tpu_with(&CompileOptions::new(target))
    }

    /// As [`Kernel::compile_with`], but it refuses a target that is no TPU.
    pub fn compile_for_tpu_with(&self, options: &CompileOptions) -> Result<Compiled> {
        match options.target.is_tpu() {
            true => self.compile_with(options),
            false => Err(options.target.wrong_kind()),
        }
    }
}

pub(crate) fn compile_in_stages(
    kernel: &Kernel,
    options: &CompileOptions,
    stages: &mut Stages,
) -> Result<Compiled> {
    let &CompileOptions { target, allow_fallback } = options;
    if let Some(module) = module_of(kernel)? {
        let options = smalti_gpu::Options { target: gpu_of(target)?, allow_fallback };
        let imported = smalti_mosaic::compile(&module, None, options, stages)?;
        return compiled_from_ptx(kernel, target, imported.output);
    }
    let ir = ir_of(kernel)?;
    match target.back_end() {
        BackEnd::Gpu(gpu) => {
            let options = smalti_gpu::Options { target: gpu, allow_fallback };
            compiled_from_ptx(kernel, target, smalti_gpu::compile_in_stages(ir, options, stages)?)
        }
        BackEnd::Tpu(tpu) => {
            let options = smalti_tpu::Options { target: tpu, allow_fallback };
            let output = smalti_tpu::compile_in_stages(ir, options, stages)?;
            let [operands, results] = [&output.operands, &output.results].map(|buffers| {
                let each = buffers.iter().cloned();
                each.map(|it| Buffer {
                    param: it.param,
                    dtype: it.dtype,
                    shape: it.shape,
                    pinned: it.pinned,
                })
                .collect()
            });
            let fallbacks = output.fallbacks.iter().cloned().map(Fallback).collect();
            let code = Code::Mosaic(Arc::new(Mosaic { output, operands, results }));
            Ok(Compiled { kernel: kernel.clone(), target, code, fallbacks })
        }
    }
}

/// Joins a kernel to PTX that was made for it, whose launch has a buffer for each parameter, and
/// perhaps one more for its workspace. The kernel needs no tile IR.
pub fn compiled_from_ptx(
    kernel: &Kernel,
    target: Target,
    smalti_gpu::Output { ptx, launch, fallbacks }: smalti_gpu::Output,
) -> Result<Compiled> {
    gpu_of(target)?;
    let params = kernel.params().iter().map(|it| (it.dtype, &it.shape));
    let (own, others) = launch.buffers.split_at(launch.buffers.len().min(params.len()));
    if !params.eq(own.iter().map(|it| (it.dtype, &it.shape))) || others.len() > 1 {
        let message = format!("the launch's buffers aren't the parameters of `{}`", kernel.name());
        let help = "compile the kernel again";
        return Err(Diagnostic::error(codes::INPUT_MISMATCH, message).with_help(help).into());
    }
    let program = Arc::new(Program { ptx, launch });
    let code = Code::Ptx(Arc::new(Ptx { program, module: OnceLock::new() }));
    let fallbacks = fallbacks.into_iter().map(Fallback).collect();
    Ok(Compiled { kernel: kernel.clone(), target, code, fallbacks })
}

impl Compiled {
    /// The kernel that was compiled.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The hardware that it is for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The operations that were compiled a slower way.
    pub fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }

    /// The shared memory that each block uses, in bytes. On a TPU that is vector memory.
    pub fn shared_bytes(&self) -> usize {
        match &self.code {
            Code::Ptx(ptx) => ptx.program.launch.dynamic_shared_bytes as usize,
            Code::Mosaic(mosaic) => mosaic.output.vmem_bytes as usize,
        }
    }

    /// For a GPU, the bytes of global memory that it needs beside its parameters: for its `workspace`
    /// arrays, and for tiles that are too large for the registers. The runtime allocates it.
    pub fn workspace_bytes(&self) -> usize {
        workspace_of(self).map_or(0, |it| it.shape.iter().product::<usize>() * it.dtype.bytes())
    }

    /// For a GPU, the PTX module.
    pub fn ptx(&self) -> &str {
        self.for_gpu().map_or("", |ptx| &ptx.program.ptx)
    }

    /// For a GPU, the launch file that goes with the PTX: the grid, the parameters and the tensor maps.
    pub fn launch_json(&self) -> String {
        self.for_gpu().map(|ptx| ptx.program.launch.to_json()).unwrap_or_default()
    }

    /// For a TPU, the Mosaic module.
    pub fn mlir(&self) -> &str {
        self.mosaic().map_or("", |output| &output.mlir)
    }

    /// For a TPU, the text form of what the module says: the kernel in operations that a TPU has.
    pub fn legalized(&self) -> String {
        self.mosaic().map(|output| smalti_ir::text::print(&output.legal)).unwrap_or_default()
    }

    /// For a TPU, the call's operands. An input is one for each way in which it is read, and none if
    /// it isn't. Pass zeros for a `zeroed` parameter.
    pub fn operands(&self) -> &[Buffer] {
        self.for_tpu().map_or(&[], |mosaic| &mosaic.operands)
    }

    /// For a TPU, the call's results, one for each [output](Kernel::outputs). One whose parameter is
    /// an operand too must be aliased to that operand.
    pub fn results(&self) -> &[Buffer] {
        self.for_tpu().map_or(&[], |mosaic| &mosaic.results)
    }

    /// For a TPU, the vector memory that windows and allocations take, in bytes. Tiles that spill
    /// need more.
    pub fn vmem_bytes(&self) -> usize {
        self.mosaic().map_or(0, |output| output.vmem_bytes as usize)
    }

    /// For a TPU, what its call must say so that devices can reach one another.
    pub fn communication(&self) -> smalti_tpu::Communication {
        self.mosaic().map(|output| output.communication).unwrap_or_default()
    }

    pub(crate) fn for_gpu(&self) -> Result<&Ptx> {
        match &self.code {
            Code::Ptx(ptx) => Ok(ptx),
            Code::Mosaic(_) => Err(self.target.wrong_kind()),
        }
    }

    fn for_tpu(&self) -> Result<&Mosaic> {
        match &self.code {
            Code::Mosaic(mosaic) => Ok(mosaic),
            Code::Ptx(_) => Err(self.target.wrong_kind()),
        }
    }

    pub(crate) fn mosaic(&self) -> Result<&smalti_tpu::Output> {
        self.for_tpu().map(|mosaic| &mosaic.output)
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Compiled");
        fields.field("kernel", &self.kernel).field("target", &self.target).finish_non_exhaustive()
    }
}

/// What the PTX needs to start. It refuses a TPU's kernel.
pub fn launch_of(compiled: &Compiled) -> Result<&Launch> {
    program_of(compiled).map(|program| &program.launch)
}

/// The launch's buffer after the kernel's own, as if it were an output.
pub fn workspace_of(compiled: &Compiled) -> Option<Param> {
    let buffer = launch_of(compiled).ok()?.buffers.get(compiled.kernel.params().len())?.clone();
    let smalti_launch::Buffer { name, dtype, shape } = buffer;
    let span = Source::on_disk(PTX_NAME).span(1, 0, 0);
    Some(Param { name, access: Access::Out, dtype, shape, span })
}

/// The input after the kernel's own by which a call on the CPU platform says which device it is for.
pub fn device_index_of(compiled: &Compiled) -> Option<Param> {
    let span = ir_of(&compiled.kernel).ok().filter(|ir| ir.devices > 1)?.span.clone();
    let name = "device_index".to_owned();
    Some(Param { name, access: Access::In, dtype: DType::I32, shape: Vec::new(), span })
}

/// The PTX and its launch, as a GPU loads them. It refuses a TPU's kernel.
pub fn program_of(compiled: &Compiled) -> Result<&Arc<Program>> {
    compiled.for_gpu().map(|ptx| &ptx.program)
}

/// A compiled kernel's code, for whoever shows or saves it.
pub enum Listing<'a> {
    /// With its launch.
    Ptx(&'a Program),
    /// The module's text.
    Mosaic(&'a str),
}

/// A new kind of hardware is a new variant, which each caller must then handle.
pub fn listing_of(compiled: &Compiled) -> Listing<'_> {
    match &compiled.code {
        Code::Ptx(ptx) => Listing::Ptx(&ptx.program),
        Code::Mosaic(mosaic) => Listing::Mosaic(&mosaic.output.mlir),
    }
}
