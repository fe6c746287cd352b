//! Operations that make memory, or read and write it at once.

use crate::asynchronous::Use;
use crate::element::{Element, Undefined, all_bits};
use crate::machine::{Machine, Outcome, Site};
use crate::thread::{Actor, Thread, Tile, element};
use crate::undefined::{BRANCH, Cause};
use crate::view::{Home, View, coordinates};
use crate::{describe, print};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{AtomicOp, BinaryOp, Inst, Kernel, Op, OutOfRange, Space, Value};
use smalti_tensor::DType;
use std::collections::BTreeMap;

impl Machine<'_, '_, '_> {
    pub(crate) fn allocate(&mut self, thread: &mut Thread, root: Value) {
        let (ty, actor) = (self.kernel.ty(root), thread.actor);
        let owner = (ty.space() == Some(Space::Accumulator)).then_some(actor.thread);
        thread.frame().accumulators.extend(owner.map(|_| root));
        let life = thread.lives[root].saturating_add(1);
        thread.lives[root] = life;
        let most = &mut self.block(actor.block).lives[root];
        *most = life.max(*most);
        let home = Home { block: actor.block, owner, life };
        thread.set_view(root, View::whole(root, ty.shape(), false).at_home(home));
    }

    pub(crate) fn load(&mut self, site: Site, source: &View) -> Outcome<Vec<Element>> {
        match self.options.allows_loads_during_copies {
            true => self.check_made(site.actor, source)?,
            false => self.check_use(site.actor, source, Use::Read)?,
        }
        let mut elements = self.memory.read(source, site);
        if self.kernel.array(source.root).dtype == DType::Bool {
            elements.iter_mut().for_each(|byte| *byte = byte.cast(DType::U8, DType::Bool));
        }
        Ok(elements)
    }

    pub(crate) fn store(&mut self, actor: Actor, target: &View, elements: &[Element]) -> Outcome {
        self.check_use(actor, target, Use::Write)?;
        self.memory.write(target, elements)
    }

    pub(crate) fn load_masked(
        &mut self,
        site: Site,
        source: &View,
        mask: &[Element],
    ) -> Outcome<Vec<Element>> {
        let (found, root) = (self.load(site, &masked(source, mask))?, source.root);
        let dtype = self.kernel.array(root).dtype;
        let origin = self.memory.origins.add(site, Cause::Masked { root });
        let skipped = Element { bits: 0, undefined: Some(Undefined::new(all_bits(dtype), origin)) };
        let choose = |(&holds, x)| Element::select(holds, dtype, x, skipped);
        Ok(mask.iter().zip(found).map(choose).collect())
    }

    pub(crate) fn store_masked(
        &mut self,
        site: Site,
        target: &View,
        elements: &[Element],
        mask: &[Element],
    ) -> Outcome {
        let (target, dtype) = (masked(target, mask), self.kernel.array(target.root).dtype);
        self.check_use(site.actor, &target, Use::Write)?;
        let new = |at, old| Element::select(mask[at], dtype, element(elements, at), old);
        self.update(site, &target, new).map(drop)
    }

    pub(crate) fn scatter(
        &mut self,
        thread: &Thread,
        target: Value,
        indices: Value,
        value: Value,
        axis: u32,
    ) -> Outcome {
        // A scatter drops the indices for which a gather would fill.
        let picks = picks(self.kernel, thread, target, indices, axis, OutOfRange::Fill(value))?;
        let (target, elements) = (thread.view(target).pick(&picks), thread.tile(value));
        check_one_value_each(self.kernel, &target, &elements)?;
        self.store(thread.actor, &target, &elements)
    }

    /// Gives the old elements.
    pub(crate) fn atomic(
        &mut self,
        site: Site,
        thread: &Thread,
        op: AtomicOp,
        [target, value]: [Value; 2],
    ) -> Outcome<Vec<Element>> {
        let (view, operand) = (thread.view(target), thread.tile(value));
        self.check_use(thread.actor, &view, Use::Update)?;
        match op {
            AtomicOp::Combine(op) => self.combine(site, op, &view, &operand),
            AtomicOp::Swap => self.update(site, &view, |at, _| element(&operand, at)),
            AtomicOp::CompareSwap(expected) => {
                let (dtype, expected) = (self.kernel.array(target).dtype, thread.tile(expected));
                self.update(site, &view, |at, old| {
                    let both = [old, element(&expected, at)];
                    let same = u64::from(both[0].bits == both[1].bits);
                    let swaps = Element::computed(same, DType::Bool, site.inst, &both);
                    Element::select(swaps, dtype, element(&operand, at), old)
                })
            }
        }
    }

    /// Whether the semaphore holds enough.
    pub(crate) fn wait_signal(
        &mut self,
        site: Site,
        semaphore: &View,
        amount: i64,
        keep: bool,
    ) -> Outcome<bool> {
        let unfinished = self.check_unfinished(semaphore, Use::Update, |_| false);
        unfinished.map_err(|error| site.locate(self.kernel, error))?;
        let held = self.memory.read(semaphore, site);
        self.check_defined(&held, site.inst, BRANCH)?;
        let passes = i64::from(held[0].bits as i32) >= amount;
        if passes && !keep {
            self.combine(site, BinaryOp::Sub, semaphore, &[u64::from(amount as u32).into()])?;
        }
        Ok(passes)
    }

    pub(crate) fn combine(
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

    fn update(
        &mut self,
        site: Site,
        target: &View,
        new: impl Fn(usize, Element) -> Element,
    ) -> Outcome<Vec<Element>> {
        let old = self.memory.read(target, site);
        let new: Vec<_> = old.iter().enumerate().map(|(at, &old)| new(at, old)).collect();
        self.memory.write(target, &new)?;
        self.updates += u64::from(new.iter().zip(&old).any(|(new, old)| new.bits != old.bits));
        Ok(old)
    }
}

/// The elements for which the mask holds, or may hold.
fn masked(view: &View, mask: &[Element]) -> View {
    let pick = |(at, holds): (usize, &Element)| {
        (holds.bits == 1 || holds.undefined.is_some()).then_some(at)
    };
    view.pick(&mask.iter().enumerate().map(pick).collect::<Vec<_>>())
}

/// For each index, the row-major position in `source` that it picks, or `None` to fill.
pub(crate) fn picks(
    kernel: &Kernel,
    thread: &Thread,
    source: Value,
    indices: Value,
    axis: u32,
    out_of_range: OutOfRange,
) -> Outcome<Vec<Option<usize>>> {
    let (from, shape, axis) =
        (kernel.ty(source).shape(), kernel.ty(indices).shape(), axis as usize);
    let (size, inner) = (i64::from(from[axis]), shape[axis + 1..].iter().product::<u32>() as usize);
    let pick = |(at, raw): (usize, &Element)| {
        let given = i64::from(raw.bits as i32);
        let index = if given < 0 { given + size } else { given };
        let index = match out_of_range {
            _ if (0..size).contains(&index) => index,
            OutOfRange::Fill(_) => return Ok(None),
            OutOfRange::Clip => index.clamp(0, size - 1),
            OutOfRange::Promised if raw.undefined.is_some() => 0,
            OutOfRange::Promised => {
                let message = format!("index {given} leaves axis {axis} of {}", kernel.ty(source));
                return Err(Diagnostic::error(codes::EVAL_BROKEN_PROMISE, message)
                    .with_note(format!("it is element {:?} of the indices", coordinates(shape, at)))
                    .with_help("use `clip` or `fill` in place of `promised`"));
            }
        };
        let outer = at / inner / shape[axis] as usize;
        Ok(Some((outer * size as usize + index as usize) * inner + at % inner))
    };
    thread.tile(indices).iter().enumerate().map(pick).collect()
}

/// What a gather gives: what was `found` for each pick, with the fill where there is none.
pub(crate) fn gathered(
    kernel: &Kernel,
    thread: &Thread,
    inst: Inst,
    picks: &[Option<usize>],
    found: impl IntoIterator<Item = Element>,
) -> Tile {
    let (&Op::Gather { indices, out_of_range, .. } | &Op::TileGather { indices, out_of_range, .. }) =
        kernel.op(inst)
    else {
        unreachable!("it is a `gather`")
    };
    let (dtype, indices) = (kernel.array(kernel.result(inst)).dtype, thread.tile(indices));
    let fill =
        if let OutOfRange::Fill(fill) = out_of_range { Some(thread.tile(fill)[0]) } else { None };
    let result = |((pick, found), &index): ((&Option<usize>, Element), &Element)| {
        let picked = fill.filter(|_| pick.is_none()).unwrap_or(found);
        match index.undefined {
            Some(_) => Element::computed(picked.bits, dtype, inst, &[index]),
            None => picked,
        }
    };
    picks.iter().zip(found).zip(indices.iter()).map(result).collect()
}

pub(crate) fn check_one_value_each(
    kernel: &Kernel,
    target: &View,
    elements: &[Element],
) -> Outcome {
    let (array, mut seen) = (kernel.array(target.root), BTreeMap::new());
    for (at, &Element { bits: new, .. }) in target.positions().into_iter().zip(elements) {
        let Some(at) = at else { continue };
        if let Some(old) = seen.insert(at, new).filter(|&old| old != new) {
            let (element, root) = (coordinates(&array.shape, at), describe(kernel, target.root));
            let [old, new] = [old, new].map(|raw| print::show(array.dtype, raw));
            let message = format!("element {element:?} of {root} is given both {old} and {new}");
            return Err(Diagnostic::error(codes::EVAL_SCATTER_RACE, message)
                .with_help("make the indices differ, or put those that repeat out of range"));
        }
    }
    Ok(())
}
