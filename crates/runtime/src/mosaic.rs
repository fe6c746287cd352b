//! Kernels that come as Mosaic GPU's MLIR.

use crate::compiled::{CompileOptions, Compiled, compiled_from_ptx};
use crate::kernel::{Access, kernel_without_ir};
use crate::target::gpu_of;
use smalti_diag::Result;
use smalti_ir::passes::Stages;
use smalti_mosaic::{Module, Signature};

/// Compiles a module for a caller that knows its buffers, and the access that it asks of each.
/// An input that the kernel may write becomes `InOut`.
pub fn compile_mosaic(
    bytes: &[u8],
    signature: Signature,
    accesses: &[Access],
    options: &CompileOptions,
) -> Result<Compiled> {
    let (module, target) = (Module::read("<module>", bytes)?, gpu_of(options.target)?);
    let gpu = smalti_gpu::Options { target, allow_fallback: options.allow_fallback };
    let imported = smalti_mosaic::compile(&module, Some(signature), gpu, &mut Stages::default())?;
    let declarations = accesses.iter().zip(imported.writes).map(|(&access, is_written)| {
        (
            if is_written && access == Access::In { Access::InOut } else { access },
            imported.span.clone(),
        )
    });
    let kernel = kernel_without_ir(&imported.output.launch, declarations, imported.lines);
    compiled_from_ptx(&kernel, options.target, imported.output)
}
