//! Which of a kernel's instructions may give other bits on a GPU than here.

use crate::{Module, Numerics};
use smalti_diag::Result;
use smalti_launch::{Launch, Param};
use std::collections::BTreeMap;

/// Why a GPU's results can't be expected to equal the simulator's bit for bit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
#[non_exhaustive]
pub enum Inexact {
    /// An `.approx` or `.full` instruction.
    Approximation,
    /// An atomic or a reducing copy that adds floats.
    FloatAtomic,
    /// An atomic that returns what it found.
    AtomicOrder,
    /// A float `mul` with no rounding modifier, in a kernel that also has such an `add` or `sub`.
    Contraction,
    /// A floating-point MMA, without [`Numerics::Hardware`].
    TensorCore,
    /// A sparse or block-scaled MMA of floats, which [`Numerics::Hardware`] refuses.
    UnknownTensorCore,
}

impl Inexact {
    /// A sentence with no full stop.
    pub fn reason(self) -> &'static str {
        match self {
            Inexact::Approximation => "The PTX manual bounds its error, and doesn't fix its bits",
            Inexact::FloatAtomic => "A sum of floats depends on the order of its terms",
            Inexact::AtomicOrder => "What it returns depends on the order of the lanes",
            Inexact::Contraction => "ptxas may fuse it with an addition",
            Inexact::TensorCore => "Only hardware numerics add as tensor cores do",
            Inexact::UnknownTensorCore => "Nothing is recorded of how tensor cores add it up",
        }
    }
}

impl Module {
    /// [`Numerics::Hardware`], unless that would refuse the launch's kernel.
    pub fn closest_numerics(&self, launch: &Launch) -> Result<Numerics> {
        let inexact = self.inexact_opcodes(launch, Numerics::Hardware)?;
        let is_known = inexact.values().all(|&why| why != Inexact::UnknownTensorCore);
        Ok(if is_known { Numerics::Hardware } else { Numerics::Fma })
    }

    /// Each opcode of the launch's kernel, whether or not it runs, that keeps a GPU's results from
    /// being compared with the simulator's bit for bit. A NaN's payload is never modelled.
    pub fn inexact_opcodes(
        &self,
        launch: &Launch,
        numerics: Numerics,
    ) -> Result<BTreeMap<String, Inexact>> {
        let opcodes =
            || self.program(&launch.entry).map(|it| it.sites.iter().map(|it| &*it.opcode));
        let is_float_map = |it: &Param| matches!(it, Param::TensorMap(map) if map.dtype.is_float());
        let maps_may_be_float = launch.params.iter().any(is_float_map)
            || launch.buffers.iter().any(|it| it.dtype.is_float());
        let has_bare_add = opcodes()?.any(|it| is_bare(it, "add") || is_bare(it, "sub"));
        let classify = |opcode: &str| {
            let has = |names: &[&str]| has(opcode, names);
            let adds_floats =
                has(&["add"]) && (has(FLOATS) || has(&["tensor"]) && maps_may_be_float);
            if has(&["approx", "full"]) {
                Some(Inexact::Approximation)
            } else if has(&["atom", "red", "reduce"]) && adds_floats {
                Some(Inexact::FloatAtomic)
            } else if has(&["atom"]) {
                Some(Inexact::AtomicOrder)
            } else if has_bare_add && is_bare(opcode, "mul") {
                Some(Inexact::Contraction)
            } else if has(&["mma", "mma_async"]) && !has(&["s32", "kind::i8"]) {
                match has(&["sp", "sp::ordered_metadata", "block_scale"]) {
                    true => Some(Inexact::UnknownTensorCore),
                    false => (numerics != Numerics::Hardware).then_some(Inexact::TensorCore),
                }
            } else {
                None
            }
        };
        Ok(opcodes()?
            .filter_map(|opcode| classify(opcode).map(|why| (opcode.into(), why)))
            .collect())
    }
}

const FLOATS: &[&str] = &["f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"];

fn has(opcode: &str, names: &[&str]) -> bool {
    opcode.split('.').any(|part| names.contains(&part))
}

/// Whether it is the float instruction `name`, with no rounding modifier.
fn is_bare(opcode: &str, name: &str) -> bool {
    opcode.split('.').next() == Some(name)
        && has(opcode, FLOATS)
        && !has(opcode, &["rn", "rz", "rm", "rp"])
}
