//! `cuTensorMapEncodeTiled`. Its rules are written from the driver's manual, and not shared with
//! `smalti-launch`, so that each checks the other.

use crate::context::Context;
use crate::status::*;
use smalti_launch::{BufferId, Swizzle, TensorMap};
use smalti_tensor::DType;

const MAGIC: u64 = u64::from_le_bytes(*b"stand-in");
/// In the second word: the hardware may touch 128 KiB from the view's start.
const LARGE_TENSOR: u64 = 1 << 21;
const LARGE_TENSOR_BYTES: u64 = 128 << 10;

/// The function's arguments. Dimensions are innermost first.
#[derive(Clone)]
pub struct View {
    pub data_type: u32,
    pub address: u64,
    pub sizes: Vec<u64>,
    /// In bytes, for all but the innermost dimension.
    pub strides: Vec<u64>,
    pub box_sizes: Vec<u32>,
    pub element_strides: Vec<u32>,
    pub interleave: u32,
    pub swizzle: u32,
    pub l2_promotion: u32,
    pub fill: u32,
}

impl View {
    fn dtype(&self) -> Outcome<DType> {
        use DType::*;
        let dtype = [U8, U16, U32, I32, U64, I64, F16, F32, F64, BF16]
            .get(self.data_type as usize)
            .copied();
        dtype.ok_or_else(|| broken(INVALID_VALUE, "the data type must be one that is modelled"))
    }

    fn check(&self) -> Outcome {
        let rule = |holds, rule| require(holds, INVALID_VALUE, rule);
        rule((1..=5).contains(&self.sizes.len()), "the rank must be 1 to 5")?;
        let row = u64::from(self.box_sizes[0]) * self.dtype()?.bytes() as u64;
        rule(self.address.is_multiple_of(16), "the address must be a multiple of 16")?;
        rule(
            self.sizes.iter().all(|&size| size > 0 && size <= 1 << 32),
            "sizes must be 1 to 2^32",
        )?;
        rule(
            self.strides.iter().all(|stride| stride % 16 == 0),
            "strides must be multiples of 16",
        )?;
        rule(self.strides.iter().all(|stride| stride >> 40 == 0), "strides must be under 2^40")?;
        rule(
            self.box_sizes.iter().all(|&size| size > 0 && size <= 256),
            "box sizes must be 1 to 256",
        )?;
        rule(row.is_multiple_of(16), "the inner box must be a multiple of 16 bytes")?;
        rule(
            self.element_strides.iter().all(|&step| step > 0 && step <= 8),
            "element strides must be 1 to 8",
        )?;
        rule(self.l2_promotion <= 3, "the L2 promotion must be one of its enum")?;
        let is_plain =
            self.element_strides[1..].iter().all(|&step| step == 1) && self.interleave == 0;
        require(
            is_plain && self.swizzle <= 3 && self.fill == 0,
            NOT_SUPPORTED,
            "this mode isn't modelled",
        )?;
        rule(
            self.swizzle == 0 || row <= 16 << self.swizzle,
            "the inner box must fit the swizzle's span",
        )
    }

    /// The bytes from the first element to the end of the last.
    fn span(&self) -> Outcome<u64> {
        let row = self.sizes[0] * self.dtype()?.bytes() as u64;
        let outer = self.sizes[1..].iter().zip(&self.strides);
        Ok(outer.fold(row, |span, (size, &stride)| {
            span.saturating_add((size - 1).saturating_mul(stride))
        }))
    }

    pub fn for_simulator(&self, buffer: BufferId, offset: u64) -> Outcome<TensorMap> {
        let dtype = self.dtype()?;
        let outer_strides = self.strides.iter().rev().map(|bytes| bytes / dtype.bytes() as u64);
        Ok(TensorMap {
            buffer,
            dtype,
            offset,
            shape: self.sizes.iter().rev().copied().collect(),
            strides: outer_strides.chain([1]).collect(),
            box_shape: self.box_sizes.iter().rev().copied().collect(),
            swizzle: [Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128]
                [self.swizzle as usize],
        })
    }
}

impl Context {
    /// Encodes a map that will be stored at the host address `destination`.
    pub fn encode(&mut self, destination: usize, view: View) -> Outcome<[u64; 16]> {
        require(self.settings.capability >= (9, 0), NOT_SUPPORTED, "tensor maps need sm_90")?;
        require(
            destination.is_multiple_of(64),
            INVALID_VALUE,
            "the map must be aligned to 64 bytes",
        )?;
        view.check()?;
        // Older drivers can mark a small view as large, and leave it to the caller to correct.
        let is_large = self.settings.version <= (13, 1) || view.span()? >= LARGE_TENSOR_BYTES;
        let mut words = [MAGIC; 16];
        words[1] = if is_large { LARGE_TENSOR } else { 0 };
        words[2] = self.fresh(0);
        self.tensor_maps.0.insert(words[2], view);
        Ok(words)
    }

    /// If `bytes` start with a tensor map: its view, the allocation that holds that, and its offset there.
    pub fn decode(&self, bytes: &[u8]) -> Outcome<Option<(View, u64, u64)>> {
        if bytes.len() < 128 || bytes[..8] != MAGIC.to_le_bytes() {
            return Ok(None);
        }
        let words: Vec<_> =
            bytes[..128].as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let is_whole =
            words[1] & !LARGE_TENSOR == 0 && words[3..].iter().all(|&word| word == MAGIC);
        let view = self.tensor_maps.0.get(&words[2]).filter(|_| is_whole).cloned();
        let view =
            view.ok_or_else(|| broken(INVALID_VALUE, "a tensor map must be passed unchanged"))?;
        let (allocation, offset) = self.locate(view.address, view.span()?)?;
        let is_backed = words[1] == 0 || self.locate(view.address, LARGE_TENSOR_BYTES).is_ok();
        require(is_backed, INVALID_VALUE, "a map that is marked as large needs 128 KiB behind it")?;
        Ok(Some((view, allocation, offset)))
    }
}
