//! Places allocations and barriers in shared memory.
//!
//! Space is reused once its region has ended, but only among regions that one thread runs: two
//! threads may be in different regions at the same time. Barriers come after, and are never reused.
//! Last is each thread's scratch space for converting layouts.

use crate::Target;
use crate::copies::{SHARED_ALIGNMENT, shared_alignment};
use crate::layouts::SharedLayouts;
use crate::route::Routes;
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::Reach;
use smalti_ir::{EntitySet, Inst, Kernel, Op, Region, Value};

pub(crate) const BARRIER_BYTES: u32 = 8;

pub(crate) struct Allocation {
    offsets: FxHashMap<Value, u64>,
    /// Allocations whose bytes may have been used before.
    recycled: EntitySet<Value>,
    /// Where the threads' scratch space starts, and how much each has.
    scratch: (u64, u64),
    /// What each operation takes, to explain a total that is too large.
    sizes: Vec<(u64, Inst)>,
    total: u64,
}

impl Allocation {
    pub fn of(
        kernel: &Kernel,
        reach: &Reach,
        layouts: &SharedLayouts,
        target: Target,
    ) -> Result<Allocation, Diagnostic> {
        let mut allocator = Allocator {
            kernel,
            reach,
            layouts,
            allocation: Allocation {
                offsets: FxHashMap::default(),
                recycled: EntitySet::new(),
                scratch: (0, 0),
                sizes: Vec::new(),
                total: 0,
            },
        };
        allocator.region(kernel.body(), 0);
        for inst in kernel.walk() {
            if let Op::Barriers { count, .. } = *kernel.op(inst) {
                let bytes = count.unwrap_or(1) * BARRIER_BYTES;
                allocator.place(inst, allocator.allocation.total, bytes.into(), BARRIER_BYTES);
            }
        }
        allocator.allocation.check(kernel, target)?;
        Ok(allocator.allocation)
    }

    /// Gives each thread the scratch space that its largest conversion needs.
    pub fn add_scratch(
        &mut self,
        kernel: &Kernel,
        routes: &Routes,
        target: Target,
    ) -> Result<(), Diagnostic> {
        let needs = kernel.walk().filter_map(|inst| Some((routes.scratch_bytes(inst)?, inst)));
        let Some((bytes, inst)) = needs.max_by_key(|&(bytes, _)| bytes) else { return Ok(()) };
        let aligned = |bytes: u64| bytes.next_multiple_of(SHARED_ALIGNMENT.into());
        self.scratch = (aligned(self.total), aligned(bytes));
        let all_threads = self.scratch.1 * u64::from(kernel.threads);
        self.total = self.scratch.0 + all_threads;
        self.sizes.push((all_threads, inst));
        self.check(kernel, target)
    }

    fn check(&mut self, kernel: &Kernel, target: Target) -> Result<(), Diagnostic> {
        let (total, limit) = (self.total, u64::from(target.features().shared_bytes));
        if total <= limit {
            return Ok(());
        }
        let message =
            format!("a block needs {total} bytes of shared memory, but {target} has {limit}");
        let mut error = Diagnostic::error(codes::TOO_MUCH_SHARED_MEMORY, message);
        self.sizes.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let noteworthy = self.sizes[0].0 / 100;
        for &(bytes, inst) in self.sizes.iter().take(4).filter(|(bytes, _)| *bytes >= noteworthy) {
            let label = match kernel.op(inst) {
                op if op.rearranges() => {
                    format!("{bytes} bytes for `{}` to move elements between lanes", op.name())
                }
                _ => format!("{bytes} bytes for {}", kernel.ty(kernel.result(inst))),
            };
            error = error.with_label(kernel.span_of(inst).clone(), label);
        }
        Err(error
            .with_help(format!("free {} bytes, with fewer stages or smaller tiles", total - limit)))
    }

    /// Where the first thread's scratch space starts, and the bytes from one thread's to the next.
    pub fn scratch(&self) -> (u32, u32) {
        (self.scratch.0 as u32, self.scratch.1 as u32)
    }

    /// Where an allocation or a row of barriers starts, in bytes.
    pub fn offset(&self, root: Value) -> u32 {
        self.offsets[&root] as u32
    }

    pub fn is_recycled(&self, root: Value) -> bool {
        self.recycled.contains(root)
    }

    pub fn total_bytes(&self) -> u32 {
        self.total as u32
    }
}

struct Allocator<'a> {
    kernel: &'a Kernel,
    reach: &'a Reach,
    layouts: &'a SharedLayouts,
    allocation: Allocation,
}

impl Allocator<'_> {
    fn region(&mut self, region: Region, mut free: u64) {
        for &inst in self.kernel.insts(region) {
            if let Op::Smem { array } = self.kernel.op(inst) {
                let root = self.kernel.result(inst);
                if free < self.allocation.total || self.reach.is_in_loop(inst) {
                    self.allocation.recycled.insert(root);
                }
                let layout = self.layouts.of(root);
                let bytes = layout.size().saturating_mul(array.dtype.bytes() as u64);
                free = self.place(inst, free, bytes, shared_alignment(layout));
            }
            for inner in self.kernel.op(inst).regions() {
                self.region(inner, free);
                if self.reach.threads(inst).len() > 1 {
                    free = self.allocation.total;
                }
            }
        }
    }

    /// Returns where the allocation ends.
    fn place(&mut self, inst: Inst, free: u64, bytes: u64, alignment: u32) -> u64 {
        let start = free.checked_next_multiple_of(alignment.into()).unwrap_or(u64::MAX);
        let end = start.saturating_add(bytes);
        self.allocation.offsets.insert(self.kernel.result(inst), start);
        self.allocation.total = self.allocation.total.max(end);
        self.allocation.sizes.push((bytes, inst));
        end
    }
}
