//! What one thread asks of the tensor core: products into tensor memory, copies, and commits.

use super::descriptor::{Footprint, Layout};
use super::flight::Queued;
use super::tensor_memory::cells;
use super::tensor_product::{FactorA, Lanes, Mma, TensorJob};
use super::{At, Cluster, Ran};
use crate::Mode;
use crate::lanes;
use crate::math::product::per_chunk;
use crate::order::{Epoch, Stream};
use crate::program::{CopySpread, MmaKind, Product, Space, TensorOp};
use crate::ptx::Ty;
use crate::shadow::{Effect, Event, Proxy};
use smalti_diag::codes;
use std::ops::Range;
use std::sync::Arc;

/// Decodes an instruction descriptor.
fn product(kind: MmaKind, pair: bool, descriptor: u32) -> Option<Product> {
    let field = |bit: u32, width: u32| descriptor >> bit & ((1 << width) - 1);
    let factor = |code: u32| match (kind, code) {
        (MmaKind::F16, 0) => Some(Ty::F16),
        (MmaKind::F16, 1) => Some(Ty::BF16),
        (MmaKind::Tf32, 2) => Some(Ty::TF32),
        (MmaKind::F8, 0) => Some(Ty::E4M3),
        (MmaKind::F8, 1) => Some(Ty::E5M2),
        (MmaKind::I8, 0) => Some(Ty::U8),
        (MmaKind::I8, 1) => Some(Ty::S8),
        _ => None,
    };
    let (a, b) = (factor(field(7, 3))?, factor(field(10, 3))?);
    let d = match (kind, field(4, 2)) {
        (MmaKind::I8, 2) => Ty::S32,
        (MmaKind::F16 | MmaKind::F8, 0) if a != Ty::BF16 => Ty::F16,
        (MmaKind::F16 | MmaKind::F8 | MmaKind::Tf32, 1) => Ty::F32,
        _ => return None,
    };
    let (m, n, blocks) = (field(24, 5) * 16, field(17, 6) * 8, 1 + u32::from(pair));
    // PTX manual, "Various combinations of .kind and shapes".
    let n_step = if kind == MmaKind::I8 && (pair || n > 32) { 16 * blocks } else { 8 * blocks };
    let is_valid = field(2, 1) == 0
        && [64 * blocks, 128 * blocks].contains(&m)
        && (1..=256).contains(&n)
        && n % n_step == 0;
    is_valid.then_some(Product {
        m: (m / blocks) as u16,
        n: n as u16,
        k: 2 * per_chunk(a) as u16,
        a,
        b,
        d,
        a_in_registers: false,
        transpose_a: field(15, 1) == 1,
        transpose_b: field(16, 1) == 1,
        negate: field(13, 1) != field(14, 1),
        saturate: field(3, 1) == 1,
    })
}

impl<'s> Cluster<'s> {
    pub(super) fn tensor_thread_op(&mut self, at: At, op: TensorOp) -> Ran {
        if let TensorOp::FenceBefore | TensorOp::FenceAfter = op {
            self.tensor_fence(at, matches!(op, TensorOp::FenceBefore));
            return Ok(());
        }
        lanes::each(at.lanes).map(|lane| at.lane(lane)).try_for_each(|at| match op {
            TensorOp::Mma { kind, pair, a_in_tensor, scale } => {
                self.tensor_mma(at, kind, pair, a_in_tensor, scale)
            }
            TensorOp::Copy { rows, bytes, spread, pair } => {
                self.copy_to_tensor(at, rows.into(), u32::from(bytes) / 16, spread, pair)
            }
            TensorOp::Commit { space, multicast } => self.tensor_commit(at, space, multicast),
            _ => Ok(()),
        })
    }

    fn own(&self, at: At, index: usize) -> u32 {
        self.source(at, index)[lanes::first(at.lanes)]
    }

    fn tensor_event(&self, at: At, effect: Effect, proxy: Proxy) -> Event {
        Event {
            epoch: Epoch::new(Stream::TensorMma, at.warp, self.warps[at.warp].time),
            proxy,
            ..self.event(at, effect)
        }
    }

    fn tensor_layout(
        &self,
        at: At,
        index: usize,
        extent: u32,
        transposed: Option<Ty>,
    ) -> Ran<Layout> {
        let descriptor = self.wide(at, index, lanes::first(at.lanes));
        let (code, problem) = match (descriptor >> 46 & 7, descriptor >> 52 & 1, descriptor >> 61) {
            (1, 0, mode @ (0 | 2 | 4 | 6)) => {
                return Ok(Layout::new(
                    descriptor,
                    [16, 128, 64, 32][mode as usize / 2],
                    0..extent,
                    transposed,
                ));
            }
            (1, 1, _) | (1, _, 1) => (
                codes::UNSUPPORTED_PTX,
                "has an absolute leading address or 32-byte atoms, which the simulator doesn't model",
            ),
            _ => (
                codes::INVALID_OPERAND_VALUE,
                "lacks the fixed value 1 in bits 46 to 48, or has an invalid swizzle",
            ),
        };
        Err(self.fault(
            code,
            at,
            format!("the matrix descriptor {descriptor:#018x} {problem}"),
            "see the PTX manual's table of tcgen05's shared memory descriptor",
        ))
    }

    fn read_shared_factor(
        &mut self,
        at: At,
        operand: char,
        blocks: Range<usize>,
        layout: Layout,
    ) -> Ran<Arc<Footprint>> {
        let (footprint, event) = (
            self.footprint(at, operand, layout)?,
            self.tensor_event(at, Effect::Read, Proxy::Async),
        );
        blocks
            .into_iter()
            .try_for_each(|block| self.touch_shared(block, &event, &footprint.runs, None))?;
        Ok(footprint)
    }

    fn use_columns(
        &mut self,
        at: At,
        blocks: Range<usize>,
        lanes: Lanes,
        columns: Range<u32>,
        effect: Effect,
        depth: u16,
    ) -> Ran {
        let event = Event { depth: depth as u8, ..self.tensor_event(at, effect, Proxy::Neither) };
        for block in blocks {
            self.check_columns(at, block, columns.clone())?;
            if self.checks {
                self.touch_tensor(block, &event, &cells(&lanes.ranges(), columns.clone()))?;
            }
        }
        Ok(())
    }

    fn tensor_mma(
        &mut self,
        at: At,
        kind: MmaKind,
        pair: bool,
        a_in_tensor: bool,
        scale: u8,
    ) -> Ran {
        let (address, descriptor, blocks) =
            (self.own(at, 0), self.own(at, 5), self.block_pair(at, pair)?);
        let Some(product) =
            product(kind, pair, descriptor).filter(|it| !(a_in_tensor && it.transpose_a))
        else {
            let message = format!(
                "the instruction descriptor {descriptor:#010x} isn't a dense product of 8- to 32-bit types that `{}` can do",
                self.setup.opcode(at.pc)
            );
            return Err(self.fault(
                codes::INVALID_OPERAND_VALUE,
                at,
                message,
                "check its types, M and N against the PTX manual's tables",
            ));
        };
        self.cover(at.pc, || Mode::Product { bits: descriptor });
        let lanes = match (product.m, pair, address >> 16) {
            (128, _, 0) => Lanes::All,
            (64, false, first @ (0 | 16)) => Lanes::Half(first),
            (64, true, 0) => Lanes::Folded,
            (_, _, lane) => {
                let message = format!("`tcgen05.mma` can't start its accumulator at lane {lane}");
                return Err(self.fault(
                    codes::MISALIGNED_ACCESS,
                    at,
                    message,
                    "start at lane 0, or with 64 rows at lane 16",
                ));
            }
        };
        let a = if a_in_tensor {
            let a_address = self.own(at, 1);
            if a_address >> 16 != address >> 16 {
                return Err(self.fault(
                    codes::MISALIGNED_ACCESS,
                    at,
                    "`tcgen05.mma` has A and D at different lanes",
                    "start both at the same lane",
                ));
            }
            self.use_columns(
                at,
                blocks.clone(),
                lanes,
                (a_address & 0xFFFF)..(a_address & 0xFFFF) + 8,
                Effect::Read,
                0,
            )?;
            FactorA::Tensor(a_address & 0xFFFF)
        } else {
            let layout = self.tensor_layout(
                at,
                1,
                product.m.into(),
                product.transpose_a.then_some(product.a),
            )?;
            FactorA::Shared(self.read_shared_factor(at, 'a', blocks.clone(), layout)?)
        };
        let layout = self.tensor_layout(
            at,
            3,
            u32::from(product.n) / blocks.len() as u32,
            product.transpose_b.then_some(product.b),
        )?;
        let b = self.read_shared_factor(at, 'b', blocks.clone(), layout)?;

        let (column, adds) = (address & 0xFFFF, self.source(at, 6)[0] & at.lanes != 0);
        let columns = u32::from(product.n) / if lanes == Lanes::Folded { 2 } else { 1 };
        self.use_columns(
            at,
            blocks.clone(),
            lanes,
            column..column + columns,
            if adds { Effect::Update } else { Effect::Write },
            product.k,
        )?;
        let disabled = std::array::from_fn(|index| {
            if 7 + index < at.sources.len() { self.own(at, 7 + index) } else { 0 }
        });
        let job = Mma {
            product,
            blocks,
            lanes,
            column,
            a,
            b,
            scale: adds.then(|| 0.5f32.powi(scale.into())),
            disabled,
        };
        let time = self.warps[at.warp].tick();
        self.enqueue(at.warp, None, time, Queued::Tensor(TensorJob::Mma(Box::new(job))));
        Ok(())
    }

    fn copy_to_tensor(
        &mut self,
        at: At,
        rows: u32,
        parts: u32,
        spread: CopySpread,
        pair: bool,
    ) -> Ran {
        let (column, blocks) = (self.own(at, 0), self.block_pair(at, pair)?);
        if column >> 16 != 0 {
            return Err(self.fault(
                codes::MISALIGNED_ACCESS,
                at,
                "`tcgen05.cp` fills all 128 lanes, and doesn't start at lane 0",
                "start at lane 0",
            ));
        }
        let footprint = self.read_shared_factor(
            at,
            'a',
            blocks.clone(),
            self.tensor_layout(at, 1, rows, None)?.with_parts(parts),
        )?;
        self.use_columns(
            at,
            blocks.clone(),
            Lanes::All,
            column..column + 4 * parts,
            Effect::Write,
            0,
        )?;
        let time = self.warps[at.warp].tick();
        for block in blocks {
            let job = TensorJob::Copy {
                block,
                column,
                footprint: footprint.clone(),
                rows,
                parts,
                spread,
            };
            self.enqueue(at.warp, None, time, Queued::Tensor(job));
        }
        Ok(())
    }

    fn tensor_commit(&mut self, at: At, space: Space, multicast: bool) -> Ran {
        let (rank, offset) = self.shared_address(at, space, 0, 8, 8)?;
        let ranks = if multicast { self.block_mask(at, 2)? } else { 1 << rank };
        let issuer = self.issuer(at);
        for rank in lanes::each(ranks) {
            let signal = Queued::Signal {
                slot: self.mbarrier_at(at, rank, offset)?,
                issuer: issuer.clone(),
                stream: Stream::TensorMma,
            };
            self.enqueue(at.warp, None, issuer.from.now, signal);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_products_have_fewer_widths() {
        let widths = |kind, sum: u32, pair: bool| -> Vec<u32> {
            let descriptor = |n: u32| sum << 4 | n >> 3 << 17 | 128 >> 4 << 24;
            (8..=64).step_by(8).filter(|&n| product(kind, pair, descriptor(n)).is_some()).collect()
        };
        assert_eq!(widths(MmaKind::F8, 1, false), [8, 16, 24, 32, 40, 48, 56, 64]);
        assert_eq!(widths(MmaKind::F8, 1, true), [16, 32, 48, 64]);
        assert_eq!(widths(MmaKind::I8, 2, false), [8, 16, 24, 32, 48, 64]);
        assert_eq!(widths(MmaKind::I8, 2, true), [32, 64]);
    }
}
