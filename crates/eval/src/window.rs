//! Windows: when they are filled, and when they are written back.

use crate::asynchronous::Use;
use crate::describe;
use crate::grid::BlockId;
use crate::machine::{Machine, Outcome};
use crate::thread::{Actor, Thread};
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Access, Definition, Inst, Value};
use std::rc::Rc;

pub(crate) struct Window {
    inst: Inst,
    memory: Rc<View>,
    /// The view of a parameter that it stands for.
    source: Rc<View>,
    access: Access,
}

impl Machine<'_, '_, '_> {
    pub(crate) fn open_window(
        &mut self,
        thread: &mut Thread,
        inst: Inst,
        source: Value,
    ) -> Outcome {
        let (root, actor, source) = (self.kernel.result(inst), thread.actor, thread.view(source));
        let is_first = self.block(actor.block).lives[root] == thread.lives[root];
        let windows = &mut self.block(actor.block).windows;
        if let Some(at) = windows.iter().position(|open| open.inst == inst).filter(|_| is_first) {
            if windows[at].source.matches(&source) {
                return Ok(());
            }
            let old = windows.remove(at);
            self.check_use(actor, &old.memory, Use::Write)?;
            self.write_back(actor, &old).map_err(|error| {
                error.with_note("the window moves, and all that it holds is written back")
            })?;
        }
        self.allocate(thread, root);
        if !is_first {
            return Ok(());
        }
        let Definition::Param(index) = self.kernel.definition(source.root) else {
            unreachable!("global memory is a parameter")
        };
        let (memory, access) = (thread.view(root), self.kernel.params()[index].access);
        if self.options.tpu_rules && source.is_wholly_outside() {
            let message =
                format!("a window lies wholly outside {}", describe(self.kernel, source.root));
            return Err(Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
                .with_note("a TPU pads only a last block that is partly inside its array")
                .with_help("make the grid smaller, or clamp the position with `min` and `max`"));
        }
        if access != Access::In {
            self.check_new_ground(actor.block, &source)?;
        }
        if access != Access::Out {
            let elements = self.load(self.site(inst, actor), &source)?;
            self.memory.write(&memory, &elements)?;
        }
        self.block(actor.block).windows.push(Window { inst, memory, source, access });
        Ok(())
    }

    pub(crate) fn close_windows(&mut self, block: BlockId) -> Outcome {
        let actor = Actor { block, thread: 0, warp: None, lane: None };
        let mut windows = std::mem::take(&mut self.block(block).windows);
        windows.sort_by_key(|window| window.memory.root);
        windows.iter().try_for_each(|window| {
            self.write_back(actor, window).map_err(|error| {
                let note =
                    format!("block {block:?} has ended, and all of its window is written back");
                error.at(self.kernel.span_of(window.inst).clone()).with_note(note)
            })
        })
    }

    fn write_back(
        &mut self,
        actor: Actor,
        Window { inst, memory, source, access }: &Window,
    ) -> Outcome {
        if *access == Access::In {
            return Ok(());
        }
        let elements = self.load(self.site(*inst, actor), memory)?;
        self.claim(actor.block, source)?;
        self.store(actor, source, &elements)
    }
}
