use super::{Kernel, Target, ir_of};
use smalti_cuda::Program;
use smalti_diag::{Result, Span};
use smalti_launch::Launch;
use std::fmt;
use std::sync::Arc;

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
pub struct Fallback(pub(crate) smalti_ir::Fallback);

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

/// A kernel as PTX, with what it needs to start.
#[derive(Clone)]
pub struct Compiled {
    kernel: Kernel,
    target: Target,
    program: Arc<Program>,
    fallbacks: Vec<Fallback>,
}

impl Compiled {
    pub(super) fn new(kernel: &Kernel, options: &CompileOptions) -> Result<Compiled> {
        let CompileOptions { target, allow_fallback } = *options;
        let options = smalti_gpu::Options { target: target.gpu(), allow_fallback };
        let smalti_gpu::Output { ptx, launch, fallbacks } =
            smalti_gpu::compile(ir_of(kernel), options)?;
        let fallbacks = fallbacks.into_iter().map(Fallback).collect();
        let program = Arc::new(Program { ptx, launch });
        Ok(Compiled { kernel: kernel.clone(), target, program, fallbacks })
    }

    /// The kernel that was compiled.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The hardware that it is for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The PTX module.
    pub fn ptx(&self) -> &str {
        &self.program.ptx
    }

    /// The launch file that goes with the PTX: the grid, the parameters and the tensor maps.
    pub fn launch_json(&self) -> String {
        self.program.launch.to_json()
    }

    /// The shared memory that each block uses, in bytes.
    pub fn shared_bytes(&self) -> usize {
        self.program.launch.dynamic_shared_bytes as usize
    }

    /// The operations that were compiled a slower way.
    pub fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Compiled");
        fields.field("kernel", &self.kernel).field("target", &self.target).finish_non_exhaustive()
    }
}

/// What the PTX needs to start.
pub fn launch_of(compiled: &Compiled) -> &Launch {
    &compiled.program.launch
}

/// The PTX and its launch, as a GPU loads them.
pub fn program_of(compiled: &Compiled) -> &Arc<Program> {
    &compiled.program
}
