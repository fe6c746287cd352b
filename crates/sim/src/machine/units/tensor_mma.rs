//! What one thread asks of the tensor core: products into tensor memory, copies, and commits.

use super::issue::Issue;
use super::mbarrier_life::MbarrierLife;
use super::mma::check_numerics;
use super::ordering::MemoryOrder;
use super::shared::SharedPort;
use super::tensor_memory::TensorPort;
use crate::machine::parts::delivery::Delivery;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::footprints::{Footprint, Footprints, Layout};
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::queues::{Queued, Queues};
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::tensor_job::{FactorA, Mma, TensorJob};
use crate::machine::parts::tensor_memory::{Lanes, TensorMemory, cells};
use crate::machine::parts::tensor_operands::{Scales, TensorOperands};
use crate::machine::parts::warps::Warps;
use crate::machine::shapes::instruction_descriptor::{InstructionDescriptor, Unusable};
use crate::machine::step::{At, Ran};
use crate::machine::undefined::Following;
use crate::math::element::{Element, Packing};
use crate::order::{Epoch, Stream};
use crate::program::{CopySpread, Product, Space, TensorMma, TensorOp};
use crate::ptx::Ty;
use crate::shadow::{Effect, Event, Proxy};
use crate::{Mode, lanes};
use smalti_diag::codes;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

unit! {
    TensorMmaUnit {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        tensor: [TensorMemory],
        queues: Queues,
        flights: VecDeque<Delivery>,
        footprints: Footprints<'s>,
        tally: Tally,
        findings: Findings<'s>,
        following: Following<'s>,
    }
}

impl<'s> TensorMmaUnit<'_, 's> {
    pub fn tensor_thread_op(&mut self, at: At, op: TensorOp) -> Ran {
        if let TensorOp::FenceBefore | TensorOp::FenceAfter = op {
            MemoryOrder!(self).tensor_fence(at, matches!(op, TensorOp::FenceBefore));
            return Ok(());
        }
        lanes::each(at.lanes).map(|lane| at.lane(lane)).try_for_each(|at| match op {
            TensorOp::Mma(form) => self.tensor_mma(at, form),
            TensorOp::Copy { rows, bytes, spread, pair, bits } => self.copy_to_tensor(
                at,
                rows.into(),
                u32::from(bytes) / 16,
                spread,
                pair,
                bits.into(),
            ),
            TensorOp::Commit { space, multicast } => self.tensor_commit(at, space, multicast),
            _ => Ok(()),
        })
    }

    fn own(&self, at: At, index: usize) -> u32 {
        self.warps.source(at, index)[lanes::first(at.lanes)]
    }

    fn tensor_event(&self, at: At, effect: Effect, proxy: Proxy) -> Event {
        Event {
            epoch: Epoch::new(Stream::TensorMma, at.warp, self.warps[at.warp].time),
            proxy,
            ..self.warps.event(at, effect)
        }
    }

    fn tensor_layout(
        &mut self,
        at: At,
        index: usize,
        extent: u32,
        element: Element,
        transposed: bool,
    ) -> Ran<Layout> {
        let descriptor = self.warps.wide(at, index, lanes::first(at.lanes));
        let mut fixed = descriptor >> 46 & 7;
        // Mosaic GPU leaves these bits as they are for `wgmma`.
        if fixed == 0 {
            fixed = 1;
            self.findings.warn(
                codes::INVALID_OPERAND_VALUE,
                self.cx.who(at),
                "a matrix descriptor lacks the fixed value 1 in bits 46 to 48",
                "set bit 46",
            );
        }
        let (code, problem) = match (fixed, descriptor >> 52 & 1, descriptor >> 61) {
            (1, 0, mode @ (0 | 2 | 4 | 6)) => {
                return Ok(Layout::new(
                    descriptor,
                    [16, 128, 64, 32][mode as usize / 2],
                    0..extent,
                    element,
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
        Err(self.cx.fault(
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
        self.findings.cover(at.pc, || layout.mode(operand));
        let (footprint, event) = (
            self.footprints.bytes_of(at, layout)?,
            self.tensor_event(at, Effect::Read, Proxy::Async),
        );
        blocks.into_iter().try_for_each(|block| {
            SharedPort!(self).touch_shared(block, &event, &footprint.runs, None)
        })?;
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
            TensorPort!(self).check_columns(at, block, columns.clone())?;
            if self.cx.checks {
                TensorPort!(self).touch_tensor(
                    block,
                    &event,
                    &cells(&lanes.ranges(), columns.clone()),
                )?;
            }
        }
        Ok(())
    }

    fn described_product(&self, at: At, form: TensorMma, bits: u32) -> Ran<Product> {
        InstructionDescriptor(bits).product(form).map_err(|unusable| {
            let (code, problem, help) = match unusable {
                Unusable::Invalid(problem) => (
                    codes::INVALID_OPERAND_VALUE,
                    problem.into(),
                    "check its fields against the PTX manual's tables",
                ),
                Unusable::NotModelled(problem) => (
                    codes::UNSUPPORTED_PTX,
                    format!("{problem}, which the simulator doesn't model"),
                    "docs/modelled.md lists what it models",
                ),
            };
            let opcode = self.cx.setup.opcode(at.pc);
            let message =
                format!("the instruction descriptor {bits:#010x} of `{opcode}` {problem}");
            self.cx.fault(code, at, message, help)
        })
    }

    /// The column of a product's `operand`, at source `index`, which must start at `lane`.
    fn operand_column(&self, at: At, index: usize, operand: &str, lane: u32) -> Ran<u32> {
        // CUTLASS leaves a byte's offset in the top two bits.
        let address = self.own(at, index) & 0x3FFF_FFFF;
        if address >> 16 != lane {
            let message = format!("`tcgen05.mma` has {operand} at lane {}", address >> 16);
            let help = format!("start at lane {lane}");
            return Err(self.cx.fault(codes::MISALIGNED_ACCESS, at, message, help));
        }
        Ok(address & 0xFFFF)
    }

    /// Finds a product's metadata and scales, and checks their reads.
    fn read_tensor_operands(
        &mut self,
        at: At,
        product: &Product,
        blocks: Range<usize>,
        lanes: Lanes,
    ) -> Ran<TensorOperands> {
        let mut operands = TensorOperands::default();
        if let Some(sparsity) = product.sparsity {
            let column = self.operand_column(at, 7, "its metadata", self.own(at, 0) >> 16)?;
            if column % 2 == 1 {
                return Err(self.cx.fault(
                    codes::UNSUPPORTED_PTX,
                    at,
                    "the simulator doesn't model sparsity metadata that starts at an odd column",
                    "start at an even column, and reach the next one with the sparsity selector",
                ));
            }
            operands.metadata = column + u32::from(sparsity.selector);
        }
        if product.scaling.is_some() {
            let [a, b] = InstructionDescriptor(self.own(at, 5)).scale_bytes();
            operands.a_scales =
                Scales { column: self.operand_column(at, 8, "A's scales", 0)?, byte: a };
            operands.b_scales =
                Scales { column: self.operand_column(at, 9, "B's scales", 0)?, byte: b };
        }
        for (columns, runs) in operands.areas(product, lanes) {
            let event = self.tensor_event(at, Effect::Read, Proxy::Neither);
            for block in blocks.clone() {
                TensorPort!(self).check_columns(at, block, columns.clone())?;
                TensorPort!(self).touch_tensor(block, &event, &runs)?;
            }
        }
        Ok(operands)
    }

    fn tensor_mma(&mut self, at: At, form: TensorMma) -> Ran {
        let TensorMma { pair, a_in_tensor, sparse, scale, .. } = form;
        let (address, descriptor, blocks) =
            (self.own(at, 0), self.own(at, 5), self.cx.block_pair(at, pair)?);
        let product = self.described_product(at, form, descriptor)?;
        check_numerics(self.cx.setup, self.cx.who(at), &product)?;
        self.findings.cover(at.pc, || Mode::Product { bits: descriptor });
        let lanes = match (product.m, pair && !sparse, address >> 16) {
            (128, _, 0) => Lanes::All,
            (64, false, first @ (0 | 16)) => Lanes::Half(first),
            (64, true, 0) => Lanes::Folded,
            (_, _, lane) => {
                let message = format!("`tcgen05.mma` can't start its accumulator at lane {lane}");
                return Err(self.cx.fault(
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
                return Err(self.cx.fault(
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
                product.element(product.a, Packing::Padded),
                product.transpose_a,
            )?;
            FactorA::Shared(self.read_shared_factor(at, 'a', blocks.clone(), layout)?)
        };
        let layout = self.tensor_layout(
            at,
            3,
            u32::from(product.n) / blocks.len() as u32,
            product.element(product.b, Packing::Padded),
            product.transpose_b,
        )?;
        let b = self.read_shared_factor(
            at,
            'b',
            blocks.clone(),
            layout.with_parts(product.chunks_of_b()),
        )?;
        let operands = self.read_tensor_operands(at, &product, blocks.clone(), lanes)?;

        let (column, adds) = (address & 0xFFFF, self.warps.source(at, 6)[0] & at.lanes != 0);
        self.use_columns(
            at,
            blocks.clone(),
            lanes,
            column..column + lanes.columns(product.n),
            if adds { Effect::Update } else { Effect::Write },
            product.k,
        )?;
        let disabled = std::array::from_fn(|index| {
            if 10 + index < at.sources.len() { self.own(at, 10 + index) } else { 0 }
        });
        let job = Mma {
            who: self.cx.who(at),
            product,
            blocks,
            lanes,
            column,
            a,
            b,
            operands,
            scale: adds.then(|| 0.5f32.powi(scale.into())),
            disabled,
        };
        self.following.follow(|it| it.tensor_mma(at, &job, self.tensor));

        let time = self.warps[at.warp].tick();
        Issue!(self).enqueue(at.warp, None, time, Queued::Tensor(TensorJob::Mma(Box::new(job))));
        Ok(())
    }

    fn copy_to_tensor(
        &mut self,
        at: At,
        rows: u32,
        parts: u32,
        spread: CopySpread,
        pair: bool,
        bits: u32,
    ) -> Ran {
        let (column, blocks) = (self.own(at, 0), self.cx.block_pair(at, pair)?);
        if column >> 16 != 0 {
            return Err(self.cx.fault(
                codes::MISALIGNED_ACCESS,
                at,
                "`tcgen05.cp` fills all 128 lanes, and doesn't start at lane 0",
                "start at lane 0",
            ));
        }
        let element = match bits {
            4 => Element { ty: Ty::E2M1, packing: Packing::Padded },
            6 => Element { ty: Ty::E2M3, packing: Packing::Padded },
            _ => Element::dense(Ty::U8),
        };
        let layout = self.tensor_layout(at, 1, rows, element, false)?.with_parts(parts);
        let footprint = self.read_shared_factor(at, 'a', blocks.clone(), layout)?;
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
            self.following.follow(|it| {
                let shared = (block, &self.shared[block].bytes[..]);
                it.copy_to_tensor(at, shared, column, &footprint, spread, [rows, parts, bits])
            });
            let job = TensorJob::Copy {
                block,
                column,
                footprint: footprint.clone(),
                rows,
                parts,
                spread,
                bits,
            };
            Issue!(self).enqueue(at.warp, None, time, Queued::Tensor(job));
        }
        Ok(())
    }

    fn tensor_commit(&mut self, at: At, mut space: Space, multicast: bool) -> Ran {
        // Triton 3.6 leaves the state space out of every commit.
        if space == Space::Generic && self.warps.wide(at, 0, lanes::first(at.lanes)) >> 32 == 0 {
            space = Space::SharedCluster;
            self.findings.warn(
                codes::ACCESS_OUT_OF_BOUNDS,
                self.cx.who(at),
                "`tcgen05.commit` takes a generic address, and is given a shared one",
                "add `.shared::cluster` to it",
            );
        }
        let (rank, offset) = self.warps.shared_address(at, space, 0, 8, 8)?;
        let ranks = if multicast { self.warps.block_mask(at, 2)? } else { 1 << rank };
        let issuer = self.warps.issuer(at);
        for rank in lanes::each(ranks) {
            let signal = Queued::Signal {
                slot: MbarrierLife!(self).mbarrier_at(at, rank, offset)?,
                issuer: issuer.clone(),
                stream: Stream::TensorMma,
            };
            Issue!(self).enqueue(at.warp, None, issuer.from.now, signal);
        }
        Ok(())
    }
}
