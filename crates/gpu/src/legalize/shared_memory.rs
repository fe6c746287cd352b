//! The last rewrite, which turns the copies that hardware can't do into loads and stores.
//!
//! Whether TMA can do a copy depends on its shared array's layout, and an MMA's demand on that layout
//! outranks a copy's wish. So those layouts are chosen here, from a draft of the plan, and then stay.
//! If no copy has to be rewritten, the draft stays too.

use crate::allocate::Allocation;
use crate::barriers::Barriers;
use crate::copies::Copies;
use crate::layouts::{RegisterLayouts, SharedLayouts};
use crate::{Fallback, Target, limits};
use smalti_diag::Result;
use smalti_ir::analysis::{Facts, Reach};
use smalti_ir::passes::simplify;
use smalti_ir::{EntitySet, Inst, Kernel, RegisterPlan};

/// The part of the plan that this rewrite needs, for the kernel as it is afterwards.
pub(crate) struct Draft {
    pub facts: Facts,
    pub reach: Reach,
    pub registers: RegisterLayouts,
    pub shared: SharedLayouts,
    pub copies: Copies,
}

impl Draft {
    /// Loads and stores now do the `expanded` copies, which only signal.
    fn after_expanding(
        kernel: &Kernel,
        shared: SharedLayouts,
        expanded: EntitySet<Inst>,
        target: Target,
    ) -> Draft {
        let (facts, reach) = (Facts::of(kernel), Reach::of(kernel));
        let registers = RegisterLayouts::infer(kernel, &facts, &reach);
        let copies = Copies::plan(kernel, &facts, &reach, &shared, target, expanded);
        Draft { facts, reach, registers, shared, copies }
    }
}

/// Also gives the fallbacks that copies take.
pub(super) fn lay_out_and_expand_copies(
    kernel: &mut Kernel,
    register_counts: &RegisterPlan,
    target: Target,
) -> Result<(Draft, Vec<(Inst, Fallback)>)> {
    let (mut facts, mut reach) = (Facts::of(kernel), Reach::of(kernel));
    limits::check_kernel(kernel, register_counts, &reach, target)?;
    let mut registers = RegisterLayouts::infer(kernel, &facts, &reach);
    let mut shared = SharedLayouts::infer(kernel, &facts, &registers)?;

    let allocate = |kernel: &_, reach: &_, shared: &_| {
        Allocation::of(kernel, reach, shared, &Barriers::plan(kernel, reach, target)?, target)
    };
    if allocate(kernel, &reach, &shared).is_err() {
        shared.remove_padding();
        if allocate(kernel, &reach, &shared).is_err() && super::rendezvous::add(kernel, &reach) {
            (facts, reach) = (Facts::of(kernel), Reach::of(kernel));
            registers = RegisterLayouts::infer(kernel, &facts, &reach);
        }
        allocate(kernel, &reach, &shared)?;
    }

    let mut copies = Copies::plan(kernel, &facts, &reach, &shared, target, EntitySet::new());
    let fallbacks = std::mem::take(&mut copies.fallbacks);
    if !copies.has_expanded() {
        return Ok((Draft { facts, reach, registers, shared, copies }, fallbacks));
    }
    copies.expand(kernel, &reach, register_counts);
    simplify(kernel);
    Ok((Draft::after_expanding(kernel, shared, copies.expanded, target), fallbacks))
}
