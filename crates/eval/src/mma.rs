//! Matrix products.

use crate::asynchronous::{Use, Uses, Work};
use crate::barrier::Signal;
use crate::machine::{BarrierId, Machine, Outcome};
use crate::thread::{Actor, Thread, Tile};
use crate::view::View;
use crate::{grid, scalar};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Inst, Kernel, Op, Space, Type, Value};
use smalti_tensor::DType;
use smalti_tensor::number::decode;

/// An MMA that has started.
pub(crate) struct Mma {
    /// One for each block, so two if it is paired.
    shares: Vec<Share>,
    accumulates: bool,
    operand_bits: u32,
    pub is_in_tensor_memory: bool,
}

/// One block's operands.
struct Share {
    sum: View,
    a: Factor,
    b: View,
}

enum Factor {
    Memory(View),
    Tile(DType, Tile),
}

impl Mma {
    /// The memory that it is at work on. Accumulators in registers look after themselves.
    pub fn uses(&self) -> Uses<'_> {
        let mut uses = Uses::new();
        for Share { sum, a, b } in &self.shares {
            if let Factor::Memory(a) = a {
                uses.push((a, Use::Read));
            }
            uses.push((b, Use::Read));
            if self.is_in_tensor_memory {
                uses.push((sum, Use::Write));
            }
        }
        uses
    }

    /// Whether `other` takes effect after it, if one actor starts both. The hardware orders only
    /// instructions of one shape, and the operands' size decides their depth.
    pub fn stays_ahead_of(&self, other: &Mma) -> bool {
        self.shares.len() == other.shares.len()
            && self.operand_bits == other.operand_bits
            && self.shares[0].sum.matches(&other.shares[0].sum)
    }
}

impl Machine<'_, '_, '_> {
    pub(crate) fn start_mma(&mut self, thread: &Thread, inst: Inst) -> Outcome {
        let (kernel, actor) = (self.kernel, thread.actor);
        let &Op::Mma { accumulator, a, b, accumulate, paired, .. } = kernel.op(inst) else {
            unreachable!("it is an `mma`")
        };
        let blocks = if paired { grid::pair(kernel, actor.block) } else { vec![actor.block] };
        if blocks[0] != actor.block {
            let message = "the second block of a pair runs a `paired` MMA";
            return Err(Diagnostic::error(codes::EVAL_BLOCKS_DISAGREE, message).with_help(
                "run it only in the block whose rank is even; it does the work of both",
            ));
        }
        let share = |block| Share {
            sum: thread.view(accumulator).in_block(block),
            a: match kernel.ty(a) {
                Type::Tile(array) => Factor::Tile(array.dtype, thread.tile(a)),
                _ => Factor::Memory(thread.view(a).in_block(block)),
            },
            b: thread.view(b).in_block(block),
        };
        let mma = Mma {
            shares: blocks.into_iter().map(share).collect(),
            accumulates: accumulate.is_none_or(|flag| thread.holds(flag)),
            operand_bits: kernel.array(b).dtype.bits(),
            is_in_tensor_memory: kernel.ty(accumulator).space() == Some(Space::Tensor),
        };
        self.start(actor, inst, Work::Mma(mma)).map(drop)
    }

    pub(crate) fn commit_mma(&mut self, thread: &Thread, barrier: Value, paired: bool) -> Outcome {
        let (actor, own) = (thread.actor, BarrierId::of(thread, barrier));
        let blocks = if paired { grid::pair(self.kernel, actor.block) } else { vec![actor.block] };
        for &block in &blocks {
            let barrier = BarrierId { block, ..own };
            for started in self.unfinished.iter_mut().filter(|started| started.actor == actor) {
                if matches!(&started.work, Work::Mma(mma) if mma.is_in_tensor_memory && mma.shares.len() == blocks.len())
                {
                    started.barriers.push(barrier);
                }
            }
            self.barrier(barrier).signal(Signal { arrives: true, bytes: 0, is_copy: true })?;
        }
        Ok(())
    }

    /// How many MMAs have started since the latest into `accumulator`, if that one is unfinished.
    pub(crate) fn mmas_since_update(&self, actor: Actor, accumulator: Value) -> Option<u32> {
        let own = self.unfinished.iter().rev().filter(|started| started.actor == actor);
        let mut sums = own.filter_map(|started| match &started.work {
            Work::Mma(mma) if !mma.is_in_tensor_memory => Some(mma.shares[0].sum.root),
            _ => None,
        });
        sums.position(|sum| sum == accumulator).map(|later| later as u32)
    }

    pub(crate) fn end_accumulator(&mut self, actor: Actor, view: &View) -> Outcome {
        if self.mmas_since_update(actor, view.root).is_some() {
            self.wait_mma(actor, 0)?;
        }
        self.memory.free_accumulator(view);
        Ok(())
    }

    pub(crate) fn land_mma(&mut self, mma: &Mma) -> Outcome {
        let halves = mma.shares.iter().map(|share| self.read_factor(&share.b));
        let (halves, width) =
            (halves.collect::<Outcome<Vec<_>>>()?, mma.shares[0].b.shape()[1] as usize);
        let row = |k: usize| halves.iter().flat_map(move |half| &half[k * width..][..width]);
        let b: Vec<_> = (0..halves[0].len() / width).flat_map(row).copied().collect();
        for Share { sum: view, a, .. } in &mma.shares {
            let (dtype, shape) = (self.kernel.array(view.root).dtype, view.shape());
            let mut sum = match mma.accumulates {
                true => self.memory.read(view)?.into_iter().map(|raw| decode(dtype, raw)).collect(),
                false => vec![0.0; (shape[0] * shape[1]) as usize],
            };
            let a = match a {
                Factor::Memory(view) => self.read_factor(view)?,
                Factor::Tile(dtype, tile) => factor(*dtype, tile),
            };
            add_product(&mut sum, &a, &b, shape[1] as usize);
            self.memory.write(view, &rounded(dtype, sum));
        }
        Ok(())
    }

    fn read_factor(&mut self, view: &View) -> Outcome<Vec<f64>> {
        Ok(factor(self.kernel.array(view.root).dtype, &self.memory.read(view)?))
    }
}

pub(crate) fn dot(kernel: &Kernel, thread: &Thread, [a, b]: [Value; 2], full: bool) -> Tile {
    let (left, right) = (kernel.array(a), kernel.array(b));
    let mut sum = vec![0.0; (left.shape[0] * right.shape[1]) as usize];
    let [a, b] = [(left.dtype, a), (right.dtype, b)].map(|(dtype, tile)| match full {
        true => thread.tile(tile).iter().map(|&raw| decode(dtype, raw)).collect(),
        false => factor(dtype, &thread.tile(tile)),
    });
    add_product(&mut sum, &a, &b, right.shape[1] as usize);
    rounded(if left.dtype.is_float() { DType::F32 } else { DType::I32 }, sum)
}

/// The values that the tensor cores multiply. An `f32` keeps 10 of its 23 bits of mantissa.
fn factor(dtype: DType, elements: &[u64]) -> Vec<f64> {
    let kept = if dtype == DType::F32 { u64::MAX << 13 } else { u64::MAX };
    elements.iter().map(|raw| decode(dtype, raw & kept)).collect()
}

/// Sums of 8-bit products are far below 2^53, so those of integers are exact until they wrap here.
fn rounded(dtype: DType, sums: Vec<f64>) -> Tile {
    let round = |sum| {
        if dtype.is_float() { scalar::round(dtype, sum) } else { scalar::wrap(dtype, sum as i128) }
    };
    sums.into_iter().map(round).collect()
}

/// `sum += a × b`, all row-major. `sum` and `b` have `columns` columns.
fn add_product(sum: &mut [f64], a: &[f64], b: &[f64], columns: usize) {
    for (sum_row, a_row) in sum.chunks_exact_mut(columns).zip(a.chunks_exact(b.len() / columns)) {
        for (a, b_row) in a_row.iter().zip(b.chunks_exact(columns)) {
            sum_row.iter_mut().zip(b_row).for_each(|(sum, b)| *sum += a * b);
        }
    }
}
