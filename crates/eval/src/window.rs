//! Windows, which are Pallas's pipelined blocks: when each is filled from its parameter, and when
//! it is written back.

use crate::access::Accessor;
use crate::grid::BlockId;
use crate::hazard::Use;
use crate::in_flight::InFlight;
use crate::memory::Memory;
use crate::owners::Owners;
use crate::progress::Progress;
use crate::site::{Actor, Outcome, Site};
use crate::thread::Thread;
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Access, Definition, Inst, Kernel, Value};
use std::collections::BTreeMap;
use std::rc::Rc;

pub(crate) struct Windows<'a> {
    kernel: &'a Kernel,
    tpu_rules: bool,
    open: BTreeMap<BlockId, Vec<Window>>,
}

struct Window {
    inst: Inst,
    buffer: Rc<View>,
    /// The view of a parameter that it stands for.
    source: Rc<View>,
    access: Access,
}

impl<'a> Windows<'a> {
    pub fn new(kernel: &'a Kernel, tpu_rules: bool) -> Self {
        Windows { kernel, tpu_rules, open: BTreeMap::new() }
    }

    /// Runs a `window`. The first thread of the block to get there moves it.
    pub fn open<'m>(
        &mut self,
        site: Site,
        thread: &mut Thread,
        source: Value,
        memory: &mut Memory<'m, '_>,
        in_flight: &InFlight<'m>,
        owners: &mut Owners,
    ) -> Outcome {
        let (kernel, Site { inst, actor, .. }) = (self.kernel, site);
        let (root, source) = (kernel.result(inst), thread.view(source));
        let is_first = memory.lives(actor.block, root) == thread.lives(root);
        let windows = self.open.entry(actor.block).or_default();
        if let Some(at) = windows.iter().position(|open| open.inst == inst).filter(|_| is_first) {
            if windows[at].source.matches(&source) {
                return Ok(());
            }
            let old = windows.remove(at);
            in_flight.check_use(memory, actor, &old.buffer, Use::Write)?;
            memory.note(site, &old.buffer, Use::Write);
            let accessor = Accessor::new(kernel, site, memory, in_flight);
            old.write_back(actor.block, accessor, owners).map_err(|error| {
                error.with_note("the window moves, and all that it holds is written back")
            })?;
        }
        memory.allocate(&thread.allocate(root));
        if !is_first {
            return Ok(());
        }
        let Definition::Param(index) = kernel.definition(source.root) else {
            unreachable!("global memory is a parameter")
        };
        let (buffer, access) = (thread.view(root), kernel.params()[index].access);
        if self.tpu_rules && source.is_wholly_outside() {
            let message = format!("a window lies wholly outside {}", describe(kernel, source.root));
            return Err(Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
                .with_note("a TPU pads only a last block that is partly inside its array")
                .with_help("make the grid smaller, or clamp the position with `min` and `max`"));
        }
        if access != Access::In {
            owners.check_new_ground(actor.block, &source)?;
        }
        if access != Access::Out {
            let elements = Accessor::new(kernel, site, memory, in_flight).load(&source)?;
            memory.note(site, &buffer, Use::Write);
            memory.write(&buffer, &elements)?;
        }
        windows.push(Window { inst, buffer, source, access });
        Ok(())
    }

    /// Writes back the windows of a block that has ended.
    pub fn close<'m>(
        &mut self,
        block: BlockId,
        memory: &mut Memory<'m, '_>,
        in_flight: &InFlight<'m>,
        owners: &mut Owners,
        progress: &Progress,
    ) -> Outcome {
        let actor = Actor { block, thread: 0, warp: None, lane: None };
        let mut windows = self.open.remove(&block).unwrap_or_default();
        windows.sort_by_key(|window| window.buffer.root);
        windows.iter().try_for_each(|window| {
            let site = progress.site(window.inst, actor);
            let accessor = Accessor::new(self.kernel, site, memory, in_flight);
            window.write_back(block, accessor, owners).map_err(|error| {
                let note =
                    format!("block {block:?} has ended, and all of its window is written back");
                error.at(self.kernel.span_of(window.inst).clone()).with_note(note)
            })
        })
    }
}

impl Window {
    fn write_back(&self, block: BlockId, mut accessor: Accessor, owners: &mut Owners) -> Outcome {
        if self.access == Access::In {
            return Ok(());
        }
        let elements = accessor.load(&self.buffer)?;
        owners.claim(block, &self.source)?;
        accessor.store(&self.source, &elements)
    }
}
