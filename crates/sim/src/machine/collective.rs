//! Brings a warp's lanes together, and runs the instructions that they exchange values with.

use super::warp::{Wait, Warp};
use super::{At, Cluster, Flow, Ran};
use crate::lanes::{self, ALL, Mask, POISON, Reg, Row, blend, ones_if};
use crate::math::format::F32;
use crate::math::rounded::extreme;
use crate::math::simd;
use crate::program::{Collective, Op, Program, Shuffle, Vote};
use crate::report::ranges;
use smallvec::SmallVec;
use smalti_diag::{Diagnostic, codes};

/// The lanes that meet at an instruction. Those of the running path come first. The others have
/// waited at instructions of the same kind elsewhere.
pub type Party<'s> = SmallVec<[At<'s>; 1]>;

impl Warp<'_> {
    pub fn is_awaited_at_barrier(&self, program: &Program) -> bool {
        self.paths.iter().any(|path| {
            matches!(path.wait, Wait::Lanes(_))
                && matches!(program.code[path.pc as usize].op, Op::Barrier { aligned: true, .. })
        })
    }
}

impl<'s> Cluster<'s> {
    pub(super) fn only_part_runs(&self, at: At, missing: Mask, why: &str) -> String {
        let first = at.warp % self.setup.warps_per_block * 32;
        let threads = ranges(lanes::each(missing).map(|lane| first + lane));
        format!(
            "only part of a warp runs `{}`: threads {threads} {why}",
            self.setup.mnemonic(at.pc)
        )
    }

    #[cold]
    pub(super) fn diverged(&self, at: At, missing: Mask, why: &str) -> Diagnostic {
        let message = self.only_part_runs(at, missing, why);
        self.fault(
            codes::DIVERGENT_COLLECTIVE,
            at,
            message,
            "move it out of the condition, or make the condition the same for the whole warp",
        )
    }

    /// Makes the path wait unless all the warp's live lanes are on it.
    pub(super) fn aligned(&mut self, at: At) -> Ran<Option<Flow>> {
        let warp = &self.warps[at.warp];
        let (idle, absent) = (warp.paths[at.path].lanes & !at.lanes, warp.alive & !at.lanes);
        if idle != 0 {
            return Err(self.diverged(at, idle, "are turned off by its predicate"));
        }
        Ok((absent != 0).then(|| self.park(at, Wait::Lanes(absent))))
    }

    /// Like `aligned`, for an instruction that needs all 32 lanes.
    pub(super) fn whole_warp(&mut self, at: At) -> Ran<Option<Flow>> {
        match self.warps[at.warp].alive {
            _ if at.lanes == ALL => Ok(None),
            ALL => self.aligned(at),
            alive => Err(self.diverged(at, !alive, "have exited or don't exist")),
        }
    }

    /// Gathers `members`, from this instruction and from others that are `alike`. None, with the
    /// path parked, if some are still on their way.
    pub(super) fn gather(
        &mut self,
        at: At<'s>,
        members: Mask,
        alike: impl Fn(&Op) -> bool,
    ) -> Option<Party<'s>> {
        let (program, warp) = (self.setup.program, &self.warps[at.warp]);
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
        self.shed_idle_lanes(at);
        self.park(at, Wait::Lanes(absent));
        None
    }

    /// Moves a party past its instructions.
    pub(super) fn disperse(&mut self, party: &Party) -> Flow {
        if party.len() == 1 {
            return Flow::Next;
        }
        for at in party {
            let path = &mut self.warps[at.warp].paths[at.path];
            (path.pc, path.wait) = (at.pc + 1, Wait::Ready);
        }
        Flow::Reschedule
    }

    /// Each lane's own source `index`, and poison for the lanes outside the party.
    fn pooled(&self, party: &Party, index: usize) -> Row {
        let mut row = Row::splat(POISON);
        for &at in party {
            lanes::each(at.lanes).for_each(|lane| row[lane] = self.source(at, index)[lane]);
        }
        row
    }

    pub(super) fn pooled_predicate(&self, party: &Party, index: usize) -> Mask {
        party.iter().fold(0, |all, &at| all | (self.source(at, index)[0] & at.lanes))
    }

    fn member_masks(&self, at: At) -> Ran<(Row, Mask)> {
        let last = at.sources.len() - 1;
        let masks = *self.source(at, last);
        if at.sources[last].is_constant() && masks[0] == ALL {
            return Ok((masks, ALL));
        }
        if let Some(lane) = lanes::each(at.lanes).find(|&lane| !lanes::has(masks[lane], lane)) {
            let message = format!(
                "a thread runs `{}` with member mask {:#010x}, which leaves it out",
                self.setup.mnemonic(at.pc),
                masks[lane]
            );
            return Err(self.fault(
                codes::DIVERGENT_COLLECTIVE,
                at.lane(lane),
                message,
                "name exactly the lanes that run it",
            ));
        }
        Ok((masks, lanes::each(at.lanes).fold(0, |all, lane| all | masks[lane])))
    }

    pub(super) fn collective(&mut self, at: At<'s>, collective: Collective) -> Ran<Flow> {
        let (mut masks, members) = self.member_masks(at)?;
        let Some(party) =
            self.gather(at, members, |op| matches!(op, Op::Warp(other) if *other == collective))
        else {
            return Ok(Flow::Reschedule);
        };
        let present = party.iter().fold(0, |all, at| all | at.lanes);
        for &other in &party[1..] {
            let own = self.source(other, other.sources.len() - 1);
            lanes::each(other.lanes).for_each(|lane| masks[lane] = own[lane]);
        }
        let masks = Row::from_fn(|lane| masks[lane] & present);
        let (word, truth) = match collective {
            Collective::Sync => {
                self.sync_lanes(at, present, &masks);
                return Ok(self.disperse(&party));
            }
            Collective::Shuffle(mode) => {
                let pooled: [Row; 3];
                let sources = if at.lanes == ALL {
                    [self.source(at, 0), self.source(at, 1), self.source(at, 2)]
                } else {
                    pooled = [0, 1, 2].map(|index| self.pooled(&party, index));
                    pooled.each_ref()
                };
                let (word, truth, strays) = simd::widest(
                    #[inline(always)]
                    || shuffle(mode, sources, &masks),
                );
                self.warn_of_stray_reads(&party, strays);
                (word, truth)
            }
            Collective::Vote(mode) => vote(mode, self.pooled_predicate(&party, 0), &masks),
            Collective::Match { all } => matching(
                all,
                [0, at.sources.len() - 2].map(|index| self.pooled(&party, index)),
                &masks,
            ),
            Collective::Reduce(combine, ty) => reduce(&self.pooled(&party, 0), &masks, |a, b| {
                combine.element(ty, a.into(), b.into(), false) as u32
            }),
            Collective::ReduceF32 { greater, nan_wins } => {
                reduce(&self.pooled(&party, 0), &masks, |a, b| {
                    F32.nearest(extreme(
                        F32.decode(a.into()),
                        F32.decode(b.into()),
                        greater,
                        nan_wins,
                    )) as u32
                })
            }
            Collective::Elect if masks[0] == ALL => (Row::splat(0), 1),
            Collective::Elect => {
                let leaders = Row::from_fn(|lane| masks[lane].trailing_zeros());
                (leaders, lanes::mask_where(|lane| leaders[lane] == lane as u32))
            }
        };
        let only_truth = matches!(collective, Collective::Vote(mode) if mode != Vote::Ballot);
        for at in &party {
            let registers = &mut self.warps[at.warp].registers;
            let (words, predicates): (&[Reg], &[Reg]) =
                at.results.split_at(usize::from(!only_truth));
            words.iter().for_each(|&reg| registers.set(reg, at.lanes, &word));
            predicates.iter().for_each(|&reg| registers.set_predicate(reg, at.lanes, truth));
        }
        Ok(self.disperse(&party))
    }

    /// Not an error, since reductions often read such a value and then discard it.
    fn warn_of_stray_reads(&mut self, party: &Party, strays: Mask) {
        for &at in party.iter().filter(|at| at.lanes & strays != 0) {
            self.warn(
                codes::DIVERGENT_COLLECTIVE,
                self.who(At { lanes: at.lanes & strays, ..at }),
                "a shuffle reads a lane that has exited or isn't in its member mask, so its result is undefined",
                "run it in the lanes that it reads too, or don't use that result",
            );
        }
    }

    /// Orders memory among the lanes that name each other.
    pub(super) fn sync_lanes(&mut self, at: At, mut lanes: Mask, masks: &Row) {
        while self.checks && lanes != 0 {
            let (mut clock, warp) = (self.new_clock(), &mut self.warps[at.warp]);
            let members = masks[lanes::first(lanes)] | 1 << lanes::first(lanes);
            let (widened, now) = (warp.widen(members), warp.tick());
            warp.view.release(widened, now, &mut clock);
            warp.view_mut().replace(widened, &clock);
            lanes &= !members;
        }
    }
}

/// The results, the lanes whose source is in range, and those whose source isn't in their mask.
#[inline(always)]
fn shuffle(mode: Shuffle, [values, deltas, bounds]: [&Row; 3], masks: &Row) -> (Row, Mask, Mask) {
    let [up, down, butterfly] =
        [Shuffle::Up, Shuffle::Down, Shuffle::Butterfly].map(|it| ones_if(it == mode));
    let (mut sources, mut valid) = (Row::splat(0), Row::splat(0));
    for lane in 0..32 {
        let (own, delta, segment) = (lane as u32, deltas[lane] & 31, bounds[lane] >> 8 & 31);
        let bound = blend(segment, own, bounds[lane] & 31) as i32;
        let moved = blend(up, own.wrapping_sub(delta), own.wrapping_add(delta));
        let from =
            blend(up | down, moved, blend(butterfly, own ^ delta, blend(segment, own, delta)));
        valid[lane] = blend(up, ones_if(from as i32 >= bound), ones_if(from as i32 <= bound));
        sources[lane] = blend(valid[lane], from, own);
    }
    let named = Row::from_fn(|lane| ones_if(masks[lane] >> (sources[lane] & 31) & 1 != 0));
    let shuffled =
        Row::from_fn(|lane| blend(named[lane], values[sources[lane] as usize & 31], POISON));
    (
        shuffled,
        lanes::mask_where(|lane| valid[lane] != 0),
        lanes::mask_where(|lane| named[lane] == 0),
    )
}

fn vote(mode: Vote, ayes: Mask, masks: &Row) -> (Row, Mask) {
    let ballots = Row::from_fn(|lane| ayes & masks[lane]);
    let passes = lanes::mask_where(|lane| match mode {
        Vote::Any => ballots[lane] != 0,
        Vote::Uniform if ballots[lane] == 0 => true,
        _ => ballots[lane] == masks[lane],
    });
    (ballots, passes)
}

fn matching(all: bool, [low, high]: [Row; 2], masks: &Row) -> (Row, Mask) {
    let equals = |lane: usize| {
        lanes::mask_where(|other| (low[other], high[other]) == (low[lane], high[lane]))
    };
    let matches = Row::from_fn(|lane| masks[lane] & equals(lane));
    let unanimous = lanes::mask_where(|lane| matches[lane] == masks[lane]);
    (
        Row::from_fn(|lane| if all && !lanes::has(unanimous, lane) { 0 } else { matches[lane] }),
        unanimous,
    )
}

fn reduce(values: &Row, masks: &Row, combine: impl Fn(u32, u32) -> u32) -> (Row, Mask) {
    let mut results = Row::splat(0);
    for lane in 0..32 {
        results[lane] = match lane.checked_sub(1).filter(|&before| masks[before] == masks[lane]) {
            Some(before) => results[before],
            None => {
                lanes::each(masks[lane]).map(|member| values[member]).reduce(&combine).unwrap_or(0)
            }
        };
    }
    (results, 0)
}
