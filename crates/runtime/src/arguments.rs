//! What a run is given: the checks of arrays and of device addresses, and the buffers that it starts with.

use crate::kernel::{Access, Kernel, Param};
use smalti_diag::{Diagnostic, Result, Span, codes};
use smalti_launch::Buffer;
use smalti_tensor::{DType, Tensor, poisoned};

/// What vector loads and TMA need of an array.
const ALIGNMENT: u64 = 16;

/// Says how to convert the array of this name to a type, which depends on where the array is.
type ConversionHelp = fn(&str, DType) -> String;

/// Calls `run` with a buffer for each parameter. Outputs start poisoned, so that an element
/// which the kernel misses can't pass for a zero.
pub(crate) fn with_buffers<R>(
    kernel: &Kernel,
    inputs: &[&Tensor],
    run: impl FnOnce(&mut [&mut [u8]]) -> Result<R>,
) -> Result<(Vec<Tensor>, R)> {
    let mut tensors = initial_tensors(kernel, inputs)?;
    let result = run(&mut tensors.iter_mut().map(Tensor::bytes_mut).collect::<Vec<_>>())?;
    Ok((outputs_among(kernel, tensors), result))
}

/// One for each parameter.
pub(crate) fn initial_tensors(kernel: &Kernel, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let types: Vec<_> = inputs.iter().map(|input| (input.dtype(), input.shape())).collect();
    check_inputs(kernel, &types, conversion_help)?;
    let mut inputs = inputs.iter();
    let initial = |param: &Param| match param.access {
        Access::Out => poisoned(param.dtype, &param.shape),
        Access::Zeroed => Tensor::zeros(param.dtype, &param.shape),
        Access::In | Access::InOut => inputs.next().expect("the inputs were counted").try_clone(),
    };
    kernel.params().iter().map(initial).collect()
}

pub(crate) fn outputs_among(kernel: &Kernel, tensors: Vec<Tensor>) -> Vec<Tensor> {
    let is_output =
        |(tensor, param): (Tensor, &Param)| (param.access != Access::In).then_some(tensor);
    tensors.into_iter().zip(kernel.params()).filter_map(is_output).collect()
}

/// Checks that arrays of these types and shapes can be the kernel's inputs.
pub fn check_inputs(
    kernel: &Kernel,
    inputs: &[(DType, &[usize])],
    convert: ConversionHelp,
) -> Result<()> {
    let names: Vec<_> = kernel.inputs().map(|param| param.name.as_str()).collect();
    if names.len() != inputs.len() {
        let message =
            format!("`{}` takes {} inputs, but got {}", kernel.name(), names.len(), inputs.len());
        let help = format!("pass [{}], and no outputs: the run returns those", names.join(", "));
        return Err(Diagnostic::error(codes::INPUT_MISMATCH, message).with_help(help).into());
    }
    kernel
        .inputs()
        .zip(inputs)
        .try_for_each(|(param, &(dtype, shape))| param.check_with(dtype, shape, convert))
}

impl Param {
    /// Where it is declared.
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Checks that an array of this type and shape can be passed for the parameter.
    pub fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        self.check_with(dtype, shape, conversion_help)
    }

    fn check_with(&self, dtype: DType, shape: &[usize], convert: ConversionHelp) -> Result<()> {
        let name = &self.name;
        let help = match (dtype == self.dtype, shape == self.shape) {
            (true, true) => return Ok(()),
            (true, false) => {
                format!("pass an array of shape {:?}, or change the kernel's sizes", self.shape)
            }
            (false, _) => convert(name, self.dtype),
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
pub fn conversion_help(name: &str, dtype: DType) -> String {
    let converted = format!("{name}.astype({})", numpy_type(dtype));
    match dtype {
        // A `.npy` file can't name these types.
        DType::F8E4M3 | DType::F8E8M0 => {
            format!("convert it to {dtype}; in NumPy, `{converted}`, saved as `.safetensors`")
        }
        _ if dtype.bits() < 8 => format!(
            "make it with `Tensor::from_slice` from `{dtype}` values, or pass bytes as u8 and `bitcast` them in the kernel"
        ),
        _ => format!("convert it to {dtype}; in NumPy, `np.save(\"{name}.npy\", {converted})`"),
    }
}

/// How to convert an array in Python to `dtype`.
pub fn astype_help(_name: &str, dtype: DType) -> String {
    format!("convert it with `.astype({})`", numpy_type(dtype))
}

fn numpy_type(dtype: DType) -> String {
    match dtype {
        DType::Bool => "bool".to_owned(),
        DType::BF16 => "ml_dtypes.bfloat16".to_owned(),
        DType::F8E5M2 => "ml_dtypes.float8_e5m2".to_owned(),
        DType::F8E4M3 => "ml_dtypes.float8_e4m3fn".to_owned(),
        DType::F8E8M0 => "ml_dtypes.float8_e8m0fnu".to_owned(),
        DType::F4E2M1 => "ml_dtypes.float4_e2m1fn".to_owned(),
        DType::U2 => "ml_dtypes.uint2".to_owned(),
        DType::I4 => "ml_dtypes.int4".to_owned(),
        DType::U4 => "ml_dtypes.uint4".to_owned(),
        _ if dtype.is_float() => format!("np.float{}", dtype.bits()),
        _ => format!("np.{}int{}", if dtype.is_signed_int() { "" } else { "u" }, dtype.bits()),
    }
}

/// Checks a GPU's address for each of `buffers`, which are the kernel's parameters and workspace. A kernel takes it
/// that they are aligned, and that what it writes is no other parameter's memory.
pub(crate) fn check_addresses(
    kernel: &Kernel,
    buffers: &[Buffer],
    addresses: &[u64],
) -> Result<()> {
    let refuse = |message: String| {
        let error = Diagnostic::error(codes::GPU_ARGUMENT_MISMATCH, message);
        Err(error.with_help("pass a copy of the array").into())
    };
    let arrays = buffers.iter().zip(addresses).enumerate().filter(|(_, (it, _))| it.size() > 0);
    for (index, (buffer, &address)) in arrays.clone() {
        let (name, end) = (&buffer.name, address.saturating_add(buffer.size()));
        if !address.is_multiple_of(ALIGNMENT) {
            return refuse(format!(
                "`{name}` is at {address:#x}, which isn't aligned to {ALIGNMENT} bytes"
            ));
        }
        if kernel.params().get(index).is_some_and(|param| param.access == Access::In) {
            continue;
        }
        for (_, (other, &start)) in arrays.clone().filter(|&(at, _)| at != index) {
            if start.max(address) < start.saturating_add(other.size()).min(end) {
                let other = &other.name;
                return refuse(format!(
                    "the kernel writes `{name}`, which shares memory with `{other}`"
                ));
            }
        }
    }
    Ok(())
}
