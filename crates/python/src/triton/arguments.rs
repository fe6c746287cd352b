//! A launch's arguments as Python gives them. `smalti.torch._triton.arguments` has their classes.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_launch::{Format, Im2col, MapOptions, Param, Swizzle, TensorMap};
use smalti_sim::View;
use smalti_tensor::DType;

#[derive(FromPyObject)]
pub struct Tensor {
    pub name: String,
    pub address: u64,
    pub element_bytes: u64,
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
    /// How many bytes of poison in a row are taken to be undefined, or 0 if it has none.
    pub poison_bytes: usize,
}

#[derive(FromPyObject)]
pub struct Descriptor {
    base: Tensor,
    /// As `tensormap.replace` has it.
    element_type: usize,
    shape: Vec<u64>,
    strides: Vec<u64>,
    box_shape: Vec<u32>,
    swizzle_bytes: u32,
    nan_fill: bool,
    element_strides: Option<Vec<u32>>,
    corners: Option<(Vec<i32>, Vec<i32>)>,
}

pub enum Argument<'py> {
    Scalar(Bound<'py, PyBytes>),
    Tensor(Tensor),
    Descriptor(Box<Descriptor>),
}

// A derived one would make an exception for each variant that it tries.
impl<'py> FromPyObject<'_, 'py> for Argument<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Argument<'py>> {
        if let Ok(bytes) = object.cast::<PyBytes>() {
            Ok(Argument::Scalar(bytes.to_owned()))
        } else if object.hasattr(pyo3::intern!(object.py(), "address"))? {
            object.extract().map(Argument::Tensor)
        } else {
            object.extract().map(|it| Argument::Descriptor(Box::new(it)))
        }
    }
}

impl Argument<'_> {
    pub fn tensor(&self) -> Option<&Tensor> {
        match self {
            Argument::Scalar(_) => None,
            Argument::Tensor(tensor) => Some(tensor),
            Argument::Descriptor(descriptor) => Some(&descriptor.base),
        }
    }

    /// `view` is where its tensor is. One with no memory has none.
    pub fn param(&self, view: Option<&View>) -> Result<Param> {
        Ok(match (self, view) {
            (Argument::Scalar(bytes), _) => Param::Bytes(bytes.as_bytes().into()),
            (Argument::Tensor(_), None) => Param::Null,
            (Argument::Tensor(_), Some(&View { buffer, offset, .. })) => {
                Param::Buffer { buffer, offset }
            }
            (Argument::Descriptor(descriptor), view) => Param::TensorMap(descriptor.map(view)?),
        })
    }
}

impl Descriptor {
    fn map(&self, view: Option<&View>) -> Result<TensorMap> {
        use DType::*;
        let plain = [U8, U16, U32, I32, U64, I64, F16, F32, F32, F64, BF16];
        let element = match self.element_type {
            11 | 12 => Some((F32, Format::Tf32)),
            13 => Some((U8, Format::B4x16)),
            14 => Some((U8, Format::B4x16P64)),
            other => plain.get(other).map(|&dtype| (dtype, Format::Plain)),
        };
        let swizzle = Swizzle::from_bytes(self.swizzle_bytes);
        let (Some(view), Some((dtype, format)), Some(swizzle)) = (view, element, swizzle) else {
            let message = format!("no tensor map can describe `{}`", self.base.name);
            let help = "give the descriptor a tensor that has elements, of a type that TMA copies";
            return Err(Diagnostic::error(codes::INVALID_TENSOR_MAP, message)
                .with_help(help)
                .into());
        };
        let options = MapOptions {
            format,
            nan_fill: self.nan_fill,
            element_strides: self.element_strides.clone(),
            im2col: self.corners.clone().map(|(lower, upper)| Im2col { lower, upper }),
            ..MapOptions::default()
        };
        Ok(TensorMap {
            buffer: view.buffer,
            dtype,
            offset: view.offset,
            shape: self.shape.clone(),
            strides: self.strides.clone(),
            box_shape: self.box_shape.clone(),
            swizzle,
            options,
        })
    }
}
