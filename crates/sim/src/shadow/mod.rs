//! Remembers who last touched each byte, and finds the accesses that nothing orders.
//!
//! Memory is cut into cells, as coarse as the accesses to each page allow. A cell holds only the
//! name of a *history*: its last write and the accesses since. Cells that were used alike share
//! one, so an access is checked once for each history that it meets, and then just renames cells.

mod check;
mod event;
mod history;
mod runs;
mod spread;

pub use check::{Conflict, Problem};
pub use event::{Access, Effect, Event, MapFence, Proxy, Unchanged};
pub use runs::{Run, merge_runs};
pub use spread::{Shape, Spread, Spreads};

use crate::order::Search;
use check::Checker;
use history::{EMPTY, Histories, History};
use smallvec::{SmallVec, smallvec};
use smalti_diag::Diagnostic;
use smalti_tensor::memory;

const PAGE_SHIFT: u32 = 10;
const PAGE: u64 = 1 << PAGE_SHIFT;

#[derive(Clone)]
struct Page {
    /// Each cell covers `1 << shift` bytes.
    shift: u32,
    cells: SmallVec<[History; 8]>,
}

impl Page {
    /// Renames the leading `runs` that are each one cell of this page with the history `old`, and
    /// gives the rest. They count from `origin`. A tensor core's operand has many such runs.
    #[inline(always)]
    fn rename_single_cells<'a>(
        &mut self,
        origin: u64,
        mut runs: &'a [Run],
        [old, new]: [History; 2],
    ) -> &'a [Run] {
        let (shift, cells) = (self.shift, &mut self.cells[..]);
        while let [run, rest @ ..] = runs {
            let start = origin.wrapping_add(run.start);
            let is_one_cell = run.length == 1 << shift && start & (run.length - 1) == 0;
            match cells.get_mut((start >> shift) as usize) {
                Some(cell) if is_one_cell && *cell == old => (*cell, runs) = (new, rest),
                _ => break,
            }
        }
        runs
    }

    #[cold]
    fn refine(&mut self, shift: u32) {
        let (count, by) = (self.cells.len(), self.shift - shift);
        self.cells.resize(count << by, EMPTY);
        for index in (0..count).rev() {
            let history = self.cells[index];
            self.cells[index << by..(index + 1) << by].fill(history);
        }
        self.shift = shift;
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Memory {
    /// Of a block that is alone in its cluster.
    #[default]
    Shared,
    /// Of the block with this rank, which others can reach.
    ClusterShared(u8),
    Global,
    Tensor,
}

/// What an access turned up, short of an error.
#[derive(Default)]
pub struct Remarks {
    /// The first byte that was read before anything wrote it.
    pub unwritten: Option<u64>,
    pub pedantic: Option<Box<Conflict>>,
    pub past: Option<Box<check::Past>>,
}

#[derive(Default)]
pub struct Shadow {
    memory: Memory,
    pages: Vec<Page>,
    histories: Histories,
    search: Search,
}

impl Shadow {
    pub fn new(memory: Memory) -> Shadow {
        Shadow { memory, ..Shadow::default() }
    }

    pub fn shared(rank: usize, blocks: usize) -> Shadow {
        Shadow::new(if blocks > 1 { Memory::ClusterShared(rank as u8) } else { Memory::Shared })
    }

    /// For an array of `bytes` in global memory.
    pub fn global(bytes: u64) -> Result<Shadow, Diagnostic> {
        let pages = memory::reserved(bytes.div_ceil(PAGE) as usize, "the simulator's race checks")?;
        Ok(Shadow { pages, ..Shadow::new(Memory::Global) })
    }

    /// About the most that recording `runs` allocates, since each may cut a page into single bytes.
    pub fn footprint(runs: &[Run]) -> usize {
        (runs.len() + 1) * PAGE as usize * size_of::<History>()
    }

    /// What its histories would add if their vectors doubled.
    pub fn growth(&self) -> usize {
        size_of_val(&self.histories.nodes[..]) + size_of_val(&self.histories.events[..])
    }

    pub fn clear(&mut self) {
        for page in &mut self.pages {
            page.shift = PAGE_SHIFT;
            page.cells.truncate(1);
            page.cells[0] = EMPTY;
        }
        self.histories.clear();
        self.search = Search::default();
    }

    /// Checks and records `event`, which covers `runs` from its base. They must not overlap.
    pub fn record(
        &mut self,
        event: &Event,
        runs: &[Run],
        access: Access,
    ) -> Result<Remarks, Box<Conflict>> {
        if self.histories.is_crowded(self.pages.len()) {
            self.histories.collect(&mut self.pages);
        }
        let pages = runs.last().map_or(0, |run| (event.base + run.end()).div_ceil(PAGE)) as usize;
        if self.pages.len() < pages {
            self.pages.resize(pages, Page { shift: PAGE_SHIFT, cells: smallvec![EMPTY] });
        }
        let Shadow { memory, histories, search, .. } = self;
        let mut checker = Checker::new(*memory, histories, search, event, access);
        // The last renaming that holds for any cell.
        let (mut old, mut new) = (History::MAX, EMPTY);
        let mut runs = runs;
        while let Some(run) = runs.split_off_first() {
            let (mut start, end) = (event.base + run.start, event.base + run.end());
            while start < end {
                let page_start = start & !(PAGE - 1);
                let (from, to) = (start - page_start, (end - page_start).min(PAGE));
                let page = &mut self.pages[(start >> PAGE_SHIFT) as usize];
                if (from | to).trailing_zeros() < page.shift {
                    page.refine((from | to).trailing_zeros());
                }
                let shift = page.shift;
                let cells = &mut page.cells[(from >> shift) as usize..(to >> shift) as usize];
                if cells.len() >= 8
                    && cells.iter().fold(0, |differ, cell| differ | (cell ^ old)) == 0
                {
                    cells.fill(new);
                } else {
                    for (index, cell) in cells.iter_mut().enumerate() {
                        if *cell == old {
                            *cell = new;
                            continue;
                        }
                        let first = start + ((index as u64) << shift);
                        let (next, is_general) =
                            checker.advance(*cell, first..first + (1 << shift))?;
                        if is_general {
                            (old, new) = (*cell, next);
                        }
                        *cell = next;
                    }
                }
                start = page_start + PAGE;
                if start >= end {
                    runs = page.rename_single_cells(
                        event.base.wrapping_sub(page_start),
                        runs,
                        [old, new],
                    );
                }
            }
        }
        Ok(checker.remarks)
    }

    pub fn is_unwritten(&self, address: u64) -> bool {
        let cell = |page: &Page| page.cells[((address % PAGE) >> page.shift) as usize];
        let history = self.pages.get((address / PAGE) as usize).map_or(EMPTY, cell);
        self.histories.nodes[history as usize].is_unwritten()
    }

    /// The plain write that a byte has its value from.
    pub fn last_write(&self, address: u64) -> Option<&Event> {
        let page = self.pages.get((address / PAGE) as usize)?;
        let history = page.cells[((address % PAGE) >> page.shift) as usize];
        self.histories.events.get(self.histories.nodes[history as usize].write as usize)
    }

    /// Of the first `size` bytes, the first that nothing has written, and how many such there are.
    pub fn unwritten(&self, size: u64) -> Option<(u64, u64)> {
        let cells = (0..).step_by(PAGE as usize).zip(&self.pages).flat_map(|(start, page)| {
            let bytes =
                move |cell: u64| start + (cell << page.shift)..start + ((cell + 1) << page.shift);
            let is_unwritten =
                |&(_, &cell): &(u64, &History)| self.histories.nodes[cell as usize].is_unwritten();
            (0..).zip(&page.cells).filter(is_unwritten).map(move |(cell, _)| bytes(cell))
        });
        let untouched = std::iter::once(self.pages.len() as u64 * PAGE..size);
        let gaps = cells.chain(untouched).filter(|gap| gap.start < size);
        gaps.map(|gap| (gap.start, gap.end.min(size) - gap.start))
            .reduce(|all, gap| (all.0, all.1 + gap.1))
    }

    /// Makes whole pages unwritten again.
    pub fn forget(&mut self, bytes: std::ops::Range<u64>) {
        let pages = self.pages.iter_mut().take((bytes.end / PAGE) as usize);
        pages.skip((bytes.start / PAGE) as usize).for_each(|page| page.cells.fill(EMPTY));
    }
}
