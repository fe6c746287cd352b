//! Moves marks between a warp's lanes.

use super::state::{DEFINED, Follower, MarkRow};
use crate::lanes::{self, Mask, Row};
use crate::machine::step::At;
use crate::marks::{Cause, Mark, Word};
use crate::program::{Collective, Vote};
use std::array::from_fn;

impl Follower<'_> {
    /// Each lane's own source `index`.
    fn pooled(&self, party: &[At], index: usize) -> MarkRow {
        let mut all = DEFINED;
        for &at in party {
            let own = self.source(at, index);
            lanes::each(at.lanes).for_each(|lane| all[lane] = own[lane]);
        }
        all
    }

    /// `from` has the lane that each reads, which is 32 or more if that one takes no part.
    pub fn shuffle(&mut self, party: &[At], from: &Row) {
        let [values, deltas, bounds] = [0, 1, 2].map(|index| self.pooled(party, index));
        let steering = |lane: usize| {
            Mark::any([&deltas[lane][0], &bounds[lane][0], &bounds[lane][1]]).computed()
        };
        for &at in party {
            let strays = at.lanes & lanes::mask_where(|lane| from[lane] >= 32);
            let absent = match strays {
                0 => Word::default(),
                lanes => [self.originate(At { lanes, ..at }, Cause::AbsentLane); 4],
            };
            let read = |lane: usize| values.get(from[lane] as usize).unwrap_or(&absent);
            self.set(at, 0, |lane| read(lane).map(|mark| steering(lane).or(mark)));
            (1..at.results.len()).for_each(|index| self.set(at, index, |lane| [steering(lane); 4]));
        }
    }

    /// Any but a shuffle. `masks` has each lane's members, and `ayes` the predicates of a vote.
    pub fn collective(&mut self, party: &[At], collective: Collective, masks: &Row, ayes: Mask) {
        let rows: Vec<_> =
            (0..party[0].sources.len() - 1).map(|it| self.pooled(party, it)).collect();
        let any = |lanes: Mask| {
            Mark::any(rows.iter().flat_map(|row| lanes::each(lanes).flat_map(|lane| &row[lane])))
        };
        let unsure = lanes::mask_where(|lane| any(1 << lane).is_undefined());
        let result = |lane: usize| match (collective, masks[lane]) {
            (Collective::Vote(Vote::Ballot), members) => from_fn(|byte| {
                any(members & 0xFF << (8 * byte)).with_bits((members & unsure).to_le_bytes()[byte])
            }),
            (Collective::Vote(Vote::Any), members) if members & !unsure & ayes != 0 => {
                Word::default()
            }
            (Collective::Vote(Vote::All), members) if members & !unsure & !ayes != 0 => {
                Word::default()
            }
            (_, members) => [any(members & unsure).computed(); 4],
        };
        for &at in party {
            (0..at.results.len()).for_each(|index| self.set(at, index, result));
        }
    }
}
