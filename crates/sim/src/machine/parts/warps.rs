//! The cluster's warps, and the events that their instructions make.

use super::warp::{Wait, Warp};
use crate::lanes::{self, ALL};
use crate::machine::context::{Context, Issuer, Snapshot};
use crate::machine::locate::Located;
use crate::machine::step::{At, Flow, Ran};
use crate::order::{Clock, Epoch, Stream};
use crate::program::{Pc, Scope};
use crate::shadow::{Effect, Event, Proxy, Shape, Spread, Spreads};
use crate::simd;
use smalti_diag::codes;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Block by block.
pub struct Warps<'s> {
    pub(super) cx: Context<'s>,
    pub(super) warps: Vec<Warp<'s>>,
    pub blocks: Vec<Exits>,
    pub spreads: Spreads,
}

/// How far a block is from its end.
pub struct Exits {
    pub live_warps: usize,
    /// All that the warps which have exited did.
    pub departed: Clock,
}

impl<'s> Deref for Warps<'s> {
    type Target = [Warp<'s>];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.warps
    }
}

impl DerefMut for Warps<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.warps
    }
}

impl<'s> Warps<'s> {
    pub fn new(cx: Context<'s>) -> Warps<'s> {
        let warp = |index| Warp::new(cx.setup, index, Vec::new(), Vec::new());
        let warps = (0..cx.setup.warps_per_cluster()).map(warp).collect();
        Warps { cx, warps, blocks: Vec::new(), spreads: Spreads::default() }
    }

    pub fn start(&mut self, cx: Context<'s>) {
        let setup = cx.setup;
        self.cx = cx;
        self.warps.iter_mut().for_each(|warp| warp.start(setup, cx.index));
        self.blocks.clear();
        let block = || Exits { live_warps: setup.warps_per_block, departed: cx.new_clock() };
        self.blocks.resize_with(setup.blocks_per_cluster, block);
    }

    pub fn note_departure(&mut self, warp: usize) {
        let (block, warp) = (warp / self.cx.setup.warps_per_block, &self.warps[warp]);
        warp.view.release(ALL, warp.time, &mut self.blocks[block].departed);
    }

    /// Makes the instruction's whole path wait.
    pub fn park(&mut self, at: At, wait: Wait) -> Flow {
        self.warps[at.warp].paths[at.path].wait = wait;
        Flow::Reschedule
    }

    /// Lets the lanes that the guard turned off go on alone.
    pub fn shed_idle_lanes(&mut self, at: At) {
        let warp = &mut self.warps[at.warp];
        warp.divert(at.path, warp.paths[at.path].lanes & !at.lanes, at.pc + 1);
    }

    pub fn wake_block(&mut self, block: usize, is_due: impl Fn(Wait) -> bool) {
        for warp in self.cx.warps_of(block) {
            self.warps[warp].wake(&is_due);
        }
    }

    #[cold]
    pub fn bad_call(&self, at: At, is_recursive: bool) -> smalti_diag::Diagnostic {
        let lane = lanes::first(at.lanes);
        if is_recursive {
            let message = "the simulator doesn't model recursion, which this indirect call starts";
            let help = "use a loop in its place";
            return self.cx.fault(codes::UNSUPPORTED_PTX, at.lane(lane), message, help);
        }
        let [low, high] = [0, 1].map(|index| u64::from(self.source(at, index)[lane]));
        let message = format!(
            "`call` is given {:#x}, which is no function of this module that it may call",
            high << 32 | low
        );
        let help = "set the pointer in device code, to a function of the same prototype";
        self.cx.fault(codes::INVALID_OPERAND_VALUE, at.lane(lane), message, help)
    }

    pub fn branch_table(&mut self, at: At, targets: &[Pc]) -> Ran<Flow> {
        let indices = *self.source(at, 0);
        if let Some(lane) =
            lanes::each(at.lanes).find(|&lane| indices[lane] as usize >= targets.len())
        {
            let message = format!(
                "`brx.idx` has {} targets, and is given index {}",
                targets.len(),
                indices[lane]
            );
            return Err(self.cx.fault(
                codes::INVALID_OPERAND_VALUE,
                at.lane(lane),
                message,
                "check the index before the branch",
            ));
        }
        self.shed_idle_lanes(at);
        let mut left = at.lanes;
        while left != 0 {
            let index = indices[lanes::first(left)];
            let same = left & lanes::mask_where(|lane| indices[lane] == index);
            self.warps[at.warp].divert(at.path, same, targets[index as usize]);
            left &= !same;
        }
        Ok(Flow::Reschedule)
    }

    pub fn snapshot(&self, warp: usize) -> Snapshot {
        Snapshot { view: self.warps[warp].view.clone(), now: self.warps[warp].time }
    }

    /// Starts an asynchronous operation, which comes after all that its thread has done so far.
    pub fn issuer(&mut self, at: At) -> Issuer {
        let issuer = Issuer { who: self.cx.who(at), from: self.snapshot(at.warp) };
        self.warps[at.warp].tick();
        issuer
    }

    /// An ordinary access by the instruction's lanes, from address zero.
    pub fn event(&self, at: At, effect: Effect) -> Event {
        Event {
            cluster: self.cx.index,
            block: at.block as u8,
            warp: at.warp as u16,
            lanes: at.lanes,
            pc: at.pc,
            epoch: Epoch::new(Stream::Thread, at.warp, self.warps[at.warp].time),
            effect,
            scope: Scope::Weak,
            proxy: Proxy::Generic,
            is_presumed: false,
            is_allowed: self.cx.setup.allowed.names(at.pc),
            is_overwritten: false,
            depth: 0,
            base: 0,
            spread: None,
        }
    }

    pub fn located_event(
        &mut self,
        at: At,
        effect: Effect,
        located: &Located,
        width: u32,
    ) -> Event {
        let spread = Some(self.spread(located, width, Shape::Lanes));
        Event { lanes: located.lanes, base: located.base, spread, ..self.event(at, effect) }
    }

    pub fn spread(&mut self, located: &Located, width: u32, shape: Shape) -> Arc<Spread> {
        simd::widest(
            #[inline(always)]
            || self.spreads.get(located.offsets, located.lanes, width, shape),
        )
    }

    /// The instruction that some of a path's lanes logged, if the path still waits at it.
    pub fn awaiting(&self, event: &Event) -> (At<'s>, bool) {
        let (program, warp) = (self.cx.setup.program, usize::from(event.warp));
        let instr = &program.code[event.pc as usize];
        let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
        let path = self.warps[warp]
            .paths
            .iter()
            .position(|path| path.wait == Wait::Reply && path.lanes & event.lanes != 0);
        let block = warp / self.cx.setup.warps_per_block;
        (
            At {
                warp,
                block,
                path: path.unwrap_or(0),
                pc: event.pc,
                lanes: event.lanes,
                results,
                sources,
            },
            path.is_some(),
        )
    }
}
