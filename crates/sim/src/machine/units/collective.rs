//! The instructions by which a warp's lanes exchange values.

use super::convergence::Convergence;
use super::ordering::MemoryOrder;
use crate::lanes::{self, ALL, Mask, Reg, Row};
use crate::machine::parts::findings::Findings;
use crate::machine::parts::operands::Party;
use crate::machine::parts::warps::Warps;
use crate::machine::shapes::exchange::{matching, reduce, shuffle, vote};
use crate::machine::step::{At, Flow, Ran};
use crate::machine::undefined::Following;
use crate::math::format::F32;
use crate::math::rounded::extreme;
use crate::program::{Collective, Op, Vote};
use crate::simd;
use smalti_diag::codes;

unit! {
    Collectives {
        warps: Warps<'s>,
        findings: Findings<'s>,
        following: Following<'s>,
    }
}

impl<'s> Collectives<'_, 's> {
    fn member_masks(&self, at: At) -> Ran<(Row, Mask)> {
        let last = at.sources.len() - 1;
        let masks = *self.warps.source(at, last);
        if at.sources[last].is_constant() && masks[0] == ALL {
            return Ok((masks, ALL));
        }
        if let Some(lane) = lanes::each(at.lanes).find(|&lane| !lanes::has(masks[lane], lane)) {
            let message = format!(
                "a lane runs `{}` with member mask {:#010x}, which leaves it out",
                self.cx.setup.mnemonic(at.pc),
                masks[lane]
            );
            return Err(self.cx.fault(
                codes::DIVERGENT_COLLECTIVE,
                at.lane(lane),
                message,
                "name exactly the lanes that run it",
            ));
        }
        Ok((masks, lanes::each(at.lanes).fold(0, |all, lane| all | masks[lane])))
    }

    pub fn collective(&mut self, at: At<'s>, collective: Collective) -> Ran<Flow> {
        let (mut masks, members) = self.member_masks(at)?;
        let Some(party) = Convergence!(self).gather(
            at,
            members,
            |op| matches!(op, Op::Warp(other) if *other == collective),
        ) else {
            return Ok(Flow::Reschedule);
        };
        let present = party.iter().fold(0, |all, at| all | at.lanes);
        for &other in &party[1..] {
            let own = self.warps.source(other, other.sources.len() - 1);
            lanes::each(other.lanes).for_each(|lane| masks[lane] = own[lane]);
        }
        let masks = Row::from_fn(|lane| masks[lane] & present);
        if self.cx.setup.suspects.shuffles_order
            && !matches!(collective, Collective::Sync | Collective::Elect)
        {
            MemoryOrder!(self).sync_lanes(at, present, &masks);
        }
        let (word, truth) = match collective {
            Collective::Sync => {
                MemoryOrder!(self).sync_lanes(at, present, &masks);
                return Ok(Convergence!(self).disperse(&party));
            }
            Collective::Shuffle(mode) => {
                let pooled: [Row; 3];
                let sources = if at.lanes == ALL {
                    [self.warps.source(at, 0), self.warps.source(at, 1), self.warps.source(at, 2)]
                } else {
                    pooled = [0, 1, 2].map(|index| self.warps.pooled(&party, index));
                    pooled.each_ref()
                };
                let (word, truth, strays) = simd::widest(
                    #[inline(always)]
                    || shuffle(mode, sources, &masks),
                );
                self.following.follow(|it| {
                    let own = Row::from_fn(|lane| lane as u32);
                    it.shuffle(&party, &shuffle(mode, [&own, sources[1], sources[2]], &masks).0)
                });
                if strays & present != 0 && self.cx.setup.follows_registers() {
                    self.cx.setup.note_undefined();
                }
                self.warn_of_stray_reads(&party, strays);
                (word, truth)
            }
            Collective::Vote(mode) => vote(mode, self.warps.pooled_predicate(&party, 0), &masks),
            Collective::Match { all } => matching(
                all,
                [0, at.sources.len() - 2].map(|index| self.warps.pooled(&party, index)),
                &masks,
            ),
            Collective::Reduce(combine, ty) => {
                reduce(&self.warps.pooled(&party, 0), &masks, |a, b| {
                    combine.element(ty, a.into(), b.into(), false) as u32
                })
            }
            Collective::ReduceF32 { greater, nan_wins } => {
                reduce(&self.warps.pooled(&party, 0), &masks, |a, b| {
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
        self.following.follow(|it| {
            if !matches!(collective, Collective::Shuffle(_)) {
                it.collective(&party, collective, &masks, self.warps.pooled_predicate(&party, 0))
            }
        });
        let only_truth = matches!(collective, Collective::Vote(mode) if mode != Vote::Ballot);
        for at in &party {
            let registers = &mut self.warps[at.warp].registers;
            let (words, predicates): (&[Reg], &[Reg]) =
                at.results.split_at(usize::from(!only_truth));
            words.iter().for_each(|&reg| registers.set(reg, at.lanes, &word));
            predicates.iter().for_each(|&reg| registers.set_predicate(reg, at.lanes, truth));
        }
        Ok(Convergence!(self).disperse(&party))
    }

    /// Not an error, since reductions often read such a value and then discard it.
    fn warn_of_stray_reads(&mut self, party: &Party, strays: Mask) {
        for &at in party.iter().filter(|at| at.lanes & strays != 0) {
            self.findings.warn(
                codes::DIVERGENT_COLLECTIVE,
                self.cx.who(At { lanes: at.lanes & strays, ..at }),
                "a shuffle reads a lane that has exited or isn't in its member mask, so its result is undefined",
                "run it in the lanes that it reads too, or don't use that result",
            );
        }
    }
}
