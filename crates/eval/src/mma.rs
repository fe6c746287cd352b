//! MMAs and `dot`: their operands, the memory that they use, and what they leave there.

use crate::element::Element;
use crate::grid;
use crate::hazard::{Use, Uses};
use crate::memory::Memory;
use crate::product::Product;
use crate::site::{Outcome, Site};
use crate::thread::Thread;
use crate::tile::Tile;
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Inst, Kernel, Op, Space, Type, Value};
use smalti_tensor::DType;

/// An MMA that has started.
pub(crate) struct Mma {
    /// One for each block, so two if it is paired.
    shares: Vec<Share>,
    accumulates: bool,
    operand_bits: u32,
    is_in_tensor_memory: bool,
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
    pub fn new(kernel: &Kernel, thread: &Thread, inst: Inst) -> Outcome<Mma> {
        let actor = thread.actor();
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
        Ok(Mma {
            shares: blocks.into_iter().map(share).collect(),
            accumulates: accumulate.is_none_or(|flag| thread.holds(flag)),
            operand_bits: kernel.array(b).dtype.bits(),
            is_in_tensor_memory: kernel.ty(accumulator).space() == Some(Space::Tensor),
        })
    }

    pub fn is_in_tensor_memory(&self) -> bool {
        self.is_in_tensor_memory
    }

    /// How many blocks it works for.
    pub fn blocks(&self) -> usize {
        self.shares.len()
    }

    pub fn accumulator(&self) -> Value {
        self.shares[0].sum.root
    }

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

    pub fn land(&self, kernel: &Kernel, site: Site, memory: &mut Memory) -> Outcome {
        let width = self.shares[0].b.shape()[1] as usize;
        let dtype = |view: &View| kernel.array(view.root).dtype;
        let halves: Vec<_> = self.shares.iter().map(|it| memory.read(&it.b, site)).collect();
        let row = |k: usize| halves.iter().flat_map(move |half| &half[k * width..][..width]);
        let b: Vec<_> = (0..halves[0].len() / width).flat_map(row).copied().collect();
        for share @ Share { sum: view, a, .. } in &self.shares {
            let shape = view.shape();
            let sum = match self.accumulates {
                true => memory.read(view, site),
                false => vec![Element::default(); (shape[0] * shape[1]) as usize],
            };
            let (left, a) = match a {
                Factor::Memory(view) => (dtype(view), memory.read(view, site).into()),
                Factor::Tile(dtype, tile) => (*dtype, tile.clone()),
            };
            let types = [dtype(view), left, dtype(&share.b)];
            let product =
                Product { inst: site.inst, types, columns: shape[1] as usize, full: false };
            memory.write(view, &product.added(sum, &a, &b))?;
        }
        Ok(())
    }
}

pub(crate) fn dot(
    kernel: &Kernel,
    thread: &Thread,
    inst: Inst,
    [a, b]: [Value; 2],
    full: bool,
) -> Tile {
    let result = kernel.array(kernel.result(inst));
    let types = [result.dtype, kernel.array(a).dtype, kernel.array(b).dtype];
    let product = Product { inst, types, columns: result.shape[1] as usize, full };
    let zeros = vec![Element::default(); result.elements() as usize];
    product.added(zeros, &thread.tile(a), &thread.tile(b)).into()
}
