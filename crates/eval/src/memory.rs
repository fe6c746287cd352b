//! Global, shared and tensor memory, and accumulators: their bytes, and which of them are defined.
//!
//! Reads and writes here take effect at once, whatever is in flight. `access` checks that first.

use crate::aliases::Aliases;
use crate::element::{Element, Undefined, all_bits};
use crate::grid::BlockId;
use crate::hazard::Use;
use crate::history::History;
use crate::report::Report;
use crate::site::{Actor, Outcome, Site};
use crate::tile::element;
use crate::undefined::{Cause, Origins};
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Access, BinaryOp, Definition, Kernel, Op, SecondaryMap, Value, Verified};
use smalti_tensor::memory;
use smalti_tensor::number::{read_element, write_element};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const UNDEFINED: &str = "the evaluator's record of undefined values";

pub(crate) struct Memory<'a, 'b> {
    kernel: &'a Kernel,
    /// For each parameter of each device.
    buffers: &'a mut [&'b mut [u8]],
    /// The same.
    params: Vec<Marks>,
    /// The parameters that the caller throws away.
    discarded: BTreeSet<Value>,
    /// Each is made when it is first used.
    allocations: BTreeMap<(BlockId, Holder), Storage>,
    /// For an allocation that has aliases, the arrays that it has been written through, latest last.
    writers: BTreeMap<(BlockId, Value), Vec<Value>>,
    /// The most times that any thread of a block has made each allocation.
    lives: BTreeMap<BlockId, SecondaryMap<Value, u32>>,
    /// How many atomic operations have changed anything.
    updates: u64,
    aliases: Aliases,
    origins: Origins,
    /// In a kernel whose cores reach one another, unless their order isn't checked.
    history: Option<History>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    /// One array, in row-major order.
    Array(Value),
    /// One thread's accumulator.
    Accumulator(Value, u32),
    /// The bytes of an allocation with aliases, as all its arrays that declare layouts see them.
    Declared(Value),
}

struct Storage {
    bytes: Vec<u8>,
    marks: Marks,
}

/// What is known of each element. For [`Holder::Declared`], whose arrays have elements of different
/// sizes, it is of each grain.
#[derive(Default)]
struct Marks {
    /// The life in which it was last written, or 0. It is empty if all hold something from the start.
    written: Vec<u32>,
    /// What was written there, up to the last that was undefined.
    undefined: Vec<Option<Undefined>>,
}

impl Marks {
    fn unwritten(count: u64) -> Marks {
        Marks { written: vec![0; count as usize], undefined: Vec::new() }
    }

    fn is_written(&self, at: usize, life: u32) -> bool {
        self.written.get(at).is_none_or(|&latest| latest >= life)
    }

    fn set(&mut self, at: usize, life: u32, undefined: Option<Undefined>) -> Outcome {
        self.written.get_mut(at).into_iter().for_each(|latest| *latest = life);
        if undefined.is_some() && self.undefined.len() <= at {
            memory::grow(&mut self.undefined, at + 1, None, UNDEFINED)?;
        }
        self.undefined.get_mut(at).into_iter().for_each(|mark| *mark = undefined);
        Ok(())
    }
}

/// Where an array's elements are kept.
struct Place<'m> {
    bytes: &'m mut [u8],
    marks: &'m mut Marks,
    /// Which element of `bytes` each of the array's is, unless they are in order.
    slots: Option<&'m [usize]>,
    /// How many marks an element has.
    parts: u32,
}

impl Place<'_> {
    fn slot(&self, position: usize) -> usize {
        self.slots.map_or(position, |slots| slots[position])
    }

    fn marks_of(&self, position: usize) -> Range<usize> {
        let first = self.slot(position) * self.parts as usize;
        first..first + self.parts as usize
    }
}

impl<'a, 'b> Memory<'a, 'b> {
    pub fn new(
        kernel: &'a Verified,
        buffers: &'a mut [&'b mut [u8]],
        checks_undefined: bool,
        history: Option<History>,
    ) -> Outcome<Self> {
        let marks =
            kernel.params().iter().cycle().take(buffers.len()).map(|param| match param.access {
                Access::Out => {
                    let what = format_args!("the evaluator's record of `{}`", param.name);
                    let written = memory::zeroed(param.array.elements() as usize, what)?;
                    Ok(Marks { written, undefined: Vec::new() })
                }
                _ => Ok(Marks::default()),
            });
        Ok(Memory {
            kernel,
            buffers,
            params: marks.collect::<Outcome<_>>()?,
            discarded: BTreeSet::new(),
            allocations: BTreeMap::new(),
            writers: BTreeMap::new(),
            aliases: Aliases::of(kernel),
            origins: Origins::new(checks_undefined),
            lives: BTreeMap::new(),
            updates: 0,
            history,
        })
    }

    pub fn aliases(&self) -> &Aliases {
        &self.aliases
    }

    pub fn origins(&self) -> &Origins {
        &self.origins
    }

    pub fn origins_mut(&mut self) -> &mut Origins {
        &mut self.origins
    }

    pub fn history(&mut self) -> Option<&mut History> {
        self.history.as_mut()
    }

    /// Adds a use that is over at once to the history, if there is one.
    pub fn note(&mut self, site: Site, view: &View, kind: Use) {
        if let Some(history) = &mut self.history {
            history.note(site, view, kind);
        }
    }

    pub fn updates(&self) -> u64 {
        self.updates
    }

    /// Records that a thread has made the allocation that `view` is all of.
    pub fn allocate(&mut self, view: &View) {
        let most = &mut self.lives.entry(view.home.block).or_default()[view.root];
        *most = view.home.life.max(*most);
    }

    /// The most times that any thread of the block has made an allocation.
    pub fn lives(&self, block: BlockId, root: Value) -> u32 {
        self.lives.get(&block).map_or(0, |lives| lives[root])
    }

    /// That the block whose memory a view is has made it.
    pub fn check_made(&self, actor: Actor, view: &View) -> Outcome {
        let (kernel, block) = (self.kernel, view.home.block);
        let root = self.aliases.placement(view.root).map_or(view.root, |placed| placed.allocation);
        let Definition::Result(made) = kernel.definition(root) else { return Ok(()) };
        // A window has its elements only once its block has run it.
        let is_made_at_entry = || {
            kernel.insts(kernel.body()).contains(&made)
                && !matches!(kernel.op(made), Op::Window { .. })
        };
        if block == actor.block || self.lives(block, root) >= view.home.life || is_made_at_entry() {
            return Ok(());
        }
        let message = format!(
            "{} of block {block:?} is used before that block has made it",
            describe(kernel, root)
        );
        Err(Diagnostic::error(codes::EVAL_NO_PEER, message)
            .with_label(kernel.span_of(made).clone(), "each block makes it here")
            .with_help("`wait` for that block to `arrive` after it has made it"))
    }

    pub fn free_accumulator(&mut self, view: &View) {
        self.allocations.remove(&(view.home.block, self.holder(view)));
    }

    pub fn free_block(&mut self, block: BlockId) {
        self.allocations.retain(|key, _| key.0 != block);
        self.writers.retain(|key, _| key.0 != block);
        self.lives.remove(&block);
    }

    pub fn read(&mut self, view: &View, site: Site) -> Vec<Element> {
        let (kernel, root, life) = (self.kernel, view.root, view.home.life);
        let (positions, dtype) = (view.positions(), kernel.array(root).dtype);
        let place = self.place(view);
        let is_unwritten =
            |&at: &usize| place.marks_of(at).any(|it| !place.marks.is_written(it, life));
        let unwritten = positions.iter().flatten().copied().find(is_unwritten).map(|position| {
            let rival = self.latest_rival(view);
            self.origins.add(site, Cause::Unwritten { root, position, rival })
        });
        let are_edges_undefined = match kernel.op(site.inst) {
            Op::Load { .. } | Op::Gather { .. } | Op::Window { .. } => kernel.undefined_edges,
            op => matches!(op, Op::Dma { .. }),
        };
        let past_an_edge = (are_edges_undefined && positions.contains(&None)).then(|| {
            Undefined::new(all_bits(dtype), self.origins.add(site, Cause::PastAnEdge { root }))
        });

        let place = self.place(view);
        let width = dtype.bits() / place.parts;
        let part = |mark: usize| {
            let undefined = match unwritten.filter(|_| !place.marks.is_written(mark, life)) {
                Some(origin) => {
                    Some(Undefined::new(u64::MAX >> (64 - width) & all_bits(dtype), origin))
                }
                None => place.marks.undefined.get(mark).copied().flatten(),
            };
            Element { bits: 0, undefined }
        };
        let is_all_defined = unwritten.is_none() && place.marks.undefined.is_empty();
        let element = |at: usize| Element {
            bits: read_element(dtype, place.bytes, place.slot(at)),
            undefined: if is_all_defined {
                None
            } else {
                Element::joined(place.marks_of(at).map(part), width).undefined
            },
        };
        let outside = Element { bits: 0, undefined: past_an_edge };
        positions.into_iter().map(|at| at.map_or(outside, element)).collect()
    }

    /// One element stands for all.
    pub fn write(&mut self, view: &View, elements: &[Element]) -> Outcome {
        self.empty_rivals(view);
        let dtype = self.kernel.array(view.root).dtype;
        let place = self.place(view);
        let width = dtype.bits() / place.parts;
        for (at, &element) in view.positions().into_iter().zip(elements.iter().cycle()) {
            let Some(at) = at else { continue };
            let slot = place.slot(at);
            write_element(dtype, place.bytes, slot, element.bits);
            for (mark, n) in place.marks_of(at).zip(0..) {
                let part = element.part(n, width);
                place.marks.set(mark, view.home.life, part.undefined)?;
            }
        }
        Ok(())
    }

    /// An atomic update by `op`. Gives the old elements.
    pub fn combine(
        &mut self,
        site: Site,
        op: BinaryOp,
        target: &View,
        operand: &[Element],
    ) -> Outcome<Vec<Element>> {
        let dtype = self.kernel.array(target.root).dtype;
        self.update(site, target, |at, old| {
            Element::binary(op, dtype, site.inst, old, element(operand, at))
                .expect("it doesn't divide")
        })
    }

    /// An atomic update by any function of position and old element. Gives the old elements.
    pub fn update(
        &mut self,
        site: Site,
        target: &View,
        new: impl Fn(usize, Element) -> Element,
    ) -> Outcome<Vec<Element>> {
        let old = self.read(target, site);
        let new: Vec<_> = old.iter().enumerate().map(|(at, &old)| new(at, old)).collect();
        self.write(target, &new)?;
        self.updates += u64::from(new.iter().zip(&old).any(|(new, old)| new.bits != old.bits));
        Ok(old)
    }

    /// Makes an allocation unwritten again.
    pub fn forget(&mut self, view: &View) {
        self.place(view).marks.written.fill(0);
    }

    pub fn discard(&mut self, param: Value) {
        self.discarded.insert(param);
    }

    /// Adds what the outputs hold at exit to the report, unless that is a fault.
    pub fn judge_outputs(&self, Report { warnings, undefined, .. }: &mut Report) -> Outcome {
        let (kernel, mut warned) = (self.kernel, BTreeSet::new());
        let params = kernel.params().iter().cycle().zip(&self.params);
        for (index, (param, marks)) in params.enumerate().filter(|(_, (it, _))| !it.is_workspace) {
            let on_device = |finding: Diagnostic| match kernel.devices {
                1 => finding,
                _ => finding
                    .with_note(format!("that is on device {}", index / kernel.params().len())),
            };
            let unwritten = (0..marks.written.len()).filter(|&at| marks.written[at] == 0);
            if !self.discarded.contains(&param.value) {
                let judged =
                    self.origins.judge_output(self.kernel, param, &marks.undefined, unwritten);
                let Some(warning) = judged.map_err(on_device)? else { continue };
                warnings.extend(warned.insert(param.value).then(|| on_device(warning)));
            } else if marks.undefined.is_empty() {
                continue;
            }
            let is_undefined = |at| {
                !marks.is_written(at, 1) || marks.undefined.get(at).is_some_and(Option::is_some)
            };
            let all = (0..param.array.elements() as usize).map(is_undefined);
            undefined.insert(index, memory::collect(all, UNDEFINED)?);
        }
        Ok(())
    }

    fn holder(&self, view: &View) -> Holder {
        match (view.home.owner, self.aliases.placement(view.root)) {
            (Some(thread), _) => Holder::Accumulator(view.root, thread),
            (_, Some(placed)) if placed.slots.is_some() => Holder::Declared(placed.allocation),
            _ => Holder::Array(view.root),
        }
    }

    fn place(&mut self, view: &View) -> Place<'_> {
        let kernel = self.kernel;
        if let Definition::Param(index) = kernel.definition(view.root) {
            let index = view.home.block.device_index() * kernel.params().len() + index;
            let (bytes, marks) = (&mut *self.buffers[index], &mut self.params[index]);
            return Place { bytes, marks, slots: None, parts: 1 };
        }
        let (holder, aliases) = (self.holder(view), &self.aliases);
        let storage = self.allocations.entry((view.home.block, holder)).or_insert_with(|| {
            let (bytes, marks) = match holder {
                Holder::Array(root) => (kernel.array(root).bytes(), kernel.array(root).elements()),
                Holder::Accumulator(root, _) => (kernel.array(root).bytes(), 0),
                Holder::Declared(root) => {
                    let whole = aliases.placement(root).expect("it has aliases");
                    (whole.bytes.end as u64, whole.all_grains().end as u64)
                }
            };
            Storage { bytes: vec![0; bytes as usize], marks: Marks::unwritten(marks) }
        });
        let placed = aliases.placement(view.root).filter(|placed| placed.slots.is_some());
        let slots = placed.and_then(|placed| placed.slots.as_deref());
        let parts = placed.map_or(1, |it| kernel.array(view.root).dtype.bits() / it.grain as u32);
        Place { bytes: &mut storage.bytes, marks: &mut storage.marks, slots, parts }
    }

    /// Leaves nothing in this array's bytes for the arrays that can't see what it holds.
    fn empty_rivals(&mut self, view: &View) {
        let Some(own) = self.aliases.placement(view.root) else { return };
        let block = view.home.block;
        let writers = self.writers.entry((block, own.allocation)).or_default();
        if writers.last() == Some(&view.root) {
            return;
        }
        writers.retain(|&writer| writer != view.root);
        writers.push(view.root);
        for rival in self.aliases.rivals(view.root) {
            self.allocations.remove(&(block, Holder::Array(rival)));
        }
        if own.slots.is_none()
            && let Some(storage) =
                self.allocations.get_mut(&(block, Holder::Declared(own.allocation)))
        {
            storage.marks.written[own.all_grains()].fill(0);
        }
    }

    /// The latest array that has been written in this one's bytes, and that it can't see.
    fn latest_rival(&self, view: &View) -> Option<Value> {
        let allocation = self.aliases.placement(view.root)?.allocation;
        let mut writers = self.writers.get(&(view.home.block, allocation))?.iter().copied();
        writers.rfind(|&writer| self.aliases.rivals(view.root).any(|rival| rival == writer))
    }
}
