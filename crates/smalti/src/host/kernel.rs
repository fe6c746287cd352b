use super::{CompileOptions, Compiled, Device, Target};
use crate::Builder;
use smalti_diag::{Diagnostic, Result, Source, Span, codes};
use smalti_ir::{Verified, text};
use smalti_tensor::{DType, Tensor, file, poisoned};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A verified kernel, for fixed shapes and no particular hardware. Cloning it is cheap, and it
/// displays as its text form.
#[derive(Clone)]
pub struct Kernel(Arc<Inner>);

struct Inner {
    ir: Verified,
    params: Vec<Param>,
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
    span: Span,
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
        Builder::trace(name, body).map(Kernel::new)
    }

    /// Reads the text form. Diagnostics call the text `file_name`.
    pub fn parse(file_name: &str, text: &str) -> Result<Kernel> {
        text::parse(&Source::new(file_name, text.to_owned())).map(Kernel::new)
    }

    /// Reads a `.smalti` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Kernel> {
        let text = file::read_text(&path, text::MAX_BYTES as u64)?;
        Kernel::parse(&path.as_ref().display().to_string(), &text)
    }

    fn new(ir: Verified) -> Kernel {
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
        Kernel(Arc::new(Inner { params: ir.params().iter().map(describe).collect(), ir }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.ir.name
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

    /// Compiles for `target`, with fallbacks allowed.
    pub fn compile(&self, target: Target) -> Result<Compiled> {
        self.compile_with(&CompileOptions::new(target))
    }

    /// Compiles with the given options.
    pub fn compile_with(&self, options: &CompileOptions) -> Result<Compiled> {
        Compiled::new(self, options)
    }

    /// Compiles and runs on [`Device::auto`], and gives the [outputs](Kernel::outputs). What the
    /// kernel prints goes to standard output, and any warnings to standard error.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let device = Device::auto()?;
        let run = device.run(&self.compile(device.target())?, inputs)?;
        file::write_stdout(&run.printed)?;
        run.warnings.iter().for_each(|warning| eprintln!("{warning}"));
        Ok(run.outputs)
    }

    /// Runs on the reference evaluator, which defines what the kernel means and compiles nothing.
    /// What the kernel prints goes to standard output, and any warnings to standard error.
    pub fn evaluate(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let (outputs, report) = evaluate_with_report(self, inputs)?;
        file::write_stdout(&report.printed)?;
        report.warnings.iter().for_each(|warning| eprintln!("{warning}"));
        Ok(outputs)
    }

    /// Calls `run` with a buffer for each parameter. Outputs start poisoned, so that an element
    /// which the kernel misses can't pass for a zero.
    pub(crate) fn with_buffers<R>(
        &self,
        inputs: &[&Tensor],
        run: impl FnOnce(&mut [&mut [u8]]) -> Result<R>,
    ) -> Result<(Vec<Tensor>, R)> {
        self.check_inputs(inputs)?;
        let mut inputs = inputs.iter();
        let initial = |param: &Param| match param.access {
            Access::Out => poisoned(param.dtype, &param.shape),
            Access::Zeroed => Tensor::zeros(param.dtype, &param.shape),
            Access::In | Access::InOut => {
                inputs.next().expect("the inputs were counted").try_clone()
            }
        };
        let mut tensors = self.params().iter().map(initial).collect::<Result<Vec<_>>>()?;
        let result = run(&mut tensors.iter_mut().map(Tensor::bytes_mut).collect::<Vec<_>>())?;
        let is_output =
            |(tensor, param): (Tensor, &Param)| (param.access != Access::In).then_some(tensor);
        Ok((tensors.into_iter().zip(self.params()).filter_map(is_output).collect(), result))
    }

    fn check_inputs(&self, inputs: &[&Tensor]) -> Result<()> {
        let names: Vec<_> = self.inputs().map(|param| param.name.as_str()).collect();
        if names.len() != inputs.len() {
            let message =
                format!("`{}` takes {} inputs, but got {}", self.name(), names.len(), inputs.len());
            let help =
                format!("pass [{}], and no outputs: the run returns those", names.join(", "));
            return Err(Diagnostic::error(codes::INPUT_MISMATCH, message).with_help(help).into());
        }
        self.inputs()
            .zip(inputs)
            .try_for_each(|(param, input)| param.check(input.dtype(), input.shape()))
    }
}

impl Param {
    /// Checks that an array of this type and shape can be passed for the parameter.
    pub fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        let name = &self.name;
        let help = match (dtype == self.dtype, shape == self.shape) {
            (true, true) => return Ok(()),
            (true, false) => {
                format!("pass an array of shape {:?}, or change the kernel's sizes", self.shape)
            }
            (false, _) => conversion_help(name, self.dtype),
        };
        let message = format!(
            "`{name}` is {dtype}{shape:?}, but the kernel takes {}{:?}",
            self.dtype, self.shape
        );
        Err(Diagnostic::error(codes::INPUT_MISMATCH, message)
            .at(self.span.clone())
            .with_help(help)
            .into())
    }
}

/// How to convert the array `name` to `dtype` before saving it.
pub(crate) fn conversion_help(name: &str, dtype: DType) -> String {
    let numpy = match dtype {
        DType::Bool => "bool".to_owned(),
        DType::BF16 => "ml_dtypes.bfloat16".to_owned(),
        DType::F8E5M2 => "ml_dtypes.float8_e5m2".to_owned(),
        // A `.npy` file can't name these types.
        DType::F8E4M3 => {
            return format!(
                "convert it to {dtype}; in NumPy, `{name}.astype(ml_dtypes.float8_e4m3fn)`, saved as `.safetensors`"
            );
        }
        DType::I4 | DType::U4 => {
            return format!(
                "make it with `Tensor::from_slice` from `{dtype}` values, or pass bytes as u8 and `bitcast` them in the kernel"
            );
        }
        _ if dtype.is_float() => format!("np.float{}", dtype.bits()),
        _ => format!("np.{}int{}", if dtype.is_signed_int() { "" } else { "u" }, dtype.bits()),
    };
    format!("convert it to {dtype}; in NumPy, `np.save(\"{name}.npy\", {name}.astype({numpy}))`")
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::print(&self.0.ir))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// The kernel's IR.
pub fn ir_of(kernel: &Kernel) -> &Verified {
    &kernel.0.ir
}

/// As [`Kernel::evaluate`], but it gives the evaluator's warnings and what was printed.
pub fn evaluate_with_report(
    kernel: &Kernel,
    inputs: &[&Tensor],
) -> Result<(Vec<Tensor>, smalti_eval::Report)> {
    kernel.with_buffers(inputs, |buffers| {
        smalti_eval::run(&kernel.0.ir, buffers, &Default::default())
    })
}
