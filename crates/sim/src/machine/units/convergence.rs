//! Brings a warp's lanes together at an instruction, and moves them on.

use crate::lanes::{ALL, Mask};
use crate::machine::parts::operands::Party;
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Flow, Ran};
use crate::program::Op;

unit! {
    Convergence {
        warps: Warps<'s>,
    }
}

impl<'s> Convergence<'_, 's> {
    /// Makes the path wait unless all the warp's live lanes are on it.
    pub fn aligned(&mut self, at: At) -> Ran<Option<Flow>> {
        let warp = &self.warps[at.warp];
        let (idle, absent) = (warp.paths[at.path].lanes & !at.lanes, warp.alive & !at.lanes);
        if idle != 0 {
            return Err(self.cx.diverged(at, idle, "are turned off by its predicate"));
        }
        Ok((absent != 0).then(|| self.warps.park(at, Wait::Lanes(absent))))
    }

    /// Like `aligned`, for an instruction that needs all 32 lanes.
    pub fn whole_warp(&mut self, at: At) -> Ran<Option<Flow>> {
        match self.warps[at.warp].alive {
            _ if at.lanes == ALL => Ok(None),
            ALL => self.aligned(at),
            alive => Err(self.cx.diverged(at, !alive, "have exited or don't exist")),
        }
    }

    /// Gathers `members`, from this instruction and from others that are `alike`. None, with the
    /// path parked, if some are still on their way.
    pub fn gather(
        &mut self,
        at: At<'s>,
        members: Mask,
        alike: impl Fn(&Op) -> bool,
    ) -> Option<Party<'s>> {
        let (program, warp) = (self.cx.setup.program, &self.warps[at.warp]);
        let (mut party, mut absent) = (Party::from_buf([at]), members & warp.alive & !at.lanes);
        for (index, path) in warp.paths.iter().enumerate() {
            let instr = &program.code[path.pc as usize];
            if matches!(path.wait, Wait::Lanes(_)) && path.lanes & absent != 0 && alike(&instr.op) {
                let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
                party.push(At {
                    path: index,
                    pc: path.pc,
                    lanes: path.lanes,
                    results,
                    sources,
                    ..at
                });
                absent &= !path.lanes;
            }
        }
        if absent == 0 {
            return Some(party);
        }
        self.warps.shed_idle_lanes(at);
        self.warps.park(at, Wait::Lanes(absent));
        None
    }

    /// Moves a party past its instructions.
    pub fn disperse(&mut self, party: &Party) -> Flow {
        if party.len() == 1 {
            return Flow::Next;
        }
        for at in party {
            let path = &mut self.warps[at.warp].paths[at.path];
            (path.pc, path.wait) = (at.pc + 1, Wait::Ready);
        }
        Flow::Reschedule
    }
}
