//! Goes on after a conflict, without letting it hide others.
//!
//! A write usually stands for all that came before it, so it starts a new history. That fails for the
//! accesses that it raced with, and for all of them if its own races may be allowed. Those stay in
//! the history, with their writes marked as overwritten.

use super::{Checker, Conflict};
use crate::order::Stream;
use crate::shadow::history::{EMPTY, EventId, History};
use crate::shadow::{Effect, Event, Proxy};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smalti_diag::codes;

/// How many accesses of each instruction stay in a history that is rebuilt.
const KEPT_PER_INSTRUCTION: u8 = 8;
/// Every block may add to a racy byte's history, and each checks all of it. So it is cut at this length.
const LONG: usize = 96;

/// Events, newest first, and whether each is in conflict.
type Judged = SmallVec<[(EventId, bool); 16]>;

/// What one access has gone past.
#[derive(Default)]
pub struct Past {
    /// One for each earlier instruction and problem.
    pub conflicts: Vec<Conflict>,
    /// The last history that was rebuilt, which the next cell most likely needs too.
    rebuilt: Option<(Judged, bool, History)>,
    /// The marked copy of each write that it has overwritten.
    overwritten: FxHashMap<EventId, EventId>,
}

/// An access by a thread itself. Whatever follows it also follows all that its thread knew, and
/// it has no problem but a lack of order.
fn is_ordinary(event: &Event) -> bool {
    event.epoch.actor.stream == Stream::Thread && event.proxy == Proxy::Generic
}

impl Checker<'_> {
    /// Takes the outcome of checking `old`. Gives the next history, unless it is the usual one.
    #[cold]
    pub(super) fn go_past(
        &mut self,
        checked: Result<(), Box<Conflict>>,
        old: History,
    ) -> Result<Option<History>, Box<Conflict>> {
        let event = self.judge.event;
        let keeps_all = event.is_allowed && event.is_plain_write() && is_ordinary(event);
        let mut judged = match checked {
            Err(conflict) if !self.judge.access.goes_on => return Err(conflict),
            Err(_) => self.judge_all(old),
            Ok(()) if keeps_all => self.histories.events_of(old).map(|id| (id, false)).collect(),
            Ok(()) => return Ok(None),
        };
        let overwrites = event.is_plain_write() && !self.judge.is_twin;
        let has_raced = judged.iter().any(|it| it.1);
        let others =
            judged.iter().filter(|it| !self.histories.events[it.0 as usize].is_plain_write());
        if !(if overwrites { has_raced || keeps_all } else { has_raced && others.count() >= LONG })
        {
            return Ok(None);
        }
        let mut counts: SmallVec<[_; 8]> = SmallVec::new();
        judged.retain(|&mut (id, conflicts)| {
            let earlier = &self.histories.events[id as usize];
            let key = (earlier.pc, conflicts);
            let index = counts.iter().position(|it: &(_, u8)| it.0 == key).unwrap_or_else(|| {
                counts.push((key, 0));
                counts.len() - 1
            });
            counts[index].1 = counts[index].1.saturating_add(1);
            let is_recent = counts[index].1 <= KEPT_PER_INSTRUCTION;
            match overwrites {
                true => is_recent && (conflicts || keeps_all),
                false => is_recent || earlier.is_plain_write(),
            }
        });
        Ok(Some(self.rebuild(judged, overwrites)))
    }

    /// Notes every conflict with a history, where `check` stops at the first.
    fn judge_all(&mut self, history: History) -> Judged {
        let Checker { histories, judge, remarks, .. } = self;
        let (event, mut past) = (judge.event, remarks.past.take().unwrap_or_default());
        let events = || histories.events_of(history).map(|id| (id, &histories.events[id as usize]));
        // Other cells with this history can add no conflict of another kind, unless it is a store.
        judge.is_general = is_ordinary(event) && !event.is_plain_write();
        let is_generally = judge.is_general;
        let writes = || events().map(|it| it.1).filter(|it| it.is_plain_write());
        let is_read = event.effect == Effect::Read;
        // Every block may have stored one value here, and there is nothing new to learn from them.
        let mut last = None;
        let is_known = |it: &Event| {
            last.replace(it.pc) == Some(it.pc) || histories.raced.contains(&[event.pc, it.pc])
        };
        let is_old_news = is_read && is_ordinary(event) && writes().all(is_known);
        // They all stored the same value, so one of them is enough for a read.
        let follows_a_write =
            is_read && !is_old_news && writes().any(|it| judge.against(it, remarks).is_ok());
        judge.is_general = is_generally && (judge.is_general || !follows_a_write);

        let mut conflicts = |earlier: &Event| {
            if earlier.is_plain_write() && (follows_a_write || is_old_news) {
                return is_old_news;
            }
            let is_noted = |it: &Conflict| it.earlier.0.pc == earlier.pc;
            let may_skip = is_ordinary(event) && !earlier.is_plain_write();
            if may_skip && past.conflicts.iter().any(is_noted) {
                return true;
            }
            let was_general = judge.is_general;
            let Err(conflict) = judge.against(earlier, remarks) else { return false };
            // An overwritten value needs no fence.
            if earlier.is_overwritten && conflict.problem.code() != codes::DATA_RACE {
                return false;
            }
            judge.is_general = was_general;
            if !past.conflicts.iter().any(|it| is_noted(it) && it.problem == conflict.problem) {
                past.conflicts.push(*conflict);
            }
            true
        };
        let judged = events().map(|(id, earlier)| (id, conflicts(earlier))).collect();
        histories.raced.extend(past.conflicts.iter().map(|it| [event.pc, it.earlier.0.pc]));
        remarks.past = Some(past);
        judged
    }

    /// The history of `kept` and then the access itself.
    fn rebuild(&mut self, kept: Judged, overwrites: bool) -> History {
        let (histories, past) = (&mut *self.histories, self.remarks.past.get_or_insert_default());
        if let Some((known, did_overwrite, history)) = &past.rebuilt
            && (known, *did_overwrite) == (&kept, overwrites)
        {
            return *history;
        }
        let mut history = EMPTY;
        for &(mut id, _) in kept.iter().rev() {
            if overwrites && histories.events[id as usize].is_plain_write() {
                id = *past.overwritten.entry(id).or_insert_with(|| {
                    let write = histories.events[id as usize].clone();
                    histories.events.push(Event { is_overwritten: true, ..write });
                    histories.events.len() as EventId - 1
                });
            }
            history = histories.push(history, id);
        }
        history = histories.push(history, self.id);
        past.rebuilt = Some((kept, overwrites, history));
        history
    }
}
