//! Finds a kernel's main loops. A loop is the code from a backward branch's target to that branch.

use crate::program::{Op, Program, Route, TensorOp};
use std::collections::BTreeMap;
use std::ops::Range;

fn is_product(op: &Op) -> bool {
    matches!(op, Op::Mma(_) | Op::BitMma { .. } | Op::Wgmma(_) | Op::Tensor(TensorOp::Mma { .. }))
}

fn is_async_load(op: &Op) -> bool {
    match op {
        Op::CopyBulk(bulk) | Op::CopyTensor(bulk) => bulk.route == Route::GlobalToShared,
        op => matches!(op, Op::CopyAsync { .. }),
    }
}

fn is_access(op: &Op) -> bool {
    matches!(op, Op::CopyBulk(_) | Op::CopyTensor(_)) || width(op).is_some()
}

/// The bytes at each address that an instruction's lanes give.
pub fn width(op: &Op) -> Option<u32> {
    match *op {
        Op::Load(it) | Op::Store(it) | Op::Atomic(it, _) | Op::StoreAsync(it, _) => {
            Some(it.width())
        }
        Op::CopyAsync { size } => Some(size),
        Op::LoadMatrix { .. } | Op::StoreMatrix { .. } => Some(16),
        _ => None,
    }
}

/// For each instruction, whether it is [in a main loop](crate::profile::Instruction::in_main_loop).
pub fn in_main_loop(program: &Program) -> Vec<bool> {
    let mut ends = BTreeMap::new();
    for (pc, instr) in program.code.iter().enumerate() {
        match instr.op {
            Op::Branch(target) if target as usize <= pc => _ = ends.insert(target as usize, pc + 1),
            _ => {}
        }
    }
    let holding = |test: fn(&Op) -> bool| -> Vec<Range<usize>> {
        let places: Vec<_> =
            (0..program.code.len()).filter(|&pc| test(&program.code[pc].op)).collect();
        let before = |pc: usize| places.partition_point(|&place| place < pc);
        let loops = ends.iter().map(|(&start, &end)| start..end);
        loops.filter(|it| before(it.start) < before(it.end)).collect()
    };
    let mut main = innermost(holding(is_product));
    main.extend(innermost(holding(is_async_load)));
    if main.is_empty() {
        main = holding(is_access);
    }
    main.sort_by_key(|it| it.start);
    let (mut inside, mut done) = (vec![false; program.code.len()], 0);
    for Range { start, end } in main {
        inside[start.max(done)..end.max(done)].fill(true);
        done = done.max(end);
    }
    inside
}

/// Those of `loops`, which are in order of their starts, that hold no other.
fn innermost(loops: Vec<Range<usize>>) -> Vec<Range<usize>> {
    let mut first_end = usize::MAX;
    let holds_none = |it: &Range<usize>| {
        let holds_none = it.end < first_end;
        first_end = first_end.min(it.end);
        holds_none
    };
    loops.into_iter().rev().filter(holds_none).collect()
}
