//! The accesses that each lane makes: loads, stores, atomics, matrices and `cp.async`.

use super::{At, Tally};
use crate::address::{array_start, split_shared};
use crate::lanes::{self, ALL, Mask, Reg, Row};
use crate::machine::{Located, group, pack, unpack};
use crate::program::{Op, Scope, Space, Transfer};
use crate::recording::{SharedAccess, wavefronts};
use crate::simd;
use crate::timing::counts::Sectors;
use crate::timing::event::{Access, After, Event, Sync};
use crate::timing::gpu::{L1_BYTES, PASS_BYTES, SECTOR_BYTES};
use crate::timing::model::Memory;
use crate::timing::values::Values;
use smallvec::SmallVec;
use std::ops::Range;

/// The addresses in `rows`, in groups that are each in one memory.
fn groups(
    values: &Values,
    space: Space,
    rows: &[Reg],
    offset: i32,
    mut left: Mask,
) -> impl Iterator<Item = Located> {
    let rows = [0, 1].map(|index| values.registers.get(rows[index]));
    std::iter::from_fn(move || {
        let (located, _) = (left != 0).then(|| {
            simd::widest(
                #[inline(always)]
                || group(space, rows, offset, left),
            )
        })?;
        left &= !located.lanes;
        Some(located)
    })
}

/// The sectors that the lanes touch, as runs that are apart.
fn sectors_of(located: &Located, width: u32) -> SmallVec<[Range<u64>; 32]> {
    let mut runs = SmallVec::<[Range<u64>; 32]>::new();
    for lane in lanes::each(located.lanes) {
        let run = Sectors::covering(located.base + u64::from(located.offsets[lane]), width.into());
        match runs.last_mut() {
            Some(last) if (last.start..=last.end).contains(&run.start) => {
                last.end = last.end.max(run.end)
            }
            _ => runs.push(run),
        }
    }
    runs.sort_unstable_by_key(|run| run.start);
    runs.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
        touches
    });
    runs
}

impl Tally<'_> {
    /// Gives a load's results their values, where those are known.
    pub fn load(&mut self, values: &mut Values, transfer: Transfer, operands: &[Reg], lanes: Mask) {
        let (results, address) = operands.split_at(operands.len() - 2);
        let (width, mut known) = (transfer.width() as usize, 0);
        self.bytes.resize(32 * width, 0);
        for lane in lanes::each(lanes & !values.unknown(address)) {
            let address = values.registers.wide(address, lane).wrapping_add(transfer.offset as u64);
            let bytes = match self.model.memory(transfer.space, address) {
                // Another warp may change it at any time, as it does a flag that this one polls.
                Memory::Shared(..) if transfer.ordering.scope != Scope::Weak => None,
                Memory::Shared(rank, offset) => {
                    self.shared.get(rank).and_then(|it| it.read(offset as usize, width))
                }
                Memory::Array(array, _) if self.model.is_withheld(array) => {
                    self.wanted.insert(array);
                    None
                }
                memory => self.model.fixed(memory).and_then(|it| it.get(..width)),
            };
            if let Some(bytes) = bytes {
                self.bytes[lane * width..][..width].copy_from_slice(bytes);
                known |= 1 << lane;
            }
        }
        let offsets = Row::from_fn(|lane| (lane * width) as u32);
        unpack(&mut values.registers, results, known, transfer.ty, &self.bytes, &offsets);
        values.wrote(results, lanes, !known);
    }

    /// Keeps what the lanes store in shared memory, if `is_plain`. If not, those bytes become unknown.
    fn keep(
        &mut self,
        values: &Values,
        located: &Located,
        transfer: Transfer,
        sources: &[Reg],
        is_plain: bool,
    ) {
        let width = transfer.width() as usize;
        let known = if is_plain { located.lanes & !values.unknown(sources) } else { 0 };
        if known != 0 {
            pack(&values.registers, sources, transfer.ty, &mut self.bytes);
        }
        for lane in lanes::each(located.lanes) {
            let (rank, start) = split_shared(located.start(lane) as u32);
            match self.shared.get_mut(rank) {
                Some(image) if lanes::has(known, lane) => {
                    image.write(start as usize, &self.bytes[lane * width..][..width])
                }
                Some(image) => image.forget(start as usize, width),
                None => {}
            }
        }
    }

    /// Counts the passes over shared memory's banks.
    fn in_shared(&mut self, at: At, access: SharedAccess, located: &Located, width: u32) -> u16 {
        // A step nearly always repeats its pattern, and moving that by whole words changes nothing.
        let offsets = Row::from_fn(|lane| located.offsets[lane] + located.base as u32 % 4);
        let pattern = &mut self.patterns[at.index];
        let passes = match pattern {
            Some(last) if (last.0, last.1) == (offsets, located.lanes) => last.2,
            _ => {
                let passes =
                    wavefronts(access, 0, &offsets, located.lanes, width).wavefronts as u16;
                **pattern.get_or_insert_with(|| Box::new((offsets, 0, 0))) =
                    (offsets, located.lanes, passes);
                passes
            }
        };
        self.counts.shared += f64::from(passes);
        passes
    }

    /// Counts an access to an array. Gives the bytes that it touches, and those that go through L2.
    fn in_global(
        &mut self,
        at: At,
        array: usize,
        located: &Located,
        width: u32,
        is_cached: bool,
    ) -> [u32; 2] {
        let writes = matches!(at.step.instr.op, Op::Store(_) | Op::Atomic(..));
        let size = self.model.setup.arrays[array].size;
        let end = Sectors::covering(array_start(array), size).end;
        let (mut touched, mut moved) = (0, 0);
        for run in sectors_of(located, width).into_iter().filter(|run| run.end <= end) {
            let bytes = (run.end - run.start) * SECTOR_BYTES;
            touched += bytes;
            moved += match is_cached {
                // An earlier block may have left all of it in the first-level cache.
                true if size <= L1_BYTES => 0,
                true => self.cached[at.block].insert(run.clone()),
                false => bytes,
            };
            self.touch_sectors(array, run, writes);
        }
        match writes {
            true => self.counts.written += moved as f64,
            false => self.receive(moved as f64, moved as f64),
        }
        [touched as u32, moved as u32]
    }

    pub(super) fn receive(&mut self, read: f64, received: f64) {
        self.counts.read += read;
        self.counts.received += received;
    }

    pub(super) fn access(&mut self, at: At, values: &Values, transfer: Transfer) {
        let (op, width) = (&at.step.instr.op, transfer.width());
        let has_results = at.step.instr.results > 0;
        for located in groups(values, transfer.space, at.sources, transfer.offset, at.lanes) {
            let event = match self.model.memory(Space::Generic, located.base) {
                Memory::Shared(..) => {
                    let access = match op {
                        Op::Load(_) => SharedAccess::Load,
                        Op::Store(_) => SharedAccess::Plain,
                        _ => SharedAccess::Atomic,
                    };
                    if access != SharedAccess::Load && self.plan.reads_shared {
                        self.keep(
                            values,
                            &located,
                            transfer,
                            &at.sources[2..],
                            access == SharedAccess::Plain,
                        );
                    }
                    let kind = if has_results { Access::SharedLoad } else { Access::SharedStore };
                    Event::Access {
                        kind,
                        passes: self.in_shared(at, access, &located, width),
                        bytes: 0,
                    }
                }
                Memory::Array(array, _) => {
                    let is_cached =
                        matches!(op, Op::Load(_)) && transfer.ordering.scope <= Scope::Cta;
                    let [touched, bytes] = self.in_global(at, array, &located, width, is_cached);
                    let passes = touched.div_ceil(PASS_BYTES) as u16;
                    self.counts.shared += f64::from(passes);
                    let kind = match (has_results, at.step.is_needed) {
                        (false, _) => Access::GlobalStore,
                        (true, false) => Access::GlobalLoad,
                        (true, true) => Access::AwaitedLoad,
                    };
                    Event::Access { kind, passes, bytes }
                }
                _ => continue,
            };
            self.record(at.warp, event);
        }
    }

    /// `ldmatrix` or `stmatrix`, with a row of 16 bytes for each of eight lanes to a register.
    pub(super) fn matrices(&mut self, at: At, values: &Values, space: Space, registers: usize) {
        let (lanes, loads) =
            (at.lanes & ALL >> (32 - 8 * registers.clamp(1, 4)), at.step.instr.results > 0);
        for located in groups(values, space, at.sources, 0, lanes) {
            if let Some(image) = self.shared.get_mut(at.block).filter(|_| !loads) {
                let starts = lanes::each(located.lanes)
                    .map(|lane| split_shared(located.start(lane) as u32).1);
                starts.for_each(|start| image.forget(start as usize, 16));
            }
            let passes = self.in_shared(at, SharedAccess::Plain, &located, 16);
            let kind = if loads { Access::SharedLoad } else { Access::SharedStore };
            self.record(at.warp, Event::Access { kind, passes, bytes: 0 });
        }
    }

    pub(super) fn copy_async(&mut self, at: At, values: &Values, size: u32) {
        let lengths = values.registers.get(at.sources[4]);
        let reading = at.lanes & lanes::mask_where(|lane| lengths[lane] != 0);
        let is_cached = !self.model.setup.opcode(at.step.pc).contains(".cg");
        let (mut passes, mut bytes) = (0, 0);
        for from in groups(values, Space::Global, &at.sources[2..], 0, reading) {
            if let Memory::Array(array, _) = self.model.memory(Space::Global, from.base) {
                bytes += self.in_global(at, array, &from, size, is_cached)[1];
            }
        }
        for to in groups(values, Space::Shared, at.sources, 0, at.lanes) {
            passes += self.in_shared(at, SharedAccess::Plain, &to, size);
        }
        for lane in lanes::each(if self.plan.reads_shared { at.lanes } else { 0 }) {
            let from =
                self.model.memory(Space::Global, values.registers.wide(&at.sources[2..], lane));
            let (start, length) = (
                split_shared(values.word(at.sources[0], lane)).1 as usize,
                lengths[lane].min(size),
            );
            self.shared[at.block].write(start, &[0; 16][..size as usize]);
            self.land(at.block, start, length as usize, from);
        }
        self.record(at.warp, Event::Access { kind: Access::Copy, passes, bytes });
    }

    pub(super) fn store_async(
        &mut self,
        at: At,
        values: &Values,
        transfer: Transfer,
        is_plain: bool,
    ) {
        let space = transfer.space;
        for located in groups(values, space, at.sources, transfer.offset, at.lanes) {
            if self.plan.reads_shared {
                self.keep(values, &located, transfer, &at.sources[4..], is_plain);
            }
            let passes = self.in_shared(at, SharedAccess::Plain, &located, transfer.width());
            self.record(at.warp, Event::Access { kind: Access::SharedStore, passes, bytes: 0 });
        }
        for barrier in lanes::each(at.lanes).map(|lane| values.word(at.sources[2], lane)) {
            let bytes = -(transfer.width() as i32);
            self.sync(at.warp, Sync::Signal { barrier, arrivals: 0, bytes, after: After::Nothing });
        }
    }
}
