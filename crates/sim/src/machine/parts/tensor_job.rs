//! A `tcgen05.mma` or `tcgen05.cp` between its issue and its effect.

use super::footprints::Footprint;
use super::tensor_memory::Lanes;
use super::tensor_operands::TensorOperands;
use crate::lanes::{self, Row};
use crate::math::format::{from_f16, to_f16};
use crate::math::product::add_integers;
use crate::program::{CopySpread, Product};
use crate::ptx::Ty;
use crate::words::Who;
use std::ops::Range;
use std::sync::Arc;

pub enum TensorJob {
    Mma(Box<Mma>),
    Copy {
        block: usize,
        column: u32,
        footprint: Arc<Footprint>,
        rows: u32,
        parts: u32,
        spread: CopySpread,
        bits: u32,
    },
}

pub enum FactorA {
    Shared(Arc<Footprint>),
    /// From this column.
    Tensor(u32),
}

pub struct Mma {
    pub who: Who,
    pub product: Product,
    pub blocks: Range<usize>,
    pub lanes: Lanes,
    pub column: u32,
    pub a: FactorA,
    /// Each block has its share of B's columns at the same address.
    pub b: Arc<Footprint>,
    pub operands: TensorOperands,
    /// What the old D is multiplied by, if it is used.
    pub scale: Option<f32>,
    /// The lanes to leave alone, 32 to a word.
    pub disabled: [u32; 8],
}

impl Mma {
    /// Which row of the widened A a lane multiplies.
    pub fn row_of_a(&self, lane: u32) -> u32 {
        match self.a {
            FactorA::Shared(_) => self.lanes.row(lane).unwrap_or(0),
            FactorA::Tensor(_) => lane,
        }
    }

    /// The quarters of the lanes and the first column that one block's share of B adds to.
    pub fn place_of_share(&self, index: usize) -> (Range<usize>, usize) {
        let share = usize::from(self.product.n) / self.blocks.len();
        match self.lanes {
            Lanes::Folded => (2 * index..2 * index + 2, self.column as usize),
            _ => (0..4, self.column as usize + index * share),
        }
    }

    /// The lanes of a quarter that are written.
    pub fn enabled(&self, block: usize, quarter: usize) -> u32 {
        let used = lanes::mask_where(|lane| self.lanes.row(lane as u32).is_some());
        used & !self.disabled[4 * (block - self.blocks.start) + quarter]
    }

    /// The f32 values that products are added to.
    #[inline(always)]
    pub fn start(&self, old: &Row) -> Row {
        match (self.product.d, self.scale) {
            (Ty::F32, Some(1.0)) => *old,
            (Ty::F32, Some(scale)) => {
                Row::from_fn(|lane| (f32::from_bits(old[lane]) * scale).to_bits())
            }
            (Ty::F16, Some(scale)) => Row::from_fn(|lane| (from_f16(old[lane]) * scale).to_bits()),
            _ => Row::splat(0),
        }
    }

    #[inline(always)]
    pub fn finish(&self, old: &Row, sums: &Row, enabled: u32) -> Row {
        let new = match self.product.d {
            Ty::F32 => *sums,
            Ty::F16 => Row::from_fn(|lane| to_f16(f32::from_bits(sums[lane]))),
            _ => add_integers(
                if self.scale.is_some() { old } else { &const { Row::splat(0) } },
                sums,
                self.product.saturate,
            ),
        };
        if enabled == lanes::ALL {
            new
        } else {
            Row::from_fn(|lane| lanes::blend(lanes::ones_in(enabled, lane), new[lane], old[lane]))
        }
    }
}
