//! The 128 bytes of a tensor map. They are opaque to kernels, so the layout is the simulator's own.

use crate::address;
use crate::math::combine::read_le;
use crate::ptx::Ty;
use smalti_launch::TensorMap;
use smalti_tensor::DType;

pub const BYTES: usize = 128;

/// Each field holds what `tensormap.replace` would write to it. Dimensions go innermost first.
pub mod field {
    #[derive(Clone, Copy)]
    pub struct Field {
        pub offset: u32,
        pub size: u32,
        pub count: u32,
    }

    const fn field(offset: u32, size: u32, count: u32) -> Field {
        Field { offset, size, count }
    }

    pub const ADDRESS: Field = field(0, 8, 1);
    pub const STRIDE: Field = field(8, 8, 4);
    pub const SIZE: Field = field(40, 4, 5);
    pub const BOX: Field = field(60, 4, 5);
    pub const STEP: Field = field(80, 4, 5);
    pub const LAST_DIMENSION: Field = field(100, 4, 1);
    pub const TYPE: Field = field(104, 4, 1);
    pub const INTERLEAVE: Field = field(108, 4, 1);
    pub const SWIZZLE: Field = field(112, 4, 1);
    pub const ATOMICITY: Field = field(116, 4, 1);
    pub const FILL: Field = field(120, 4, 1);

    pub const NAMES: [(&str, Field); 11] = [
        ("global_address", ADDRESS),
        ("global_stride", STRIDE),
        ("global_dim", SIZE),
        ("box_dim", BOX),
        ("element_stride", STEP),
        ("rank", LAST_DIMENSION),
        ("elemtype", TYPE),
        ("interleave_layout", INTERLEAVE),
        ("swizzle_mode", SWIZZLE),
        ("swizzle_atomicity", ATOMICITY),
        ("fill_mode", FILL),
    ];
}

use field::Field;

const TYPES: [Ty; 11] = [
    Ty::U8,
    Ty::U16,
    Ty::U32,
    Ty::S32,
    Ty::U64,
    Ty::S64,
    Ty::F16,
    Ty::F32,
    Ty::F32,
    Ty::F64,
    Ty::BF16,
];

fn bytes_of(field: Field, index: usize) -> std::ops::Range<usize> {
    let start = field.offset as usize + index * field.size as usize;
    start..start + field.size as usize
}

/// Encodes a validated map of the array at position `array`.
pub fn encode(map: &TensorMap, array: usize) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    let mut set = |field: Field, index: usize, value: u64| {
        bytes[bytes_of(field, index)].copy_from_slice(&value.to_le_bytes()[..field.size as usize]);
    };
    let (rank, size) = (map.shape.len(), map.dtype.bytes() as u64);
    for (inner, outer) in (0..rank).rev().enumerate() {
        // A size of 2^32 wraps to zero.
        set(field::SIZE, inner, map.shape[outer]);
        set(field::BOX, inner, map.box_shape[outer].into());
        set(field::STEP, inner, 1);
        if inner > 0 {
            set(field::STRIDE, inner - 1, map.strides[outer] * size);
        }
    }
    let ty = match map.dtype {
        DType::I32 => Ty::S32,
        DType::I64 => Ty::S64,
        DType::F16 => Ty::F16,
        DType::BF16 => Ty::BF16,
        DType::F32 => Ty::F32,
        DType::F64 => Ty::F64,
        _ => [Ty::U8, Ty::U16, Ty::U32, Ty::U64][size.ilog2() as usize],
    };
    set(field::ADDRESS, 0, address::array_start(array) + map.offset);
    set(field::LAST_DIMENSION, 0, rank as u64 - 1);
    set(field::TYPE, 0, TYPES.iter().position(|&it| it == ty).unwrap_or(0) as u64);
    set(field::SWIZZLE, 0, (map.swizzle.bytes().max(16) / 16).ilog2().into());
    bytes
}

/// A decoded map. Dimensions go innermost first, and those past the rank have size 1.
pub struct Map {
    pub address: u64,
    pub ty: Ty,
    pub rank: usize,
    pub sizes: [u64; 5],
    /// In bytes.
    pub strides: [u64; 5],
    pub box_sizes: [u32; 5],
    /// The swizzle's span, which is 16 for none.
    pub span: u32,
}

pub enum BadMap {
    Invalid(&'static str),
    Unsupported(&'static str),
}

impl Map {
    pub fn decode(bytes: &[u8]) -> Result<Map, BadMap> {
        let get = |field, index| read_le(&bytes[bytes_of(field, index)]);
        let rank = get(field::LAST_DIMENSION, 0) as usize + 1;
        let is_box = |index| (1..=256).contains(&get(field::BOX, index));
        if rank > 5 || !(0..rank).all(is_box) {
            return Err(BadMap::Invalid(
                "its rank isn't 1 to 5, or a side of its box isn't 1 to 256",
            ));
        }
        let modes = [field::INTERLEAVE, field::ATOMICITY, field::FILL].map(|mode| get(mode, 0));
        let swizzle = get(field::SWIZZLE, 0);
        if modes != [0; 3] || swizzle > 3 || (0..rank).any(|index| get(field::STEP, index) != 1) {
            return Err(BadMap::Unsupported(
                "interleaving, element strides, NaN fill or this swizzle",
            ));
        }
        let ty = *TYPES
            .get(get(field::TYPE, 0) as usize)
            .ok_or(BadMap::Unsupported("this element type"))?;
        let mut map = Map {
            address: get(field::ADDRESS, 0),
            ty,
            rank,
            sizes: [1; 5],
            strides: [ty.bytes().into(), 0, 0, 0, 0],
            box_sizes: [1; 5],
            span: 16 << swizzle,
        };
        for index in 0..rank {
            map.sizes[index] = u64::from((get(field::SIZE, index) as u32).wrapping_sub(1)) + 1;
            map.box_sizes[index] = get(field::BOX, index) as u32;
            if index > 0 {
                map.strides[index] = get(field::STRIDE, index - 1);
            }
        }
        map.check().map(|()| map)
    }

    pub fn row_bytes(&self) -> u32 {
        self.box_sizes[0] * self.ty.bytes()
    }

    fn check(&self) -> Result<(), BadMap> {
        let is_stride = |stride: &u64| stride.is_multiple_of(16) && *stride < 1 << 40;
        if !self.address.is_multiple_of(16) || !self.strides[1..].iter().all(is_stride) {
            return Err(BadMap::Invalid(
                "its address and strides aren't all multiples of 16 bytes",
            ));
        }
        if !self.row_bytes().is_multiple_of(16) || (self.span > 16 && self.row_bytes() > self.span)
        {
            return Err(BadMap::Invalid(
                "its box's rows aren't a multiple of 16 bytes within the swizzle's span",
            ));
        }
        Ok(())
    }
}
