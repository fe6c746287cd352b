//! Cuts tiles into registers, each of one axis and of words or bools.
//!
//! Each row of a tile, along its last axis, has registers of its own. Spare lanes repeat the row's last
//! element, so they never hold an index or a divisor that the kernel doesn't have. A narrow element has a
//! lane to itself, as its bits in an `i32`. A scalar stays one.

use super::{access, moves, narrow};
use crate::build::{Build, is_narrow};
use crate::memory::{Checked, unsupported};
use rustc_hash::{FxHashMap, FxHashSet};
use smalti_ir::passes::Emitter;
use smalti_ir::{Array, Fallback, Inst, Kernel, Op, Region, Space, Type, Value};
use smalti_tensor::DType;

/// Of one tile. Each costs an instruction in every operation on it.
const MOST_REGISTERS: u64 = 2048;

pub(super) fn split(kernel: &mut Kernel, lanes: u32, fallbacks: &mut Vec<Fallback>) -> Checked {
    let (region, span) = (kernel.body(), kernel.span.clone());
    let (scalar_roots, body) =
        (access::scalar_roots(kernel), std::mem::take(kernel.insts_mut(region)));
    let e = &mut Emitter { kernel, region, span };
    let array = Array::new(DType::I32, &[MOST_REGISTERS as u32, lanes]);
    let scratch = e.push(Op::Smem { array, layout: None });
    let mut splitter = Splitter {
        lanes,
        scalar_roots,
        parts: FxHashMap::default(),
        scratch: e.kernel.result(scratch),
        scratch_rows: 1,
        spilled: None,
    };
    splitter.fill(e, body, fallbacks)?;
    // Its size is known only now.
    let array = Array::new(DType::I32, &[splitter.scratch_rows, lanes]);
    kernel.set_type(splitter.scratch, Type::Ref(Space::Shared, array.clone()));
    *kernel.op_mut(scratch) = Op::Smem { array, layout: None };
    Ok(())
}

pub(super) struct Splitter {
    pub lanes: u32,
    /// The old allocations that go in scalar memory.
    pub scalar_roots: FxHashSet<Value>,
    /// For an old tile its registers, and for any other old value its new one.
    parts: FxHashMap<Value, Vec<Value>>,
    /// Memory for a tile that is picked from, with a row for each register.
    pub scratch: Value,
    pub scratch_rows: u32,
    /// The old tile that the current operation has put there.
    pub spilled: Option<Value>,
}

impl Splitter {
    pub fn parts(&self, e: &mut Emitter, old: Value) -> Vec<Value> {
        match e.kernel.literal(old) {
            Some(literal) if is_narrow(literal.dtype()) => vec![e.index(literal.raw() as u32)],
            _ => self.parts.get(&old).cloned().unwrap_or_else(|| vec![old]),
        }
    }

    /// The part of an old value that goes with a tile's `n`th register. A scalar goes with all.
    pub fn part(&self, e: &mut Emitter, old: Value, n: usize) -> Value {
        match self.parts.get(&old) {
            Some(parts) => parts[n.min(parts.len() - 1)],
            None => self.parts(e, old)[0],
        }
    }

    /// How many parts a tile of this shape has.
    pub fn count(&self, shape: &[u32]) -> usize {
        let Some((last, leading)) = shape.split_last() else { return 1 };
        leading.iter().product::<u32>() as usize * last.div_ceil(self.lanes) as usize
    }

    fn fill(&mut self, e: &mut Emitter, old: Vec<Inst>, fallbacks: &mut Vec<Fallback>) -> Checked {
        for inst in old {
            (e.span, self.spilled) = (e.kernel.span_of(inst).clone(), None);
            let results = e.kernel.results(inst).to_vec();
            if !e.kernel.op(inst).regions().is_empty() {
                let carried = self.control(e, inst, fallbacks)?;
                self.receive(e, &results, carried);
                continue;
            }
            let parts = self.operation(e, inst).map_err(|error| error.at(e.span.clone()))?;
            if self.spilled.is_some() {
                let (cause, fix) =
                    ("a register's lanes come from many", "work on a register at a time");
                fallbacks.push(e.fallback(
                    inst,
                    "a copy in memory, and loads by index",
                    cause.to_owned(),
                    fix,
                ));
            }
            if let [result] = results[..] {
                if let Some(name) = e.kernel.name_of(result).map(str::to_owned) {
                    parts.iter().for_each(|&part| e.kernel.set_name(part, &name));
                }
                self.parts.insert(result, parts);
            }
        }
        Ok(())
    }

    /// Gives the parts of its result, if it has one.
    fn operation(&mut self, e: &mut Emitter, inst: Inst) -> Checked<Vec<Value>> {
        let op = e.kernel.op(inst).clone();
        let tiles = e.kernel.results(inst).iter().filter(|&&it| e.kernel.ty(it).space().is_none());
        let tile = tiles.copied().next().or(match op {
            Op::Store { target, .. } | Op::StoreMasked { target, .. } => Some(target),
            _ => None,
        });
        let shape = tile.map(|tile| e.shape(tile)).unwrap_or_default();
        if self.count(&shape) as u64 > MOST_REGISTERS {
            let message =
                format!("a tile of {shape:?} fills over {MOST_REGISTERS} registers of a subcore");
            return Err(unsupported(message, "work through it in a loop"));
        }
        if op.accessed().is_some() {
            return access::access(self, e, &op);
        }
        if let Some(parts) = moves::rearrange(self, e, &op, &shape) {
            return Ok(parts);
        }
        if let Op::Yield { values } = &op {
            let values = self.send(e, values);
            e.push(Op::Yield { values });
            return Ok(Vec::new());
        }
        let each = |n| {
            if let Op::Cast { x, dtype } | Op::Bitcast { x, dtype } = op {
                let (from, x) = (e.dtype(x), self.part(e, x, n));
                let is_cast = matches!(op, Op::Cast { .. });
                return Some(narrow::convert(e, x, [from, dtype], is_cast));
            }
            let mut own = op.clone();
            own.map_operands(|old| self.part(e, old, n));
            if let Op::Select { condition, x, y } = own
                && e.dtype(x) == DType::Bool
            {
                let [x, y] = [x, y].map(|mask| e.unpack(mask));
                let chosen = e.select(condition, x, y);
                return Some(e.pack(chosen, DType::Bool));
            }
            let new = e.push(own);
            e.kernel.results(new).first().copied()
        };
        Ok((0..self.count(&shape)).filter_map(each).collect())
    }

    /// Gives the new operation's results.
    fn control(
        &mut self,
        e: &mut Emitter,
        inst: Inst,
        fallbacks: &mut Vec<Fallback>,
    ) -> Checked<Vec<Value>> {
        let mut op = e.kernel.op(inst).clone();
        let mut regions: Vec<(&mut Region, Region)> = Vec::new();
        match &mut op {
            Op::For { start, end, init, body, .. } => {
                (*start, *end, *init) =
                    (self.part(e, *start, 0), self.part(e, *end, 0), self.send(e, init));
                regions.push((body, e.kernel.add_loop_body(init)));
            }
            Op::While { condition, init, body } => {
                (*condition, *init) = (self.part(e, *condition, 0), self.send(e, init));
                regions.push((body, e.kernel.add_while_body(init)));
            }
            Op::If { condition, then, otherwise } => {
                *condition = self.part(e, *condition, 0);
                regions.extend([then, otherwise].map(|old| (old, e.kernel.add_region())));
            }
            Op::Scope { body } => regions.push((body, e.kernel.add_region())),
            _ => unreachable!("`{}` is only for GPUs", op.name()),
        }
        for (slot, new) in regions {
            let old = std::mem::replace(slot, new);
            let [old_params, params] = [old, new].map(|it| e.kernel.region_params(it).to_vec());
            let (body, inner) = (e.kernel.insts(old).to_vec(), &mut e.inside(new));
            self.receive(inner, &old_params, params);
            self.fill(inner, body, fallbacks)?;
        }
        let new = e.push(op);
        Ok(e.kernel.results(new).to_vec())
    }

    /// All the parts of what crosses the edge of a region. Mosaic can't carry masks, so those go as words.
    fn send(&self, e: &mut Emitter, old: &[Value]) -> Vec<Value> {
        let mut sent = Vec::new();
        for &value in old {
            let parts = self.parts(e, value).into_iter();
            sent.extend(parts.map(|part| if is_mask(e, value) { e.unpack(part) } else { part }));
        }
        sent
    }

    /// The reverse of [`Splitter::send`].
    fn receive(&mut self, e: &mut Emitter, old: &[Value], sent: Vec<Value>) {
        let mut sent = sent.into_iter();
        for &value in old {
            let own = sent.by_ref().take(self.count(&e.shape(value)));
            let parts = own.map(|it| if is_mask(e, value) { e.pack(it, DType::Bool) } else { it });
            self.parts.insert(value, parts.collect());
        }
    }
}

fn is_mask(e: &Emitter, x: Value) -> bool {
    e.dtype(x) == DType::Bool && !e.shape(x).is_empty()
}
