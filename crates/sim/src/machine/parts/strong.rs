//! An atomic, or a strong load or store, as memory carries it out.

use crate::lanes;
use crate::machine::shapes::payload::Payload;
use crate::math::combine::Combine;
use crate::order::{Acquired, Locations, Published};
use crate::ptx::Ty;
use crate::shadow::{Effect, Event};

pub struct Strong {
    /// None for a load.
    pub combine: Option<Combine>,
    pub ty: Ty,
    pub published: Published,
    /// Whether what it reads and writes can order anything.
    pub synchronises: bool,
    /// Whether its thread needs the old values.
    pub waits: bool,
}

impl Strong {
    /// Runs the lanes in turn. `start` tells this memory's addresses from others in `locations`.
    pub fn apply(
        &self,
        event: &Event,
        payload: Payload,
        memory: &mut [u8],
        start: u64,
        locations: &mut Locations,
    ) -> Outcome {
        let (width, stride) = (payload.spread.width as usize, payload.data.len() / 32);
        let mut outcome =
            Outcome { old: vec![0; 32 * width], acquired: Acquired::default(), changed: false };
        for lane in lanes::each(event.lanes) {
            let (bytes, old) =
                (&mut memory[payload.range(lane)], &mut outcome.old[lane * width..][..width]);
            old.copy_from_slice(bytes);
            if let Some(combine) = self.combine {
                let is_global = start >> 40 != 0;
                combine.apply(self.ty, bytes, &payload.data[lane * stride..][..stride], is_global);
                outcome.changed |= bytes != old;
            }
        }
        if self.synchronises {
            let addresses =
                || lanes::each(event.lanes).map(|lane| start + payload.range(lane).start as u64);
            if self.waits {
                outcome.acquired =
                    locations.read(addresses(), (event.cluster, event.block), event.scope);
            }
            if event.writes() {
                locations.write(addresses(), &self.published, event.effect == Effect::Update);
            }
        }
        outcome
    }
}

pub struct Outcome {
    /// Laid out as a payload's data.
    pub old: Vec<u8>,
    pub acquired: Acquired,
    pub changed: bool,
}
