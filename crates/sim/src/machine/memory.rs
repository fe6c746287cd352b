//! Ordinary loads and stores.

use super::locate::Located;
use super::log::{Action, Payload, Standpoint};
use super::warp::Wait;
use super::{Arrays, At, Cluster, Flow, Ran, barrier};
use crate::address::SHARED_START;
use crate::lanes::{self, Mask, Reg, Registers, Row};
use crate::math::combine::Combine;
use crate::math::simd;
use crate::order::{Epoch, Stream};
use crate::program::{FirstStore, Scope, Space, Transfer};
use crate::ptx::Ty;
use crate::report::{Place, Who};
use crate::shadow::{Access, Effect, Event, Proxy, Remarks, Run, Shape, Unchanged};
use smallvec::SmallVec;
use smalti_diag::codes;

/// Reads each lane's values of type `ty` from its offset in `memory`.
pub fn unpack(
    registers: &mut Registers,
    results: &[Reg],
    lanes: Mask,
    ty: Ty,
    memory: &[u8],
    offsets: &Row,
) {
    simd::widest(
        #[inline(always)]
        || {
            let unused = 32 - ty.bits().min(32);
            let kept = if ty.is_signed() { !0 } else { u32::MAX >> unused };
            let extend = |value: u32| ((value << unused) as i32 >> unused) as u32 & kept;
            for (index, &reg) in results.iter().enumerate() {
                let row = match ty.bytes() {
                    1 => Row::from_fn(|lane| extend(memory[offsets[lane] as usize + index].into())),
                    2 => {
                        let halves = &memory.as_chunks().0[index..];
                        Row::from_fn(|lane| {
                            extend(u16::from_le_bytes(halves[offsets[lane] as usize / 2]).into())
                        })
                    }
                    _ => {
                        let words = &memory.as_chunks().0[index..];
                        Row::from_fn(|lane| u32::from_le_bytes(words[offsets[lane] as usize / 4]))
                    }
                };
                registers.set(reg, lanes, &row);
            }
        },
    );
}

/// Lays values of type `ty` out as a [`Payload`]'s data.
pub fn pack(registers: &Registers, sources: &[Reg], ty: Ty, data: &mut Vec<u8>) {
    fn interleave<const SIZE: usize>(registers: &Registers, sources: &[Reg], data: &mut [u8]) {
        let data = data.as_chunks_mut::<SIZE>().0;
        for (index, &reg) in sources.iter().enumerate() {
            for (values, word) in data.chunks_exact_mut(sources.len()).zip(registers.get(reg).0) {
                values[index].copy_from_slice(&word.to_le_bytes()[..SIZE]);
            }
        }
    }
    data.resize(32 * sources.len() * ty.bytes().min(4) as usize, 0);
    match ty.bytes() {
        1 => interleave::<1>(registers, sources, data),
        2 => interleave::<2>(registers, sources, data),
        _ => interleave::<4>(registers, sources, data),
    }
}

/// The lanes whose indices differ from `lane` only in `bits`.
fn partners(lane: usize, bits: u8) -> Mask {
    lanes::mask_where(|other| (other ^ lane) & !usize::from(bits) == 0)
}

fn is_group_scratch(place: Place, offset: u64) -> bool {
    matches!(place, Place::Shared(_)) && offset < SHARED_START.into()
}

impl<'s> Cluster<'s> {
    /// An ordinary access by the instruction's lanes, from address zero.
    pub(super) fn event(&self, at: At, effect: Effect) -> Event {
        Event {
            cluster: self.index,
            block: at.block as u8,
            warp: at.warp as u16,
            lanes: at.lanes,
            pc: at.pc,
            epoch: Epoch::new(Stream::Thread, at.warp, self.warps[at.warp].time),
            effect,
            scope: Scope::Weak,
            proxy: Proxy::Generic,
            is_presumed: false,
            is_allowed: self.setup.allowed.names(at.pc),
            is_overwritten: false,
            depth: 0,
            base: 0,
            spread: None,
        }
    }

    pub(super) fn located_event(
        &mut self,
        at: At,
        effect: Effect,
        located: &Located,
        width: u32,
    ) -> Event {
        let spread = Some(self.spread(located, width, Shape::Lanes));
        Event { lanes: located.lanes, base: located.base, spread, ..self.event(at, effect) }
    }

    pub(super) fn locate_all(&self, at: At, transfer: Transfer) -> Ran<SmallVec<[Located; 1]>> {
        let (mut groups, mut lanes) = (SmallVec::new(), at.lanes);
        while lanes != 0 {
            let located = self.locate(
                At { lanes, ..at },
                transfer.space,
                0,
                transfer.offset,
                transfer.width(),
            )?;
            lanes &= !located.lanes;
            groups.push(located);
        }
        Ok(groups)
    }

    pub(super) fn load(&mut self, at: At<'s>, transfer: Transfer, arrays: &Arrays) -> Ran<Flow> {
        if transfer.ordering.scope != Scope::Weak {
            return self.strong(at, transfer, None, arrays);
        }
        let first = self.locate(at, transfer.space, 0, transfer.offset, transfer.width())?;
        self.enter_group_scratch(at, &first);
        if first.lanes == at.lanes {
            return self.load_groups(at, transfer, &[first], arrays);
        }
        self.load_groups(at, transfer, &self.locate_all(at, transfer)?, arrays)
    }

    /// In the driver's shared memory, cooperative groups rely on a shuffle to order a warp's lanes.
    /// Each of their collectives also has a `bar.warp.sync`, so this hides no race of the kernel's own.
    fn enter_group_scratch(&mut self, at: At, located: &Located) {
        if is_group_scratch(located.place, located.base) {
            self.sync_lanes(at, at.lanes, &Row::splat(self.warps[at.warp].alive));
        }
    }

    pub(super) fn is_stale(&mut self, located: &Located, width: u32) -> bool {
        let Place::Array(array) = located.place else { return false };
        self.log.may_be_stale() && self.setup.arrays[array].is_written && {
            let spread = self.spread(located, width, Shape::Lanes);
            self.log.is_stale(array, located.base, &spread.runs)
        }
    }

    pub(super) fn load_groups(
        &mut self,
        at: At,
        transfer: Transfer,
        groups: &[Located],
        arrays: &Arrays,
    ) -> Ran<Flow> {
        let width = transfer.width();
        if groups.iter().any(|located| self.is_stale(located, width)) {
            return Ok(self.park(at, Wait::Commit));
        }
        for located in groups {
            self.profile_access(at, located, width);
            match located.place {
                Place::Array(array) => {
                    self.check_foreseen(at, array, Effect::Read)?;
                    if self.setup.arrays[array].is_tracked {
                        let event = self.located_event(at, Effect::Read, located, width);
                        self.log_load(at, array, event);
                    }
                }
                Place::Shared(rank) if self.checks || rank != at.block => {
                    let event = self.located_event(at, Effect::Read, located, width);
                    self.touch_shared(rank, &event, &[], None)?;
                }
                _ => {}
            }
            let warp = &mut self.warps[at.warp];
            let mut offsets = located.offsets;
            let memory: &[u8] = match located.place {
                Place::Array(array) => arrays[array],
                Place::Shared(rank) => &self.blocks[rank].shared,
                Place::Param => &self.setup.params,
                Place::Const => &self.setup.module.globals.constant_bytes,
                Place::Local | Place::Tensor(_) => {
                    offsets =
                        Row::from_fn(|lane| offsets[lane] + (lane * warp.local.len() / 32) as u32);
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

    fn log_load(&mut self, at: At, array: usize, event: Event) {
        // A shuffle may also hand the value to lanes that are on another path.
        let is_converged = self.warps[at.warp].paths.len() == 1;
        let store = self.setup.program.checked_at_store.get(&at.pc);
        let Some(&store) = store.filter(|it| it.shuffled_across == 0 || is_converged) else {
            return self.log(array, Action::Read, event, &[], self.standpoint(at.warp));
        };
        let loads = &mut self.warps[at.warp].unchecked_loads;
        loads.retain(|(_, _, old)| old.pc != at.pc || old.lanes & event.lanes == 0);
        loads.push((store, array, event));
    }

    /// Logs the loads whose values this store's lanes turn out to use.
    fn log_used_loads(&mut self, at: At) {
        let used = |store: FirstStore| match store.shuffled_across {
            0 => at.lanes,
            bits => lanes::each(at.lanes).fold(0, |all, lane| all | partners(lane, bits)),
        };
        let is_due = |(store, _, event): &mut (FirstStore, usize, Event)| {
            store.pc == at.pc && event.lanes & used(*store) != 0
        };
        let due: SmallVec<[_; 2]> =
            self.warps[at.warp].unchecked_loads.extract_if(.., is_due).collect();
        for (store, array, mut event) in due {
            if event.lanes & !used(store) != 0
                && let Some(all) = event.spread.take()
            {
                event.lanes &= used(store);
                let offsets =
                    Row::from_fn(|lane| all.offsets[lane] & lanes::ones_in(event.lanes, lane));
                event.spread =
                    Some(self.spreads.get(offsets, event.lanes, all.width, Shape::Lanes));
            }
            self.log(array, Action::Read, event, &[], self.standpoint(at.warp));
        }
    }

    pub(super) fn store(&mut self, at: At<'s>, transfer: Transfer) -> Ran<Flow> {
        if !self.warps[at.warp].unchecked_loads.is_empty() {
            self.log_used_loads(at);
        }
        if transfer.ordering.scope != Scope::Weak {
            return self.strong(at, transfer, Some(Combine::Exchange), &[]);
        }
        pack(&self.warps[at.warp].registers, &at.sources[2..], transfer.ty, &mut self.bytes);
        let mut lanes = at.lanes;
        while lanes != 0 {
            let located = self.locate(
                At { lanes, ..at },
                transfer.space,
                0,
                transfer.offset,
                transfer.width(),
            )?;
            // One address of local memory is another place in each lane.
            if let Some(&bits) = self.setup.program.rounded_sums.get(&at.pc)
                && matches!(located.place, Place::Array(_) | Place::Shared(_))
            {
                let at = At { lanes: located.lanes, ..at };
                self.pick_one_rounding(at, bits, transfer.width() as usize);
            }
            self.enter_group_scratch(at, &located);
            self.store_located(at, &located, transfer.width())?;
            lanes &= !located.lanes;
        }
        Ok(Flow::Next)
    }

    /// Lanes that store one sum to one address all get the last one's bytes, which would win anyway.
    fn pick_one_rounding(&mut self, at: At, bits: u8, width: usize) {
        for lane in lanes::each(at.lanes) {
            let rivals = lanes::each(partners(lane, bits) & at.lanes);
            let rivals = rivals.filter(|&it| self.wide(at, 0, it) == self.wide(at, 0, lane));
            let last = rivals.last().unwrap_or(lane);
            let [own, winning] = [lane, last].map(|lane| lane * width..(lane + 1) * width);
            if self.bytes[own.clone()] == self.bytes[winning.clone()] {
                continue;
            }
            self.bytes.copy_within(winning, own.start);
            if self.checks {
                self.warn(
                    codes::DATA_RACE,
                    self.who(At { lanes: 1 << lane | 1 << last, ..at }),
                    "lanes store different roundings of one sum to one address, and any may win",
                    "store the sum from one lane",
                );
            }
        }
    }

    /// Stores the payload in `self.bytes`.
    pub(super) fn store_located(&mut self, at: At, located: &Located, width: u32) -> Ran {
        self.profile_access(at, located, width);
        let warp = &mut self.warps[at.warp];
        if warp.paths.len() > 1
            && located.place != Place::Local
            && warp.is_awaited_at_barrier(self.setup.program)
        {
            (warp.strayed, warp.stray_store) = (warp.strayed | at.lanes, at.pc);
        }
        match located.place {
            Place::Array(array) => {
                self.check_foreseen(at, array, Effect::Write)?;
                let event = self.located_event(at, Effect::Write, located, width);
                self.log(array, Action::Write, event, &[], self.standpoint(at.warp));
            }
            Place::Shared(rank) => {
                let event = self.located_event(at, Effect::Write, located, width);
                self.store_shared(rank, &event)?;
            }
            Place::Local => {
                let (stride, width) = (warp.local.len() / 32, width as usize);
                for lane in lanes::each(located.lanes) {
                    let start =
                        lane * stride + located.base as usize + located.offsets[lane] as usize;
                    warp.local[start..start + width]
                        .copy_from_slice(&self.bytes[lane * width..][..width]);
                }
            }
            place => {
                let message = format!(
                    "`{}` writes {}, which is read-only",
                    self.setup.mnemonic(at.pc),
                    self.setup.byte(place, located.base)
                );
                return Err(self.fault(
                    codes::ACCESS_OUT_OF_BOUNDS,
                    at,
                    message,
                    "copy the value to local memory first",
                ));
            }
        }
        Ok(())
    }

    /// Checks an event with a spread, and stores the payload in `self.bytes`.
    pub(super) fn store_shared(&mut self, rank: usize, event: &Event) -> Ran {
        let Some(spread) = &event.spread else { return Ok(()) };
        self.enter_shared(rank, event, &spread.runs, None)?;
        let (block, warp) = (&mut self.blocks[rank], &self.warps[usize::from(event.warp)]);
        let payload = Payload { spread, base: event.base, data: &self.bytes };
        let mut recorded = Ok(Remarks::default());
        if self.checks {
            let unchanged: Unchanged = &|bytes| payload.is_unchanged(&block.shared, bytes);
            let access = Access {
                view: &warp.view,
                now: warp.time,
                pedantic: self.setup.pedantic,
                goes_on: self.setup.goes_on,
                unchanged: Some(unchanged),
                at_tensor_fence: None,
                map_fences: &[],
            };
            recorded = block.shadow.record(event, &spread.runs, access);
            block.stale.touch(event, &spread.runs);
        }
        let remarks =
            self.findings.passed.pass_conflicts(self.setup, recorded, Place::Shared(rank))?;
        self.tally.changes += u64::from(payload.store(&mut block.shared));
        if self.checks
            && let Some(collision) = payload.collision(&block.shared)
        {
            self.pass_collision(event, rank, collision)?;
        }
        self.take_remarks(remarks, Place::Shared(rank), event);
        Ok(())
    }

    /// Checks and records an access to shared memory. It covers `runs`, unless it has a spread.
    /// `from` is for an operation that was issued earlier.
    pub(super) fn touch_shared(
        &mut self,
        rank: usize,
        event: &Event,
        runs: &[Run],
        from: Option<&Standpoint>,
    ) -> Ran {
        let runs = event.spread.as_ref().map_or(runs, |spread| &spread.runs);
        self.enter_shared(rank, event, runs, from)?;
        if !self.checks {
            return Ok(());
        }
        let warp = &self.warps[usize::from(event.warp)];
        let (view, now) = from.map_or((&warp.view, warp.time), |from| (&from.view, from.now));
        let access = Access {
            view,
            now,
            pedantic: self.setup.pedantic,
            goes_on: self.setup.goes_on,
            unchanged: None,
            at_tensor_fence: None,
            map_fences: &[],
        };
        let place = Place::Shared(rank);
        let recorded = self.blocks[rank].shadow.record(event, runs, access);
        let mut remarks = self.pass_conflicts(recorded, place)?;
        remarks.unwritten =
            remarks.unwritten.and_then(|first| self.excuse_skipped(rank, event, runs, first));
        remarks.unwritten = remarks.unwritten.or(self.blocks[rank].stale.touch(event, runs));
        self.take_remarks(remarks, place, event);
        Ok(())
    }

    /// The checks that don't concern the bytes' history.
    fn enter_shared(
        &mut self,
        rank: usize,
        event: &Event,
        runs: &[Run],
        from: Option<&Standpoint>,
    ) -> Ran {
        if event.writes()
            && event.proxy != Proxy::Neither
            && !self.blocks[rank].mbarriers.is_empty()
        {
            self.overwrite_mbarriers(rank, event, runs);
        }
        if self.checks && event.epoch.actor.stream != Stream::Barrier && !event.is_presumed {
            self.expose_deliveries(rank, event.base, runs)?;
        }
        let warp = usize::from(event.warp);
        if rank == warp / self.setup.warps_per_block {
            return Ok(());
        }
        let view = from.map_or(&self.warps[warp].view, |from| &from.view);
        let when = if self.blocks[rank].live_warps == 0 {
            "after that block has ended"
        } else if self.checks && view.phase(event.lanes, barrier::started_slot(rank)) == 0 {
            "before that block is known to have started"
        } else {
            let visitors = &mut self.blocks[rank].visitors;
            let key = |it: &Event| (it.epoch.actor, it.lanes, it.is_allowed.then_some(it.pc));
            visitors.retain(|old| key(old) != key(event));
            visitors.push(event.clone());
            return Ok(());
        };
        self.peer_not_running(rank, event, when)
    }

    pub(super) fn author(&self, event: &Event) -> Who {
        Who { cluster: self.index, warp: event.warp.into(), lanes: event.lanes, pc: event.pc }
    }

    pub(super) fn peer_not_running(&mut self, rank: usize, event: &Event, when: &str) -> Ran {
        self.pass(codes::PEER_BLOCK_NOT_RUNNING, [event.pc; 2], |it| {
            let (name, peer) = (it.setup.mnemonic(event.pc), it.setup.block_name(it.index, rank));
            let message = format!("`{name}` uses the shared memory of {peer} {when}");
            let help = "synchronise the cluster before the first such access and after the last";
            it.setup.fault(codes::PEER_BLOCK_NOT_RUNNING, it.author(event), message, help)
        })
    }

    pub(super) fn take_remarks(&mut self, remarks: Remarks, place: Place, event: &Event) {
        if let Some(conflict) = remarks.pedantic {
            self.setup.warn_of(&conflict, place, &mut self.findings.warnings);
        }
        // Each warp of a cooperative group clears its own bit of the driver's barrier word.
        let is_reset = |address| event.effect == Effect::Update && is_group_scratch(place, address);
        if let Some(address) = remarks.unwritten.filter(|_| self.findings.fault.is_none())
            && !is_reset(address)
            && !self.setup.puts_off_undefined()
        {
            self.pass_or_note(codes::UNINITIALIZED_READ, [event.pc; 2], |it| {
                it.setup.unwritten_read(event, place, address)
            });
        }
    }

    pub(super) fn zero_shared(&mut self, at: At, space: Space) -> Ran {
        for at in lanes::each(at.lanes).map(|lane| at.lane(lane)) {
            let size = self.size_operand(at, 2, 8)?;
            let (rank, start) = self.shared_address(at, space, 0, size.into(), 8)?;
            self.touch_shared(
                rank,
                &self.event(at, Effect::Write),
                &[Run::new(start, size)],
                None,
            )?;
            self.blocks[rank].shared[start as usize..][..size as usize].fill(0);
            self.tally.changes += 1;
        }
        Ok(())
    }

    /// The first lane's source `index`, which must be a multiple of `unit`.
    pub(super) fn size_operand(&self, at: At, index: usize, unit: u32) -> Ran<u32> {
        let size = self.source(at, index)[lanes::first(at.lanes)];
        if size.is_multiple_of(unit) {
            return Ok(size);
        }
        let message = format!(
            "`{}` needs a size that is a multiple of {unit}, and is given {size}",
            self.setup.mnemonic(at.pc)
        );
        Err(self.fault(
            codes::MISALIGNED_ACCESS,
            at,
            message,
            "pad the data, or move the rest with ordinary loads and stores",
        ))
    }
}
