//! How each asynchronous copy is done: by TMA where its rules allow, and else by loads and stores.

mod expand;
mod tma;

pub(crate) use tma::{BOX_SIDE, SHARED_ALIGNMENT, TmaCopy, shared_alignment};

use crate::Options;
use crate::layouts::SharedLayouts;
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, Error, Result, Span, codes};
use smalti_ir::analysis::{Facts, View};
use smalti_ir::{EntitySet, Inst, Kernel, Op, Value};
use smalti_launch::TensorMap;
use tma::Direction;

/// An operation that the hardware can't do directly, and that was compiled another way.
#[derive(Clone, Debug)]
pub struct Fallback {
    pub span: Span,
    /// The operation's name.
    pub operation: &'static str,
    /// What it was turned into.
    pub instead: &'static str,
    /// Why.
    pub cause: String,
    /// How to avoid it.
    pub fix: String,
}

#[derive(Default)]
pub(crate) struct Copies {
    pub maps: Vec<TensorMap>,
    pub fallbacks: Vec<Fallback>,
    pub has_tma_store: bool,
    /// The parameters and allocations that TMA writes.
    written_by_tma: EntitySet<Value>,
    /// The parameters that TMA reads.
    read_by_tma: EntitySet<Value>,
    /// The copies that TMA does, each with its position in `maps`.
    by_tma: FxHashMap<Inst, (usize, TmaCopy)>,
}

impl Copies {
    pub fn plan(kernel: &Kernel, facts: &Facts, layouts: &SharedLayouts) -> Copies {
        let mut copies = Copies::default();
        for inst in kernel.walk() {
            let (direction, global, shared) = match *kernel.op(inst) {
                Op::CopyIn { source, target, .. } => (Direction::Load, source, target),
                Op::CopyOut { source, target } => (Direction::Store, target, source),
                _ => continue,
            };
            let (global, shared) = (View::of(kernel, global), View::of(kernel, shared));
            match tma::plan(kernel, facts, direction, &global, &shared, layouts.of(shared.root)) {
                Ok((map, copy)) => {
                    copies.has_tma_store |= direction == Direction::Store;
                    copies.written_by_tma.insert(if direction == Direction::Store {
                        global.root
                    } else {
                        shared.root
                    });
                    copies
                        .read_by_tma
                        .extend((direction == Direction::Load).then_some(global.root));
                    let known = copies.maps.iter().position(|known| *known == map);
                    copies.by_tma.insert(inst, (known.unwrap_or(copies.maps.len()), copy));
                    copies.maps.extend(known.is_none().then_some(map));
                }
                Err(obstacle) => copies.fallbacks.push(Fallback {
                    span: kernel.span_of(inst).clone(),
                    operation: kernel.op(inst).name(),
                    instead: "loads and stores",
                    cause: obstacle.cause,
                    fix: obstacle.fix,
                }),
            }
        }
        copies
    }

    /// The tensor map and the boxes of a copy, unless it was expanded.
    pub fn by_tma(&self, inst: Inst) -> Option<&(usize, TmaCopy)> {
        self.by_tma.get(&inst)
    }

    pub fn check_fallbacks(&self, options: Options) -> Result<()> {
        let refuse = |fallback: &Fallback| {
            let Fallback { operation, instead, cause, fix, .. } = fallback;
            let message = format!("`{operation}` can't use TMA on {}: {cause}", options.target);
            Diagnostic::error(codes::FALLBACK_FORBIDDEN, message)
                .at(fallback.span.clone())
                .with_help(format!("{fix}, or allow the fallback to {instead}"))
        };
        Error::if_any(
            self.fallbacks.iter().filter(|_| !options.allow_fallback).map(refuse).collect(),
        )
    }

    /// Rewrites the copies that TMA can't do. The kernel needs simplifying afterwards.
    pub fn expand_fallbacks(&self, kernel: &mut Kernel) {
        expand::expand_copies(kernel, kernel.body(), self);
    }
}
