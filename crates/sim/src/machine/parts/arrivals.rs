//! The arrivals of one phase of an mbarrier.

use crate::lanes::Mask;
use crate::order::{Epoch, View};
use crate::words::Who;

/// What has counted towards one phase.
#[derive(Default)]
pub struct Arrivals {
    /// The latest by each set of lanes.
    pub plain: Vec<(Epoch, Mask)>,
    /// Bytes, or an asynchronous or remote arrival. Only a wait shows that those have come.
    pub has_others: bool,
    /// Whether a thread's arrival is ordered after a wait for the phase before, and the first that isn't.
    pub follows_wait: bool,
    pub early: Option<Who>,
}

impl Arrivals {
    pub fn add(&mut self, plain: Option<Epoch>, lanes: Mask) {
        let Some(epoch) = plain else { return self.has_others = true };
        self.plain.retain(|old| (old.0.actor, old.1) != (epoch.actor, lanes));
        self.plain.push((epoch, lanes));
    }

    pub fn clear(&mut self) {
        self.plain.clear();
        (self.has_others, self.follows_wait, self.early) = (false, false, None);
    }

    pub fn all_precede(&self, view: &View, lanes: Mask, now: u32) -> bool {
        let precedes = |&(epoch, arrived): &(Epoch, Mask)| {
            let own =
                if lanes.is_power_of_two() { view.knowing_own(epoch, now) & lanes } else { 0 };
            view.clocks(lanes).all(|clock| arrived & !(clock.known(epoch) | own) == 0)
        };
        !self.has_others && self.plain.iter().all(precedes)
    }
}
