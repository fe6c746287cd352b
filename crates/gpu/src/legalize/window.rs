//! A window becomes an allocation, a copy in at its place, and a copy out at the kernel's end.

use smalti_ir::analysis::root_of;
use smalti_ir::passes::Emitter;
use smalti_ir::{Access, CompareOp, Completion, Definition, Kernel, Op, Value};

pub(super) fn expand(kernel: &mut Kernel) {
    if !super::has(kernel, |op| matches!(op, Op::Window { .. })) {
        return;
    }
    let (region, span) = (kernel.body(), kernel.span.clone());
    let insts = std::mem::take(kernel.insts_mut(region));
    let mut e = Emitter { kernel, region, span };
    let (mut waits, mut outputs) = (Vec::new(), Vec::new());
    for inst in insts {
        let Op::Window { source } = *e.kernel.op(inst) else {
            // Neighbouring windows are all on their way before the first is waited for.
            if !e.kernel.op(inst).is_pure() {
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
