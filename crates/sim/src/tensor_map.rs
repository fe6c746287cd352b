//! The 128 bytes of a tensor map. They are opaque to kernels, so the layout is the simulator's own.

use crate::math::combine::read_le;
use crate::ptx::Ty;
use smalti_launch::{Format, TensorMap};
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
    /// No instruction writes these. An im2col map's box has two sides, so its corners take the
    /// room of the other three.
    pub const IS_IM2COL: Field = field(124, 4, 1);
    pub const LOWER_CORNER: Field = field(68, 2, 3);
    pub const UPPER_CORNER: Field = field(74, 2, 3);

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

/// By their values of `.elemtype`. Nothing says what `.ftz` does, so `.f32.ftz` moves as `.f32`, and
/// `.tf32.ftz` is missing.
const TYPES: [(u64, Ty, Format); 15] = [
    (0, Ty::U8, Format::Plain),
    (1, Ty::U16, Format::Plain),
    (2, Ty::U32, Format::Plain),
    (3, Ty::S32, Format::Plain),
    (4, Ty::U64, Format::Plain),
    (5, Ty::S64, Format::Plain),
    (6, Ty::F16, Format::Plain),
    (7, Ty::F32, Format::Plain),
    (8, Ty::F32, Format::Plain),
    (9, Ty::F64, Format::Plain),
    (10, Ty::BF16, Format::Plain),
    (11, Ty::TF32, Format::Tf32),
    (13, Ty::U8, Format::B4x16),
    (14, Ty::U8, Format::B4x16P64),
    (15, Ty::U8, Format::B6x16P32),
];

/// By their values of `.swizzle_atomicity`.
const ATOMS: [(u64, u32); 3] = [(0, 16), (1, 32), (3, 64)];

fn bytes_of(field: Field, index: usize) -> std::ops::Range<usize> {
    let start = field.offset as usize + index * field.size as usize;
    start..start + field.size as usize
}

/// Encodes a validated map of the array that starts at the address `start`.
pub fn encode(map: &TensorMap, start: u64) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    let mut set = |field: Field, index: usize, value: u64| {
        bytes[bytes_of(field, index)].copy_from_slice(&value.to_le_bytes()[..field.size as usize]);
    };
    let (rank, size, options) = (map.shape.len(), map.dtype.bytes() as u64, &map.options);
    let values = |inner, count| if inner == 0 { options.format.values(count) } else { count };
    for (inner, outer) in (0..rank).rev().enumerate() {
        // A size of 2^32 wraps to zero.
        set(field::SIZE, inner, values(inner, map.shape[outer]));
        set(field::STEP, inner, options.element_strides.as_ref().map_or(1, |it| it[outer].into()));
        if inner > 0 {
            set(field::STRIDE, inner - 1, map.strides[outer] * size);
        }
    }
    for (inner, &side) in map.box_shape.iter().rev().enumerate() {
        set(field::BOX, inner, values(inner, side.into()));
    }
    if let Some(corners) = &options.im2col {
        set(field::IS_IM2COL, 0, 1);
        for (inner, (&lower, &upper)) in corners.lower.iter().zip(&corners.upper).rev().enumerate()
        {
            set(field::LOWER_CORNER, inner, lower as u64);
            set(field::UPPER_CORNER, inner, upper as u64);
        }
    }
    let ty = match map.dtype {
        _ if options.format == Format::Tf32 => Ty::TF32,
        DType::I32 => Ty::S32,
        DType::I64 => Ty::S64,
        DType::F16 => Ty::F16,
        DType::BF16 => Ty::BF16,
        DType::F32 => Ty::F32,
        DType::F64 => Ty::F64,
        _ => [Ty::U8, Ty::U16, Ty::U32, Ty::U64][size.ilog2() as usize],
    };
    set(field::ADDRESS, 0, start + map.offset);
    set(field::LAST_DIMENSION, 0, rank as u64 - 1);
    let element = TYPES.iter().find(|it| (it.1, it.2) == (ty, options.format));
    set(field::TYPE, 0, element.map_or(0, |it| it.0));
    set(
        field::ATOMICITY,
        0,
        ATOMS.iter().find(|it| it.1 == options.atomicity).map_or(0, |it| it.0),
    );
    set(field::FILL, 0, options.nan_fill.into());
    set(field::SWIZZLE, 0, (map.swizzle.bytes().max(16) / 16).ilog2().into());
    bytes
}

/// A decoded map. Dimensions go innermost first, and those past the rank have size 1. Sizes count
/// values, which may be packed.
pub struct Map {
    pub address: u64,
    pub ty: Ty,
    pub format: Format,
    pub rank: usize,
    pub sizes: [u64; 5],
    /// In bytes, from the second dimension on.
    pub strides: [u64; 5],
    /// For im2col, the channels and the pixels.
    pub box_sizes: [u32; 5],
    pub steps: [u32; 5],
    /// For im2col, the lower and upper corners along W, H and D.
    pub corners: Option<[[i64; 2]; 3]>,
    /// The swizzle's span, which is 16 for none, and the bytes that it keeps together.
    pub span: u32,
    pub atom: u32,
    pub nan_fill: bool,
}

pub enum BadMap {
    Invalid(&'static str),
    Unsupported(&'static str),
}

fn require(holds: bool, otherwise: BadMap) -> Result<(), BadMap> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl Map {
    pub fn decode(bytes: &[u8]) -> Result<Map, BadMap> {
        use BadMap::*;
        let get = |field, index| read_le(&bytes[bytes_of(field, index)]);
        let (rank, is_im2col) =
            (get(field::LAST_DIMENSION, 0) as usize + 1, get(field::IS_IM2COL, 0) == 1);
        let (ranks, sides) = if is_im2col { (3..=5, 2) } else { (1..=5, rank) };
        let is_box = |index| {
            (1..=if is_im2col && index == 1 { 1024 } else { 256 }).contains(&get(field::BOX, index))
        };
        require(
            ranks.contains(&rank) && (0..sides).all(is_box),
            Invalid("its rank isn't 1 to 5, or a side of its box isn't 1 to 256"),
        )?;
        require(get(field::INTERLEAVE, 0) == 0, Unsupported("interleaving"))?;
        let swizzle = get(field::SWIZZLE, 0);
        require(swizzle <= 3, Unsupported("a swizzle of 96 bytes"))?;
        let atom = ATOMS.iter().find(|it| it.0 == get(field::ATOMICITY, 0));
        let &(_, atom) = atom.ok_or(Unsupported("a swizzle that flips 8 bytes"))?;
        let element = TYPES.iter().find(|it| it.0 == get(field::TYPE, 0));
        let &(_, ty, format) = element.ok_or(Unsupported("elements of `.tf32.ftz`"))?;
        let corner = |axis| {
            [field::LOWER_CORNER, field::UPPER_CORNER].map(|it| (get(it, axis) as i16).into())
        };
        let mut map = Map {
            address: get(field::ADDRESS, 0),
            ty,
            format,
            rank,
            sizes: [1; 5],
            strides: [0; 5],
            box_sizes: std::array::from_fn(
                |it| if it < sides { get(field::BOX, it) as u32 } else { 1 },
            ),
            steps: [1; 5],
            corners: is_im2col.then(|| [0, 1, 2].map(corner)),
            span: 16 << swizzle,
            atom: if swizzle == 0 { 16 } else { atom },
            nan_fill: get(field::FILL, 0) != 0,
        };
        for index in 0..rank {
            map.sizes[index] = u64::from((get(field::SIZE, index) as u32).wrapping_sub(1)) + 1;
            map.steps[index] = get(field::STEP, index) as u32;
            if index > 0 {
                map.strides[index] = get(field::STRIDE, index - 1);
            }
        }
        map.check().and_then(|()| map.check_packing()).map(|()| map)
    }

    /// Of a value in global memory.
    pub fn bits(&self) -> u32 {
        self.format.packed_bits().unwrap_or(self.ty.bits())
    }

    /// Of a box in shared memory, with any gaps between packed values.
    pub fn row_bytes(&self) -> u32 {
        self.box_sizes[0] * if self.format.is_padded() { 8 } else { self.bits() } / 8
    }

    fn is_aligned(&self, bytes: u64) -> bool {
        self.strides.iter().chain([&self.address]).all(|it| it.is_multiple_of(bytes))
    }

    fn check(&self) -> Result<(), BadMap> {
        use BadMap::*;
        require(
            self.is_aligned(16) && self.strides.iter().all(|&stride| stride < 1 << 40),
            Invalid("its address and strides aren't all multiples of 16 bytes"),
        )?;
        require(
            (self.box_sizes[0] * self.bits()).is_multiple_of(128)
                && (self.span == 16 || self.row_bytes() <= self.span),
            Invalid("its box's rows aren't a multiple of 16 bytes within the swizzle's span"),
        )?;
        require(
            self.atom == 16 || self.span == 128,
            Invalid("only the swizzle of 128 bytes has atoms of more than 16"),
        )?;
        require(
            !self.nan_fill || !self.ty.is_integer(),
            Invalid("it fills with NaN, and its elements aren't floats"),
        )?;
        require(
            self.steps.iter().all(|step| (1..=8).contains(step)),
            Invalid("an element stride isn't 1 to 8"),
        )?;
        require(
            self.steps[0] == 1,
            Unsupported("an element stride along the innermost dimension"),
        )?;
        require(
            self.corners.is_none() || self.steps[self.rank - 1] == 1,
            Unsupported("an element stride from one image to the next"),
        )
    }

    fn check_packing(&self) -> Result<(), BadMap> {
        use BadMap::*;
        if !self.format.is_padded() {
            let is_whole = (self.sizes[0] * u64::from(self.bits())).is_multiple_of(8);
            return require(is_whole, Invalid("its rows aren't whole bytes"));
        }
        require(
            (self.format, self.box_sizes[0]) != (Format::B6x16P32, 64),
            Unsupported("boxes of 64 six-bit values"),
        )?;
        require(
            self.box_sizes[0] == 128 && self.sizes[0].is_multiple_of(128) && self.is_aligned(32),
            Invalid(
                "a padded type needs boxes and rows in units of 128 values, aligned to 32 bytes",
            ),
        )
    }
}
