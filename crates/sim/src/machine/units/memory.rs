//! Ordinary loads and stores.

use super::ordering::MemoryOrder;
use super::shared::SharedPort;
use crate::lanes::{self, Mask, Row};
use crate::machine::locate::Located;
use crate::machine::parts::delivery::Delivery;
use crate::machine::parts::findings::{Findings, is_group_scratch};
use crate::machine::parts::log::{Action, Global};
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warps::Warps;
use crate::machine::shapes::payload::{pack, unpack};
use crate::machine::step::{Arrays, At, Flow, Ran};
use crate::machine::undefined::Following;
use crate::marks::Mark;
use crate::program::{FirstStore, Ordering, Space, Transfer};
use crate::ptx::Ty;
use crate::shadow::{Effect, Event, Run, Shape};
use crate::tensor_map::BYTES;
use crate::words::Place;
use smallvec::SmallVec;
use smalti_diag::codes;
use std::collections::VecDeque;

/// The lanes whose indices differ from `lane` only in `bits`.
fn partners(lane: usize, bits: u8) -> Mask {
    lanes::mask_where(|other| (other ^ lane) & !usize::from(bits) == 0)
}

unit! {
    LoadStore {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        global: Global<'s>,
        flights: VecDeque<Delivery>,
        tally: Tally,
        findings: Findings<'s>,
        bytes: Vec<u8>,
        following: Following<'s>,
    }
}

impl<'s> LoadStore<'_, 's> {
    pub fn load(&mut self, at: At<'s>, transfer: Transfer, arrays: &Arrays) -> Ran<Flow> {
        let first = self.warps.locate(at, transfer.space, 0, transfer.offset, transfer.width())?;
        self.enter_group_scratch(at, &first);
        if first.lanes == at.lanes {
            return self.load_groups(at, transfer, &[first], arrays);
        }
        self.load_groups(at, transfer, &self.warps.locate_all(at, transfer)?, arrays)
    }

    /// In the driver's shared memory, cooperative groups rely on a shuffle to order a warp's lanes.
    /// Each of their collectives also has a `bar.warp.sync`, so this hides no race of the kernel's own.
    fn enter_group_scratch(&mut self, at: At, located: &Located) {
        if is_group_scratch(located.place, located.base) {
            let members = Row::splat(self.warps[at.warp].alive);
            MemoryOrder!(self).sync_lanes(at, at.lanes, &members);
        }
    }

    pub fn load_groups(
        &mut self,
        at: At,
        transfer: Transfer,
        groups: &[Located],
        arrays: &Arrays,
    ) -> Ran<Flow> {
        let width = transfer.width();
        if groups.iter().any(|located| self.global.is_stale(self.warps, located, width)) {
            return Ok(self.warps.park(at, Wait::Commit));
        }
        for located in groups {
            self.findings.profile(|recorder| recorder.access(self.warps, at, located, width));
            let mut unchecked = 0;
            match located.place {
                Place::Array(array) => {
                    self.cx.check_foreseen(at, array, Effect::Read)?;
                    if self.cx.setup.arrays[array].is_tracked {
                        let event = self.warps.located_event(at, Effect::Read, located, width);
                        match self.cx.setup.is_suspected(at.pc) {
                            true => unchecked = self.log_suspected_load(at, array, event, located),
                            false => self.log_load(at, array, event),
                        }
                    }
                }
                Place::Shared(rank) if self.cx.checks || rank != at.block => {
                    let event = self.warps.located_event(at, Effect::Read, located, width);
                    SharedPort!(self).touch_shared(rank, &event, &[], None)?;
                }
                _ => {}
            }
            self.following.follow(|it| {
                it.load(at, located, transfer);
                if unchecked != 0 {
                    it.distrust_results(At { lanes: unchecked, ..at });
                }
            });
            let warp = &mut self.warps[at.warp];
            let mut offsets = located.offsets;
            let memory: &[u8] = match located.place {
                Place::Array(array) => arrays[array],
                Place::Shared(rank) => &self.shared[rank].bytes,
                Place::Param => &self.cx.setup.params,
                Place::Const => &self.cx.setup.module.globals.constant_bytes,
                Place::Local | Place::Tensor(_) => {
                    offsets =
                        Row::from_fn(|lane| offsets[lane] + (lane * warp.local.len() / 32) as u32);
                    let is_unwritten = |lane: usize| {
                        let start = located.base as usize + offsets[lane] as usize;
                        warp.local_written[start..][..width as usize].contains(&false)
                    };
                    if !warp.local_written.is_empty()
                        && lanes::each(located.lanes).any(is_unwritten)
                    {
                        self.cx.setup.note_undefined();
                    }
                    &warp.local
                }
            };
            unpack(
                &mut warp.registers,
                at.results,
                located.lanes,
                transfer.ty,
                &memory[located.base as usize..],
                &offsets,
            );
        }
        Ok(Flow::Next)
    }

    /// Gives the lanes that it leaves out.
    #[cold]
    fn log_suspected_load(
        &mut self,
        at: At,
        array: usize,
        event: Event,
        located: &Located,
    ) -> Mask {
        let width = event.spread.as_ref().map_or(0, |it| u64::from(it.width));
        let bytes = |lane| located.start(lane) as u64..located.start(lane) as u64 + width;
        let unchecked = self.cx.setup.unchecked_lanes(&event, array, bytes);
        if unchecked != event.lanes {
            self.log_lanes(at, array, event, !unchecked);
        }
        unchecked
    }

    /// Logs a load as if only those of its lanes that are `kept` had run it.
    fn log_lanes(&mut self, at: At, array: usize, mut event: Event, kept: Mask) {
        if event.lanes & !kept != 0
            && let Some(all) = event.spread.take()
        {
            event.lanes &= kept;
            let offsets =
                Row::from_fn(|lane| all.offsets[lane] & lanes::ones_in(event.lanes, lane));
            event.spread =
                Some(self.warps.spreads.get(offsets, event.lanes, all.width, Shape::Lanes));
        }
        self.global.read(array, event, &[], self.warps.snapshot(at.warp));
    }

    fn log_load(&mut self, at: At, array: usize, event: Event) {
        // A shuffle may also hand the value to lanes that are on another path.
        let is_converged = self.warps[at.warp].paths.len() == 1;
        let store = self.cx.setup.program.checked_at_store.get(&at.pc);
        let Some(&store) = store.filter(|it| it.shuffled_across == 0 || is_converged) else {
            return self.global.read(array, event, &[], self.warps.snapshot(at.warp));
        };
        let loads = &mut self.warps[at.warp].unchecked_loads;
        loads.retain(|(_, _, old)| old.pc != at.pc || old.lanes & event.lanes == 0);
        loads.push((store, array, event));
    }

    /// Logs the loads whose values this store's lanes turn out to use.
    pub fn log_used_loads(&mut self, at: At) {
        if self.warps[at.warp].unchecked_loads.is_empty() {
            return;
        }
        let used = |store: FirstStore| match store.shuffled_across {
            0 => at.lanes,
            bits => lanes::each(at.lanes).fold(0, |all, lane| all | partners(lane, bits)),
        };
        let is_due = |(store, _, event): &mut (FirstStore, usize, Event)| {
            store.pc == at.pc && event.lanes & used(*store) != 0
        };
        let due: SmallVec<[_; 2]> =
            self.warps[at.warp].unchecked_loads.extract_if(.., is_due).collect();
        for (store, array, event) in due {
            self.log_lanes(at, array, event, used(store));
        }
    }

    pub fn store(&mut self, at: At<'s>, transfer: Transfer) -> Ran<Flow> {
        pack(&self.warps[at.warp].registers, &at.sources[2..], transfer.ty, self.bytes);
        let mut lanes = at.lanes;
        while lanes != 0 {
            let located = self.warps.locate(
                At { lanes, ..at },
                transfer.space,
                0,
                transfer.offset,
                transfer.width(),
            )?;
            // One address of local memory is another place in each lane.
            if let Some(&bits) = self.cx.setup.program.rounded_sums.get(&at.pc)
                && matches!(located.place, Place::Array(_) | Place::Shared(_))
            {
                let at = At { lanes: located.lanes, ..at };
                self.pick_one_rounding(at, bits, transfer.width() as usize);
            }
            self.enter_group_scratch(at, &located);
            self.store_located(at, &located, transfer.width())?;
            self.following.follow(|it| it.store(at, &located, transfer.ty));

            lanes &= !located.lanes;
        }
        Ok(Flow::Next)
    }

    /// Lanes that store one sum to one address all get the last one's bytes, which would win anyway.
    fn pick_one_rounding(&mut self, at: At, bits: u8, width: usize) {
        for lane in lanes::each(at.lanes) {
            let rivals = lanes::each(partners(lane, bits) & at.lanes);
            let rivals =
                rivals.filter(|&it| self.warps.wide(at, 0, it) == self.warps.wide(at, 0, lane));
            let last = rivals.last().unwrap_or(lane);
            let [own, winning] = [lane, last].map(|lane| lane * width..(lane + 1) * width);
            if self.bytes[own.clone()] == self.bytes[winning.clone()] {
                continue;
            }
            self.bytes.copy_within(winning, own.start);
            if self.cx.checks {
                self.findings.warn(
                    codes::DATA_RACE,
                    self.cx.who(At { lanes: 1 << lane | 1 << last, ..at }),
                    "lanes store different roundings of one sum to one address, and any may win",
                    "store the sum from one lane",
                );
            }
        }
    }

    /// Stores the payload in `self.bytes`.
    pub fn store_located(&mut self, at: At, located: &Located, width: u32) -> Ran {
        self.findings.profile(|recorder| recorder.access(self.warps, at, located, width));
        let warp = &mut self.warps[at.warp];
        if warp.paths.len() > 1
            && located.place != Place::Local
            && warp.is_awaited_at_barrier(self.cx.setup.program)
        {
            (warp.strayed, warp.stray_store) = (warp.strayed | at.lanes, at.pc);
        }
        match located.place {
            Place::Array(array) => {
                self.cx.check_foreseen(at, array, Effect::Write)?;
                let event = self.warps.located_event(at, Effect::Write, located, width);
                self.global.add(
                    array,
                    Action::Write,
                    event,
                    &[],
                    self.warps.snapshot(at.warp),
                    self.bytes,
                );
            }
            Place::Shared(rank) => {
                let event = self.warps.located_event(at, Effect::Write, located, width);
                SharedPort!(self).store_shared(rank, &event, self.bytes)?;
            }
            Place::Local => {
                let (stride, width) = (warp.local.len() / 32, width as usize);
                for lane in lanes::each(located.lanes) {
                    let start =
                        lane * stride + located.base as usize + located.offsets[lane] as usize;
                    warp.local[start..start + width]
                        .copy_from_slice(&self.bytes[lane * width..][..width]);
                    if !warp.local_written.is_empty() {
                        warp.local_written[start..start + width].fill(true);
                    }
                }
            }
            place => {
                let message = format!(
                    "`{}` writes {}, which is read-only",
                    self.cx.setup.mnemonic(at.pc),
                    self.cx.setup.byte(place, located.base)
                );
                return Err(self.cx.fault(
                    codes::ACCESS_OUT_OF_BOUNDS,
                    at,
                    message,
                    "copy the value to local memory first",
                ));
            }
        }
        Ok(())
    }

    pub fn zero_shared(&mut self, at: At, space: Space) -> Ran {
        for at in lanes::each(at.lanes).map(|lane| at.lane(lane)) {
            let size = self.warps.size_operand(at, 2, 8)?;
            let (rank, start) = self.warps.shared_address(at, space, 0, size.into(), 8)?;
            let event = self.warps.event(at, Effect::Write);
            SharedPort!(self).touch_shared(rank, &event, &[Run::new(start, size)], None)?;
            self.following.follow(|it| {
                it.fill(
                    at,
                    Place::Shared(rank),
                    start as usize..(start + size) as usize,
                    Mark::DEFINED,
                )
            });
            self.shared[rank].bytes[start as usize..][..size as usize].fill(0);
            self.tally.changes += 1;
        }
        Ok(())
    }

    pub fn replace_in_map(
        &mut self,
        at: At<'s>,
        space: Space,
        offset: u32,
        size: u32,
    ) -> Ran<Flow> {
        for lane in lanes::each(at.lanes) {
            self.cx.resolve(
                at.lane(lane),
                space,
                self.warps.wide(at, 0, lane),
                BYTES as u64,
                64,
            )?;
        }
        let ty = if size == 8 { Ty::B64 } else { Ty::B32 };
        let ordering = Ordering::WEAK;
        self.log_used_loads(at);
        self.store(at, Transfer { space, ty, count: 1, offset: offset as i32, ordering })
    }
}
