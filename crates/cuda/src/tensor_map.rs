//! Has the driver encode tensor maps, and keeps the recent encodings.

use crate::context::{Context, Current};
use crate::failure::{lacks_feature, lacks_function, mismatch};
use crate::lock::lock;
use crate::sys;
use smalti_diag::Result;
use smalti_launch::{Format, MapOptions, Swizzle, TensorMap};
use smalti_tensor::DType;
use std::collections::HashMap;
use std::ffi::c_uint;
use std::sync::Mutex;

/// As many as `smalti bench` takes turns on. Allocators hand out the same few again and again.
const MOST_ADDRESSES: usize = 256;

/// A parameter that is a tensor map, and its encodings by their buffer's address.
pub(crate) struct Encodings {
    pub map: TensorMap,
    by_address: Mutex<HashMap<u64, sys::TensorMap>>,
}

impl Encodings {
    pub fn new(map: &TensorMap) -> Encodings {
        Encodings { map: map.clone(), by_address: Mutex::default() }
    }

    /// An encoding holds the address and owns nothing, so it serves whichever buffer is there now.
    pub fn at(&self, address: u64, context: &Context, current: &Current) -> Result<sys::TensorMap> {
        let mut by_address = lock(&self.by_address);
        if let Some(&encoded) = by_address.get(&address) {
            return Ok(encoded);
        }
        let encoded = encode(context, &self.map, address, current)?;
        if by_address.len() == MOST_ADDRESSES {
            by_address.clear();
        }
        by_address.insert(address, encoded);
        Ok(encoded)
    }
}

/// Encodes `map`, which is valid, for a buffer at `address`.
pub(crate) fn encode(
    context: &Context,
    map: &TensorMap,
    address: u64,
    _: &Current,
) -> Result<sys::TensorMap> {
    check_place(context, map, address)?;
    let MapOptions { format, nan_fill, element_strides, atomicity, l2_promotion, im2col } =
        &map.options;
    // The driver lists dimensions innermost first. Its strides are in bytes, and leave out the
    // innermost one. The arrays are full length, so that even a rank of 1 passes real pointers.
    let width = map.dtype.bytes() as u64;
    let (mut shape, mut box_shape) = (reversed(&map.shape), reversed(&map.box_shape));
    (shape[0], box_shape[0]) = (format.values(shape[0]), format.values(box_shape[0].into()) as u32);
    let strides = reversed(&map.strides[..map.strides.len() - 1]).map(|stride| stride * width);
    let steps = element_strides.as_deref().map_or([1; 5], reversed);
    let start = std::ptr::without_provenance_mut(address.wrapping_add(map.offset) as usize);
    let (data_type, rank) = (data_type(map.dtype, *format), map.shape.len() as u32);
    let (swizzle, fill) = (swizzle(map.swizzle, *atomicity), c_uint::from(*nan_fill));
    // `CUtensorMapL2promotion` counts none, 64, 128 and 256 bytes from zero.
    let promotion = (l2_promotion / 32).checked_ilog2().unwrap_or(0);
    let (api, mut encoded) = (&context.driver.api, sys::TensorMap([0; 16]));
    let function = ["cuTensorMapEncodeTiled", "cuTensorMapEncodeIm2col"][im2col.iter().len()];
    // SAFETY: the output is aligned, and each array has at least as many entries as the rank.
    let status = unsafe {
        match im2col {
            None => api.cuTensorMapEncodeTiled.map(|encode| {
                encode(
                    &mut encoded,
                    data_type,
                    rank,
                    start,
                    shape.as_ptr(),
                    strides.as_ptr(),
                    box_shape.as_ptr(),
                    steps.as_ptr(),
                    sys::TENSOR_MAP_INTERLEAVE_NONE,
                    swizzle,
                    promotion,
                    fill,
                )
            }),
            Some(corners) => api.cuTensorMapEncodeIm2col.map(|encode| {
                encode(
                    &mut encoded,
                    data_type,
                    rank,
                    start,
                    shape.as_ptr(),
                    strides.as_ptr(),
                    reversed(&corners.lower).as_ptr(),
                    reversed(&corners.upper).as_ptr(),
                    box_shape[0],
                    box_shape[1],
                    steps.as_ptr(),
                    sys::TENSOR_MAP_INTERLEAVE_NONE,
                    swizzle,
                    promotion,
                    fill,
                )
            }),
        }
    };
    context.driver.api.check(function, status.ok_or_else(|| lacks_function(function, "12.0"))?)?;
    // Drivers up to CUDA 13.1 can mark a view under 128 KiB as having that much memory behind it,
    // and the hardware may then fault. NVIDIA's CUTLASS clears the mark under the same conditions.
    if context.driver.raw_version <= 13010 && map.extent() < 128 << 10 {
        encoded.0[1] &= !(1 << 21);
    }
    Ok(encoded)
}

/// Checks that this GPU has such maps, and that the buffer is aligned for one.
fn check_place(context: &Context, map: &TensorMap, address: u64) -> Result<()> {
    let MapOptions { format, atomicity, .. } = map.options;
    let (what, major) = match format.packed_bits() {
        None if atomicity == 16 => ("tensor maps", 9),
        _ => ("tensor maps with packed values or larger swizzle atoms", 10),
    };
    if context.properties.capability.0 < major {
        let name = &context.properties.name;
        let message = format!("{what} need sm_{major}0 or later, which {name} isn't");
        return Err(lacks_feature(message, "compile for this GPU, or run on the simulator"));
    }
    let align = if format.is_padded() { 32 } else { 16 };
    if !address.is_multiple_of(align) {
        let message =
            format!("a tensor map's buffer is at {address:#x}, which isn't a multiple of {align}");
        return Err(mismatch(message, "copy the array to memory of its own"));
    }
    Ok(())
}

fn reversed<T: Copy + Default>(values: &[T]) -> [T; 5] {
    let mut values = values.iter().rev().copied();
    std::array::from_fn(|_| values.next().unwrap_or_default())
}

/// `CUtensorMapDataType`. A type that it lacks moves as an unsigned integer of its size.
fn data_type(dtype: DType, format: Format) -> c_uint {
    match format {
        Format::Plain => plain_data_type(dtype),
        Format::Tf32 => 11,
        Format::B4x16 => 13,
        Format::B4x16P64 => 14,
        Format::B6x16P32 => 15,
    }
}

fn plain_data_type(dtype: DType) -> c_uint {
    match (dtype, dtype.bytes()) {
        (DType::I32, _) => 3,
        (DType::I64, _) => 5,
        (DType::F16, _) => 6,
        (DType::F32, _) => 7,
        (DType::F64, _) => 8,
        (DType::BF16, _) => 9,
        (_, 1) => 0,
        (_, 2) => 1,
        (_, 4) => 2,
        _ => 4,
    }
}

/// `CUtensorMapSwizzle`.
fn swizzle(swizzle: Swizzle, atomicity: u32) -> c_uint {
    match (swizzle, atomicity) {
        (Swizzle::None, _) => 0,
        (Swizzle::Bytes32, _) => 1,
        (Swizzle::Bytes64, _) => 2,
        (Swizzle::Bytes128, 32) => 4,
        (Swizzle::Bytes128, 64) => 6,
        (Swizzle::Bytes128, _) => 3,
    }
}
