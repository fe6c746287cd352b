//! The modifiers of block-scaled products, and conversions of their scales.

use super::{Decoded, Decoder};
use crate::math::format::Rounding;
use crate::math::scales::{to_ue8m0, ue8m0_to_bf16};
use crate::program::MmaKind;
use crate::ptx::Ty::*;
use crate::rule::Rule;
use crate::target::Feature;

/// The kinds that `mma` and `tcgen05.mma` share.
pub const NARROW_KINDS: &[(&str, MmaKind)] = &[
    ("kind::f8f6f4", MmaKind::F8),
    ("kind::mxf8f6f4", MmaKind::MxF8),
    ("kind::mxf4", MmaKind::MxF4),
    ("kind::mxf4nvf4", MmaKind::NvF4),
];

impl Decoder<'_> {
    pub(super) fn scale_vector_size(&mut self) -> Option<u8> {
        self.cursor.modifiers.pick(&[
            ("scale_vec::1X", 1),
            ("scale_vec::2X", 2),
            ("scale_vec::4X", 4),
        ])
    }

    /// How many scales each row of a scaled `kind` has, given the size that the instruction names.
    pub(super) fn scales_per_row(&mut self, kind: MmaKind, size: Option<u8>) -> Decoded<u8> {
        self.cursor.expect(&["block_scale"])?;
        match (kind, size) {
            (MmaKind::MxF8, None | Some(1)) => Ok(1),
            (MmaKind::MxF4, None | Some(2)) => Ok(2),
            (MmaKind::NvF4, Some(size @ (2 | 4))) => Ok(size),
            _ => Err(self.cursor.invalid("needs a scale vector size that its kind has")),
        }
    }

    /// A `cvt` to or from `.ue8m0x2`.
    pub(super) fn convert_scales(&mut self) -> Decoded {
        self.cursor.require(Feature::SpecificSince(100))?;
        let is_source = self.cursor.opcode.ends_with("ue8m0x2");
        self.cursor.expect(&["ue8m0x2"])?;
        if is_source {
            self.cursor.expect(&["rn", "bf16x2"])?;
            return self.scalar_cast(
                B32,
                &[B16],
                Rule::Casts { from: 8, to: 16, count: 2 },
                |[pair, ..]| {
                    (ue8m0_to_bf16(pair as u32 >> 8) << 16 | ue8m0_to_bf16(pair as u32)).into()
                },
            );
        }
        let rounding = self.cursor.choose(&[("rz", Rounding::Zero), ("rp", Rounding::Up)])?;
        let finite = self.cursor.modifiers.take("satfinite");
        let both = move |high: u64, low: u64| {
            let [high, low] = [high, low].map(|bits| to_ue8m0(bits as u32, rounding, finite));
            u64::from(high << 8 | low)
        };
        match self.cursor.ty(&[F32, BF16x2])? {
            F32 => self.scalar_cast(
                B16,
                &[F32, F32],
                Rule::CastsPair { to: 8 },
                move |[high, low, ..]| both(high, low),
            ),
            _ => self.scalar_cast(
                B16,
                &[B32],
                Rule::Casts { from: 16, to: 8, count: 2 },
                move |[pair, ..]| both(pair & !0xFFFF, pair << 16),
            ),
        }
    }
}
