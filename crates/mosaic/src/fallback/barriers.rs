//! mbarriers before Hopper, which count only arrivals.
//!
//! In a kernel that counts bytes, each barrier gets a 64-bit counter after the kernel's own shared
//! memory. It holds the pending arrivals times 2³², plus the pending bytes, so it is zero just when the
//! phase is complete. The lane that brings it there fills it again, and makes the hardware barrier's only
//! arrival. Each addition acquires and releases, so that arrival carries them all.

use super::{IN_THIS_FORM, Outcome};
use crate::asm::{Asm, Statement};
use crate::mlir::Module;
use crate::scalar::pointer::{Array, Base};
use crate::scalar::{Int, Pointer, Scalar, copied, int};
use rustc_hash::FxHashMap;
use smalti_gpu::lane::{
    Alu, Atomic, Builder, Class, Comparison, Memory, Opcode, Operand, Ordering, Reg, Ty, Update,
};
use smalti_gpu::{Feature, Target};

pub(super) struct Counters {
    pub are_used: bool,
    /// Of shared memory.
    pub end: u32,
    /// For each array of barriers, where a counter and its starting value lie for each.
    starts: FxHashMap<Array, u32>,
}

/// A barrier's address, and its counter's.
#[derive(Clone, Copy)]
pub(super) struct Counted {
    pub barrier: Operand,
    counter: Operand,
}

/// Polls with `test_wait`, which takes no time limit.
pub(super) fn poll(code: &mut Builder, asm: &Asm) {
    let respell = |text: &str| match text.contains("try_wait") {
        true => {
            text.split(',').take(3).collect::<Vec<_>>().join(",").replace("try_wait", "test_wait")
        }
        false => text.to_owned(),
    };
    let template = asm.template.split(';').map(respell).collect::<Vec<_>>().join(";");
    Asm { template: template.into(), results: asm.results.clone(), inputs: asm.inputs.clone() }
        .emit(code);
}

impl Counters {
    pub fn new(module: &Module, target: Target) -> Counters {
        let mut are_used = false;
        if !target.has(Feature::ByteCounts) {
            module.root.walk(&mut |op| {
                let text = op.string("asm_string").ok().filter(|_| &*op.name == "llvm.inline_asm");
                let text = text.unwrap_or(&op.name);
                are_used |= text.contains("_tx") || text.contains("tensor.shared.cluster.global");
            });
        }
        Counters { are_used, end: 0, starts: FxHashMap::default() }
    }

    pub fn of(&mut self, code: &mut Builder, barrier: &Scalar) -> Outcome<Counted> {
        let pointer = Pointer::of(code, barrier, 3);
        let array = pointer.array.filter(|it| pointer.base == Base::Shared && it.bytes <= 1 << 16);
        let array = array.ok_or(" on a barrier that isn't known to be in one array")?;
        let start = *self.starts.entry(array).or_insert_with(|| {
            let start = self.end.saturating_add(7) / 8 * 8;
            self.end = start.saturating_add(2 * array.bytes as u32);
            start
        });
        let offset = int::scale(code, 64, pointer.offset.plus(-array.start), 2).plus(start.into());
        let counter = Pointer { offset, ..Pointer::new(Base::Shared, 3) };
        let [barrier, counter] = [&*pointer, &counter]
            .map(|it| Scalar::Int(it.value(code)).reg(code, Class::B32).into());
        Ok(Counted { barrier, counter })
    }

    pub fn replace(
        &mut self,
        code: &mut Builder,
        asm: &Asm,
        statement: &Statement,
        guard: Option<Reg>,
        inputs: &[Scalar],
    ) -> Outcome<Option<(&'static str, &'static str)>> {
        let (barrier, number) = match inputs {
            [barrier] => (barrier, Int::constant(1)),
            [barrier, number] => (barrier, number.int(code).signed(code, 32)),
            _ => return Err(IN_THIS_FORM),
        };
        let (is_arrival, expects) = (statement.has("arrive"), statement.has("expect_tx"));
        if !self.are_used || statement.has("inval") {
            return uncounted(code, asm, statement, guard, barrier, number).map(|()| None);
        }
        let counted = self.of(code, barrier)?;
        let arrivals = |code: &mut Builder, count| int::scale(code, 64, count, -(1 << 32));
        let (change, name) = match (is_arrival, expects) {
            _ if statement.has("init") => {
                let start =
                    Scalar::Int(int::scale(code, 64, number, 1 << 32)).reg(code, Class::B64).into();
                for offset in [0, 8] {
                    let store = Opcode::St { memory: Memory::Shared, ty: Ty::B64, offset };
                    code.emit_if(guard, store, &[], &[counted.counter, start]);
                }
                code.emit_if(guard, Opcode::MbarrierInit, &[], &[counted.barrier, 1.into()]);
                return Ok(None);
            }
            (true, true) => (number.plus(-(1 << 32)), Some("arrive_expect_tx")),
            (true, false) => (arrivals(code, number), None),
            (false, true) => (number, Some("expect_tx")),
            _ if statement.has("complete_tx") => {
                (int::scale(code, 64, number, -1), Some("complete_tx"))
            }
            _ => return Err(IN_THIS_FORM),
        };
        counted.signal(code, guard, change);
        Ok(name.map(|name| (name, "a counter in shared memory")))
    }
}

/// The hardware's own barrier, whose last arrival can't have a count.
fn uncounted(
    code: &mut Builder,
    asm: &Asm,
    statement: &Statement,
    guard: Option<Reg>,
    barrier: &Scalar,
    count: Int,
) -> Outcome<()> {
    if !statement.has("arrive") || statement.has("noComplete") {
        asm.emit(code);
        return Ok(());
    }
    let (barrier, count) = (
        barrier.reg(code, Class::B32).into(),
        count.as_constant().ok_or(" with a count that isn't a constant")?,
    );
    if count > 1 {
        let holds = guard.map_or(Scalar::constant(1), Scalar::Pred).reg(code, Class::Pred);
        let template = "@$0 mbarrier.arrive.noComplete.shared.b64 _, [$1], $2;";
        code.inline(template, Some((7, 1)), &[], &[holds.into(), barrier, Operand::Int(count - 1)]);
    }
    code.emit_if(guard, Opcode::MbarrierArrive { remote: false }, &[], &[barrier]);
    Ok(())
}

impl Counted {
    /// Adds `change` in the lanes where `guard` holds.
    pub fn signal(self, code: &mut Builder, guard: Option<Reg>, change: Int) {
        let add = Opcode::Atomic(Atomic {
            memory: Memory::Shared,
            ordering: Ordering::AcquireReleaseBlock,
            update: Update::Add,
            ty: Ty::U64,
            offset: 0,
        });
        let change = change.wide(code);
        let old = copied(code, Class::B64, 0.into());
        code.emit_if(guard, add, &[old], &[self.counter, change]);
        let new = code.alu(Alu::Add, Ty::S64, &[old.into(), change]);
        let [was_open, is_complete] = [(Comparison::Ne, old.into()), (Comparison::Eq, new)]
            .map(|(test, value)| code.compare(test, Ty::S64, value, 0.into()));
        let completes = code.both(Some(was_open), is_complete);
        code.when(completes, |code| {
            let [start, spent] = [(); 2].map(|()| code.new_reg(Class::B64));
            code.emit(
                Opcode::Ld { memory: Memory::Shared, ty: Ty::B64, offset: 8 },
                &[start],
                &[self.counter],
            );
            code.emit(add, &[spent], &[self.counter, start.into()]);
            code.emit(Opcode::MbarrierArrive { remote: false }, &[], &[self.barrier]);
        });
    }
}
