//! A window becomes an allocation, a copy in at its place, and a copy out at the kernel's end.

use smalti_ir::analysis::root_of;
use smalti_ir::passes::Emitter;
use smalti_ir::{Access, CompareOp, Completion, Definition, EntitySet, Kernel, Op, Value};

pub(super) fn expand(kernel: &mut Kernel) {
    if !super::has(kernel, |op| matches!(op, Op::Window { .. })) {
        return;
    }
    let uses = Uses::of(kernel);
    let (region, span) = (kernel.body(), kernel.span.clone());
    let insts = std::mem::take(kernel.insts_mut(region));
    let mut e = Emitter { kernel, region, span };
    let (mut waits, mut outputs) = (Vec::new(), Vec::new());
    for inst in insts {
        let Op::Window { source } = *e.kernel.op(inst) else {
            // Neighbouring windows are all on their way before the first is waited for.
            if !e.kernel.op(inst).is_inert() {
                wait_for(&mut e, &mut waits);
            }
            e.keep(inst);
            continue;
        };
        let target = e.kernel.result(inst);
        e.span = e.kernel.span_of(inst).clone();
        *e.kernel.op_mut(inst) = Op::Smem { array: e.kernel.array(target).clone(), layout: None };
        e.keep(inst);
        let Definition::Param(index) = e.kernel.definition(root_of(e.kernel, source)) else {
            unreachable!("a global view's root is a parameter")
        };
        let access = e.kernel.params()[index].access;
        if access != Access::Out {
            if access != Access::In && uses.direct.contains(root_of(e.kernel, source)) {
                e.push(Op::CommitSmem);
            }
            let barrier = e.value(Op::Barriers { count: None, arrivals: 1 });
            let (completion, predicate) = (Completion::Arrival, in_first_thread(&mut e));
            e.push(Op::CopyIn {
                source,
                target,
                barrier,
                completion,
                rows: None,
                sharing: None,
                predicate,
            });
            waits.push((barrier, e.span.clone()));
        }
        outputs.extend((access != Access::In).then(|| (target, source, e.span.clone())));
    }
    wait_for(&mut e, &mut waits);

    let Some((.., span)) = outputs.first() else { return };
    e.span = span.clone();
    if outputs.iter().any(|&(_, view, _)| uses.copied_to.contains(root_of(e.kernel, view))) {
        finish_copies_out(&mut e, uses.defers);
    }
    e.push(Op::CommitSmem);
    let predicate = in_first_thread(&mut e);
    if let Some(is_first) = predicate {
        let barrier = e.value(Op::Barriers { count: None, arrivals: e.kernel.threads });
        e.push(Op::Arrive { barrier, block: None });
        e.when(is_first, |e| _ = e.push(Op::Wait { barrier }));
    }
    for (source, target, span) in outputs {
        e.span = span;
        e.push(Op::CopyOut {
            source,
            target,
            rows: None,
            reduce: None,
            predicate,
            deferred: false,
        });
    }
}

/// What the kernel does to its parameters, apart from through windows.
#[derive(Default)]
struct Uses {
    direct: EntitySet<Value>,
    copied_to: EntitySet<Value>,
    /// Whether a copy out may be left in an open group.
    defers: bool,
}

impl Uses {
    fn of(kernel: &Kernel) -> Uses {
        let mut uses = Uses::default();
        for op in kernel.walk().map(|inst| kernel.op(inst)) {
            if !op.is_pure() && !matches!(op, Op::Window { .. }) {
                uses.direct.extend(op.operands().into_iter().map(|it| root_of(kernel, it)));
            }
            if let Op::CopyOut { target, deferred, .. } = *op {
                uses.copied_to.insert(root_of(kernel, target));
                uses.defers |= deferred;
            }
        }
        uses
    }
}

/// A thread has finished only when its copies have, and its warps'.
fn finish_copies_out(e: &mut Emitter, defers: bool) {
    if defers {
        let body = e.kernel.add_loop_body(&[]);
        e.inside(body).push(Op::CommitCopies);
        e.push(Op::WarpMap { body, auto_barriers: false });
        e.push(Op::CommitCopies);
    }
    e.push(Op::WaitCopyOut { pending: 0, reads_only: false });
}

fn wait_for(e: &mut Emitter, waits: &mut Vec<(Value, smalti_diag::Span)>) {
    for (barrier, span) in waits.drain(..) {
        e.span = span;
        e.push(Op::Wait { barrier });
    }
}

/// `None` if there is no other.
fn in_first_thread(e: &mut Emitter) -> Option<Value> {
    (e.kernel.threads > 1).then(|| {
        let (thread, zero) = (e.value(Op::ThreadIndex), e.index(0));
        e.compare(CompareOp::Eq, thread, zero)
    })
}
