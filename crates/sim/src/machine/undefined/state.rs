//! The marks of one cluster, and the first reads of undefined bytes.

use super::detours::Detours;
use super::reuse::Reuse;
use crate::address::{LOCAL_START, SHARED_START};
use crate::lanes::{self, Reg};
use crate::machine::context::Context;
use crate::machine::step::At;
use crate::marks::{Cause, Mark, Word};
use crate::words::Place;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The marks of a register. A predicate has a word for each lane too, all of whose bytes are alike.
pub type MarkRow = [Word; 32];

pub const DEFINED: MarkRow = [[Mark::DEFINED; 4]; 32];

/// A [`Follower`], in the runs that have one.
#[derive(Default)]
pub struct Following<'s>(Option<Box<Follower<'s>>>);

impl<'s> Following<'s> {
    pub fn new(cx: Context<'s>) -> Following<'s> {
        Following(cx.setup.marks.as_ref().map(|_| Box::new(Follower::new(cx))))
    }

    pub fn get(&mut self) -> Option<&mut Follower<'s>> {
        self.0.as_deref_mut()
    }

    /// Runs `hook` if there is one, and keeps it out of the way if not.
    #[inline(always)]
    pub fn follow(&mut self, hook: impl FnOnce(&mut Follower)) {
        #[cold]
        #[inline(never)]
        fn run(follower: &mut Follower, hook: impl FnOnce(&mut Follower)) {
            hook(follower);
        }
        if let Some(follower) = &mut self.0 {
            run(follower, hook);
        }
    }
}

pub struct Follower<'s> {
    pub(super) cx: Context<'s>,
    /// By warp, and then by row.
    pub(super) registers: Vec<Vec<MarkRow>>,
    pub(super) detours: Detours,
    /// By warp, and then lane by lane.
    local: Vec<Vec<Mark>>,
    /// By block.
    shared: Vec<Vec<Mark>>,
    /// By block, and then column by column. Empty until it is first allocated.
    tensor: Vec<Vec<Mark>>,
    /// For each lane, what the present load's address adds to its results.
    pub(super) picked: [Mark; 32],
    pub(super) swaps: Vec<Swap>,
    pub reuse: Reuse,
    /// By block and [`cell`], the words that `tcgen05.cp` has put in tensor memory, or is about to.
    pub(super) copied: FxHashMap<(usize, usize), u32>,
}

/// One lane's compare-and-swap, whose outcome isn't known yet.
pub struct Swap {
    pub warp: usize,
    pub lane: usize,
    pub place: Place,
    pub start: usize,
    pub expected: Vec<u8>,
    pub marks: Vec<Mark>,
}

/// Where a word of tensor memory is among its marks.
pub fn cell(lane: u32, column: u32) -> usize {
    (column * 512 + lane * 4) as usize
}

impl<'s> Follower<'s> {
    fn new(cx: Context<'s>) -> Follower<'s> {
        let (setup, program) = (cx.setup, cx.setup.program);
        let mut rows = vec![[[Mark::UNWRITTEN; 4]; 32]; program.rows];
        program.specials.iter().for_each(|(reg, _)| rows[reg.index()] = DEFINED);
        // The driver sets up the bytes below the kernel's own.
        let mut shared = vec![Mark::DEFINED; SHARED_START as usize];
        shared.resize(setup.shared_end() as usize, Mark::UNWRITTEN);
        let local =
            if program.local_bytes > 0 { 32 * (LOCAL_START + program.local_bytes) } else { 0 };
        Follower {
            cx,
            registers: vec![rows; setup.warps_per_cluster()],
            local: vec![vec![Mark::UNWRITTEN; local as usize]; setup.warps_per_cluster()],
            shared: vec![shared; setup.blocks_per_cluster],
            tensor: vec![Vec::new(); setup.blocks_per_cluster],
            detours: Detours::default(),
            picked: [Mark::DEFINED; 32],
            swaps: Vec::new(),
            reuse: Reuse::new(setup.warps_per_cluster(), setup.blocks_per_cluster),
            copied: FxHashMap::default(),
        }
    }

    /// The mark of a value that the instruction makes undefined.
    pub(super) fn originate(&self, at: At, cause: Cause) -> Mark {
        self.cx
            .setup
            .with_marks(|marks| _ = marks.origins.entry(at.pc).or_insert((cause, self.cx.who(at))));
        Mark::made_at(at.pc)
    }

    /// The marks of a register, which the instruction's lanes read.
    pub(super) fn get(&self, at: At, reg: Reg) -> MarkRow {
        if reg.is_constant() {
            return DEFINED;
        }
        let mut row = self.registers[at.warp][reg.index()];
        for lane in lanes::each(at.lanes) {
            if row[lane].contains(&Mark::UNWRITTEN) {
                self.originate(at.lane(lane), Cause::Register);
                row[lane] = row[lane].map(|mark| mark.read_at(at.pc));
            }
        }
        row
    }

    pub(super) fn source(&self, at: At, index: usize) -> MarkRow {
        self.get(at, at.sources[index])
    }

    pub(super) fn is_defined(&self, warp: usize, reg: Reg) -> bool {
        reg.is_constant() || self.registers[warp][reg.index()] == DEFINED
    }

    /// The width of the register that an instruction's operand is, or is half of.
    pub(super) fn operand_bits(&self, at: At, operand: usize) -> u32 {
        let program = self.cx.setup.program;
        program.operand_bits[program.code[at.pc as usize].start as usize + operand].into()
    }

    /// Sets the marks of an operand in the instruction's lanes. Results come first among those. Nothing
    /// reads the bits above a narrow register, so they count as defined.
    pub(super) fn set(&mut self, at: At, operand: usize, word: impl Fn(usize) -> Word) {
        let (reg, bits) =
            (at.results.iter().chain(at.sources).nth(operand), self.operand_bits(at, operand));
        let Some(reg) = reg.filter(|reg| !reg.is_constant()) else { return };
        let row = &mut self.registers[at.warp][reg.index()];
        for lane in lanes::each(at.lanes) {
            row[lane] = word(lane);
            match bits {
                1 => row[lane] = [Mark::any(&row[lane]); 4],
                _ => row[lane][bits.div_ceil(8) as usize..].fill(Mark::DEFINED),
            }
        }
    }

    pub(super) fn define_results(&mut self, at: At) {
        (0..at.results.len()).for_each(|index| self.set(at, index, |_| Word::default()));
    }

    /// Gives `work` the marks of a memory, of which local memory is that of the first of the lanes.
    /// There are none for a memory that is always defined.
    pub(super) fn with_memory<T>(
        &mut self,
        at: At,
        place: Place,
        work: impl FnOnce(&mut [Mark]) -> T,
    ) -> T {
        match place {
            Place::Array(array) => self.cx.setup.with_marks(|marks| work(&mut marks.arrays[array])),
            Place::Shared(rank) => work(&mut self.shared[rank]),
            Place::Tensor(rank) => {
                self.tensor[rank].resize(cell(0, 512), Mark::UNWRITTEN);
                work(&mut self.tensor[rank])
            }
            Place::Local => {
                let size = self.local[at.warp].len() / 32;
                work(&mut self.local[at.warp][lanes::first(at.lanes) * size..][..size])
            }
            Place::Param | Place::Const => work(&mut []),
        }
    }

    /// Reads as many marks as `to` has, from `start` on.
    pub(super) fn read(&mut self, at: At, place: Place, start: usize, to: &mut [Mark]) {
        self.with_memory(at, place, |marks| match marks.get(start..start + to.len()) {
            Some(from) => to.copy_from_slice(from),
            None => to.fill(Mark::DEFINED),
        });
        self.reuse.hide(at.warp, place, start, to);
        if let Some(first) = to.iter().position(|&mark| mark == Mark::UNWRITTEN) {
            self.originate(at, Cause::Unwritten(place, (start + first) as u64));
            to.iter_mut().for_each(|mark| *mark = mark.read_at(at.pc));
        }
    }

    pub(super) fn write(&mut self, at: At, place: Place, start: usize, from: &[Mark]) {
        self.change(at, place, start..start + from.len(), |to| to.copy_from_slice(from));
    }

    pub fn fill(&mut self, at: At, place: Place, bytes: Range<usize>, mark: Mark) {
        self.change(at, place, bytes, |to| to.fill(mark));
    }

    fn change(&mut self, at: At, place: Place, bytes: Range<usize>, set: impl Fn(&mut [Mark])) {
        let emptied = self.reuse.note_write(at.warp, place, &bytes);
        self.with_memory(at, place, |marks| {
            emptied.into_iter().for_each(|byte| marks[byte] = Mark::UNWRITTEN);
            marks.get_mut(bytes).into_iter().for_each(set)
        });
    }
}
