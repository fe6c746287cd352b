//! Which operations matter. Mosaic leaves many that don't, some on types that no lane could hold.

use crate::mlir::{Module, Op, Type, ValueId};

pub(super) struct Liveness {
    is_used: Vec<bool>,
    /// Whether something uses the value other than as the memref of a load or a store.
    escapes: Vec<bool>,
}

impl Liveness {
    pub fn of(module: &Module) -> Liveness {
        let none = vec![false; module.types.len()];
        let mut liveness = Liveness { is_used: none.clone(), escapes: none };
        // The host function's memrefs give the types of its buffers, used or not.
        let functions = module.root.regions.iter().flat_map(|it| &it.ops);
        for op in functions.flat_map(|it| &it.regions).flat_map(|it| &it.ops) {
            for value in op.results.clone() {
                liveness.is_used[value] = matches!(module.types[value], Type::MemRef(_));
            }
        }
        liveness.visit(&module.root);
        liveness
    }

    /// Backwards, so that each use is seen before its definition.
    fn visit(&mut self, op: &Op) {
        if !self.is_needed(op) {
            return;
        }
        op.regions.iter().flat_map(|region| region.ops.iter().rev()).for_each(|op| self.visit(op));
        let accessed = ["memref.load", "memref.store"].iter().position(|&it| it == &*op.name);
        for (position, &value) in op.operands.iter().enumerate() {
            self.is_used[value] = true;
            self.escapes[value] |= accessed != Some(position);
        }
    }

    pub fn is_needed(&self, op: &Op) -> bool {
        op.results.clone().any(|value| self.is_used[value]) || has_effects(op)
    }

    pub fn is_used(&self, value: ValueId) -> bool {
        self.is_used[value]
    }

    pub fn escapes(&self, value: ValueId) -> bool {
        self.escapes[value]
    }
}

fn has_effects(op: &Op) -> bool {
    match op.name.split_once('.').unwrap_or_default() {
        _ if op.results.is_empty() => true,
        ("llvm", "inline_asm") => op.flag("has_side_effects"),
        // Each of Pallas's stores first loads the old value.
        ("nvvm", "ldmatrix") => false,
        ("arith" | "math" | "builtin" | "vector" | "ub", _) => false,
        ("memref" | "llvm", name) => {
            ["call", "atomic", "cmpxchg", "intr."].iter().any(|it| name.contains(it))
        }
        ("gpu", name) => {
            !(name.ends_with("_id") || name.contains("_dim") || name == "dynamic_shared_memory")
        }
        _ => true,
    }
}
