use crate::context::{Context, Current, lock};
use crate::failure::{lacks_feature, lacks_function, mismatch};
use crate::sys;
use smalti_diag::Result;
use smalti_launch::{Swizzle, TensorMap};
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
    const FUNCTION: &str = "cuTensorMapEncodeTiled";
    if context.properties.capability < (9, 0) {
        let name = &context.properties.name;
        let message = format!("tensor maps need sm_90 or later, which {name} isn't");
        return Err(lacks_feature(message, "compile for this GPU, or run on the simulator"));
    }
    let encode = context
        .driver
        .api
        .cuTensorMapEncodeTiled
        .ok_or_else(|| lacks_function(FUNCTION, "12.0"))?;
    if !address.is_multiple_of(16) {
        let message =
            format!("a tensor map's buffer is at {address:#x}, which isn't a multiple of 16");
        return Err(mismatch(message, "copy the array to memory of its own"));
    }
    // The driver lists dimensions innermost first. Its strides are in bytes, and leave out the
    // innermost one. The arrays are full length, so that even a rank of 1 passes real pointers.
    let width = map.dtype.bytes() as u64;
    let shape = padded(map.shape.iter().rev().copied());
    let strides = padded(map.strides.iter().rev().skip(1).map(|stride| stride * width));
    let box_shape = padded(map.box_shape.iter().rev().copied());
    let mut encoded = sys::TensorMap([0; 16]);
    // SAFETY: the output is aligned, and each array has at least as many entries as the rank.
    let status = unsafe {
        encode(
            &mut encoded,
            data_type(map.dtype),
            map.shape.len() as u32,
            std::ptr::without_provenance_mut(address.wrapping_add(map.offset) as usize),
            shape.as_ptr(),
            strides.as_ptr(),
            box_shape.as_ptr(),
            [1; 5].as_ptr(),
            sys::TENSOR_MAP_INTERLEAVE_NONE,
            swizzle(map.swizzle),
            sys::TENSOR_MAP_L2_PROMOTION_128B,
            sys::TENSOR_MAP_FILL_ZEROS,
        )
    };
    context.driver.check(FUNCTION, status)?;
    // Drivers up to CUDA 13.1 can mark a view under 128 KiB as having that much memory behind it,
    // and the hardware may then fault. NVIDIA's CUTLASS clears the mark under the same conditions.
    if context.driver.raw_version <= 13010 && map.extent() < 128 << 10 {
        encoded.0[1] &= !(1 << 21);
    }
    Ok(encoded)
}

fn padded<T: Default>(mut values: impl Iterator<Item = T>) -> [T; 5] {
    std::array::from_fn(|_| values.next().unwrap_or_default())
}

/// `CUtensorMapDataType`. A type that it lacks moves as an unsigned integer of its size.
fn data_type(dtype: DType) -> c_uint {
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
fn swizzle(swizzle: Swizzle) -> c_uint {
    match swizzle {
        Swizzle::None => 0,
        Swizzle::Bytes32 => 1,
        Swizzle::Bytes64 => 2,
        Swizzle::Bytes128 => 3,
    }
}
