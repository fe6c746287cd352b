//! A kernel before it has a target: its parameters, and what its front end made of it.
//!
//! A new front end ends here: in `kernel_of` if it makes verified tile IR, and otherwise in
//! `kernel_without_ir`. `Kernel::load` chooses a front end by a file's extension.

use smalti_builder::Builder;
use smalti_diag::{Diagnostic, Result, Source, Span, codes};
use smalti_ir::{Verified, text};
use smalti_launch::{Buffer, Launch};
use smalti_mosaic::{Imported, Module, traced_for};
use smalti_tensor::{DType, file};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A verified kernel, for fixed shapes and no particular hardware. Cloning it is cheap, and it
/// displays as its text form.
#[derive(Clone)]
pub struct Kernel(Arc<Inner>);

struct Inner {
    name: String,
    params: Vec<Param>,
    body: Body,
}

#[expect(clippy::large_enum_variant, reason = "it is made once, behind an `Arc`")]
enum Body {
    Tile(Verified),
    /// Its front end went straight to PTX. These are the places that its operations came from.
    Compiled(Vec<Span>),
    /// A file of Mosaic GPU's MLIR, with its name and those places.
    Mlir(String, Vec<u8>, Vec<Span>),
}

/// An array that a kernel takes or gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Param {
    /// Its name.
    pub name: String,
    /// Who supplies it.
    pub access: Access,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    pub(crate) span: Span,
}

/// What a kernel does with a parameter.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[non_exhaustive]
pub enum Access {
    /// It reads it.
    In,
    /// It fills it.
    Out,
    /// It updates it.
    InOut,
    /// It updates it, from zeros. A run makes them, and gives it as an output.
    Zeroed,
}

impl Kernel {
    /// Traces `body`, and verifies the result.
    #[track_caller]
    pub fn build(name: &str, body: impl FnOnce(&Builder)) -> Result<Kernel> {
        smalti_builder::trace(name, |_| None, body).map(kernel_of)
    }

    /// Reads the text form. Diagnostics call the text `file_name`.
    pub fn parse(file_name: &str, text: &str) -> Result<Kernel> {
        text::parse(&Source::new(file_name, text.to_owned())).map(kernel_of)
    }

    /// Reads a `.smalti` file, or a module of Mosaic GPU's from a `.mlir` or `.mlirbc` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Kernel> {
        let (path, limit) = (path.as_ref(), smalti_mosaic::MAX_BYTES as u64);
        let name = path.display().to_string();
        match path.extension().and_then(|it| it.to_str()).map(str::to_lowercase).as_deref() {
            Some("mlir") => kernel_of_mlir(name, file::read_text(path, limit)?.into()),
            Some("mlirbc") => kernel_of_mlir(name, file::read_bytes(path, limit)?),
            _ => Kernel::parse(&name, &file::read_text(path, text::MAX_BYTES as u64)?),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How many devices run it, each on arrays of its own.
    pub fn devices(&self) -> usize {
        match &self.0.body {
            Body::Tile(ir) => ir.devices as usize,
            Body::Compiled(_) | Body::Mlir(..) => 1,
        }
    }

    /// Every parameter, in the order declared.
    pub fn params(&self) -> &[Param] {
        &self.0.params
    }

    /// The parameters that a run takes, in order: those declared as `input` or `inout`.
    pub fn inputs(&self) -> impl Iterator<Item = &Param> {
        self.params().iter().filter(|param| matches!(param.access, Access::In | Access::InOut))
    }

    /// The parameters that a run gives, in order: those declared as `output`, `inout` or
    /// `zeroed`.
    pub fn outputs(&self) -> impl Iterator<Item = &Param> {
        self.params().iter().filter(|param| param.access != Access::In)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.body {
            Body::Tile(ir) => f.write_str(&text::print(ir)),
            Body::Compiled(_) | Body::Mlir(..) => {
                writeln!(f, "// `{}` has no tile IR", self.name())
            }
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// The kernel that a front end's tile IR describes.
pub fn kernel_of(ir: Verified) -> Kernel {
    let describe = |param: &smalti_ir::Param| Param {
        name: param.name.clone(),
        access: match param.access {
            smalti_ir::Access::In => Access::In,
            smalti_ir::Access::Out => Access::Out,
            smalti_ir::Access::InOut => Access::InOut,
            smalti_ir::Access::Zeroed => Access::Zeroed,
        },
        dtype: param.array.dtype,
        shape: param.array.shape.iter().map(|&size| size as usize).collect(),
        span: param.span.clone(),
    };
    let (name, params) = (ir.name.clone(), ir.visible_params().iter().map(describe).collect());
    Kernel(Arc::new(Inner { name, params, body: Body::Tile(ir) }))
}

/// A kernel whose front end makes PTX with no tile IR. Its parameters are the launch's buffers, each
/// with its access and the place that declares it. `spans` are the places of its operations.
///
/// It can't be evaluated or compiled again. [`compiled_from_ptx`](crate::compiled_from_ptx) gives it
/// its code.
pub fn kernel_without_ir(
    launch: &Launch,
    declarations: impl IntoIterator<Item = (Access, Span)>,
    spans: Vec<Span>,
) -> Kernel {
    of_launch(launch, declarations, Body::Compiled(spans))
}

/// A module doesn't say which buffers are outputs, so each that it may write is updated.
fn kernel_of_mlir(name: String, bytes: Vec<u8>) -> Result<Kernel> {
    let module = Module::read(&name, &bytes)?;
    let options = smalti_gpu::Options { target: traced_for(&module), allow_fallback: true };
    let Imported { output, writes, span, lines } =
        smalti_mosaic::compile(&module, None, options, &mut Default::default())?;
    let declare = |is_written| (if is_written { Access::InOut } else { Access::In }, span.clone());
    Ok(of_launch(&output.launch, writes.into_iter().map(declare), Body::Mlir(name, bytes, lines)))
}

/// The module that it was loaded from, if it was.
pub(crate) fn module_of(kernel: &Kernel) -> Result<Option<Module>> {
    let Body::Mlir(name, bytes, _) = &kernel.0.body else { return Ok(None) };
    Module::read(name, bytes).map(Some)
}

fn of_launch(
    launch: &Launch,
    declarations: impl IntoIterator<Item = (Access, Span)>,
    body: Body,
) -> Kernel {
    let describe = |(Buffer { name, dtype, shape }, (access, span))| Param {
        name,
        access,
        dtype,
        shape,
        span,
    };
    let params = launch.buffers.iter().cloned().zip(declarations).map(describe).collect();
    Kernel(Arc::new(Inner { name: launch.entry.clone(), params, body }))
}

/// The kernel's tile IR, or else the error for what needs it.
pub fn ir_of(kernel: &Kernel) -> Result<&Verified> {
    let Body::Tile(ir) = &kernel.0.body else {
        let message = format!("`{}` has no tile IR, which this needs", kernel.name());
        let help = "run it as it was compiled, on the simulator or a GPU";
        return Err(Diagnostic::error(codes::BAD_ARGUMENTS, message).with_help(help).into());
    };
    Ok(ir)
}

/// The place of each of the kernel's operations.
pub fn spans_of(kernel: &Kernel) -> Vec<&Span> {
    match &kernel.0.body {
        Body::Tile(ir) => ir.walk().map(|inst| ir.span_of(inst)).collect(),
        Body::Compiled(spans) | Body::Mlir(_, _, spans) => spans.iter().collect(),
    }
}
