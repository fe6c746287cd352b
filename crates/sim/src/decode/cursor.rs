//! The instruction being decoded: what is left of its modifiers and operands, and its errors.

use super::modifiers::Modifiers;
use super::{Context, Decoded};
use crate::math::combine::Combine;
use crate::program::{Ordering, Scope, Space, Transfer};
use crate::ptx::{
    Operand, Position,
    Ty::{self, *},
};
use crate::target::Feature;
use smalti_diag::{Code, Diagnostic, codes};

pub const STORED: &[Ty] = &[
    B8, B16, B32, B64, B128, U8, U16, U32, U64, S8, S16, S32, S64, F16, BF16, F16x2, BF16x2, F32,
    F64,
];

/// The manual's special registers that the simulator has no value for, or no form of.
fn is_unmodelled_register(name: &str) -> bool {
    const VECTORS: [&str; 8] = [
        "tid",
        "ntid",
        "ctaid",
        "nctaid",
        "clusterid",
        "nclusterid",
        "cluster_ctaid",
        "cluster_nctaid",
    ];
    let Some(name) = name.strip_prefix('%') else { return false };
    let is_below = |number: &str, count: u32| number.parse().is_ok_and(|it: u32| it < count);
    if let Some(number) = name.strip_prefix("envreg") {
        is_below(number, 32)
    } else if let Some(number) = name.strip_prefix("pm") {
        is_below(number.strip_suffix("_64").unwrap_or(number), 8)
    } else if let Some(part) = name.strip_prefix("reserved_smem_offset_") {
        matches!(part, "begin" | "end" | "cap" | "0" | "1")
    } else if let Some((vector, axis)) = name.split_once('.') {
        VECTORS.contains(&vector) && matches!(axis, "w" | "r" | "g" | "b" | "a")
    } else {
        VECTORS.contains(&name)
            || matches!(name, "gridid" | "aggr_smem_size" | "current_graph_exec")
    }
}

pub struct Cursor<'a> {
    context: &'a Context<'a>,
    pub opcode: &'a str,
    pub position: Position,
    pub modifiers: Modifiers<'a>,
    pub operands: &'a [Operand<'a>],
}

impl<'a> Cursor<'a> {
    pub fn new(context: &'a Context<'a>) -> Cursor<'a> {
        let (position, modifiers) = Default::default();
        Cursor { context, opcode: "", position, modifiers, operands: &[] }
    }

    pub fn require(&self, feature: Feature) -> Decoded {
        let target = self.context.target;
        if target.has(feature) {
            return Ok(());
        }
        let message = format!("{} doesn't have `{:.120}`", target.name, self.opcode);
        let help = format!("compile for {}", feature.targets());
        Err(self.error(codes::PTX_TARGET_LACKS_INSTRUCTION, message, &help))
    }

    pub fn since(&self, number: u32) -> Decoded {
        self.require(Feature::Since(number))
    }

    pub fn error(&self, code: Code, message: String, help: &str) -> Diagnostic {
        Diagnostic::error(code, message).at(self.position.span(self.context.source)).with_help(help)
    }

    pub fn unsupported(&self) -> Diagnostic {
        self.unsupported_because("")
    }

    pub fn unsupported_because(&self, part: &str) -> Diagnostic {
        let message = format!("the simulator doesn't model {part}`{:.120}`", self.opcode);
        self.error(codes::UNSUPPORTED_PTX, message, "docs/modelled.md lists what it models")
    }

    /// `problem` continues a sentence that starts with the instruction.
    pub fn invalid(&self, problem: impl AsRef<str>) -> Diagnostic {
        self.invalid_ptx(format!("`{:.120}` {}", self.opcode, problem.as_ref()))
    }

    pub fn invalid_ptx(&self, message: String) -> Diagnostic {
        self.error(codes::INVALID_PTX, message, "correct the PTX; ptxas would refuse it too")
    }

    pub fn over_limit(&self, message: String) -> Diagnostic {
        self.error(codes::SIMULATOR_LIMIT, message, "split the kernel, or unroll it less")
    }

    pub fn next(&mut self) -> Decoded<&'a Operand<'a>> {
        let (first, rest) =
            self.operands.split_first().ok_or_else(|| self.invalid("needs more operands"))?;
        self.operands = rest;
        Ok(first)
    }

    pub fn immediate(&mut self) -> Decoded<i64> {
        match self.next()? {
            Operand::Int(value) => Ok(*value as i64),
            _ => Err(self.invalid("needs a constant here")),
        }
    }

    /// The items of `{a, b, ...}`, which must be `count`.
    pub fn items(&mut self, count: usize) -> Decoded<&'a [Operand<'a>]> {
        let items = match self.next()? {
            Operand::Vector(items) => items,
            single => std::slice::from_ref(single),
        };
        if items.len() != count {
            return Err(
                self.invalid(format!("needs {count} values in braces, and has {}", items.len()))
            );
        }
        Ok(items)
    }

    pub fn bracketed(&mut self) -> Decoded<&'a Operand<'a>> {
        match self.next()? {
            Operand::Address(items) if items.len() == 1 => Ok(&items[0]),
            _ => Err(self.invalid("needs an address in square brackets")),
        }
    }

    /// Loads, stores and conversions take `wider` registers than their type.
    pub fn fit(&self, name: &str, declared: Ty, ty: Ty, wider: bool) -> Decoded {
        let is_wider = wider && declared.bits() > ty.bits() && ty != Ty::Pred;
        if declared.bits() == ty.bits() || is_wider {
            return Ok(());
        }
        Err(self.invalid(format!(
            "needs a .{}, and `{name:.80}` is a .{}",
            ty.name(),
            declared.name()
        )))
    }

    pub fn name(&mut self) -> Decoded<&'a str> {
        match *self.next()? {
            Operand::Name(name, 0) => Ok(name),
            _ => Err(self.invalid("needs a name")),
        }
    }

    pub fn list(&mut self) -> &'a [Operand<'a>] {
        let [Operand::List(items), rest @ ..] = self.operands else { return &[] };
        self.operands = rest;
        items
    }

    /// Some names that no scope holds are valid PTX all the same.
    pub fn refuse_if_unmodelled(&self, name: &str) -> Decoded {
        let what = if is_unmodelled_register(name) {
            "the special register"
        } else if self.context.function_names.contains(name) {
            "the address of"
        } else {
            return Ok(());
        };
        Err(self.unsupported_because(&format!("{what} `{name:.80}` in ")))
    }

    /// Claims the modifiers that only tune caches. True if a cache policy operand follows.
    pub fn cache_modifiers(&mut self) -> bool {
        let has_policy = self.modifiers.take("L2::cache_hint");
        let is_hint = |part: &str| {
            let is_level = part.starts_with("L1::") || part.starts_with("L2::");
            (is_level || matches!(part, "nc" | "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt"))
                .then_some(())
        };
        while self.modifiers.take_with(is_hint).is_some() {}
        has_policy
    }

    pub fn transfer(&mut self, default: &str) -> Decoded<Transfer> {
        let (space, ordering) = (self.space()?, self.ordering(default)?);
        let (count, ty) = (self.modifiers.vector(), self.ty(STORED)?);
        let transfer = Transfer { space, ty, count, offset: 0, ordering };
        match transfer.width() {
            ..=16 => Ok(transfer),
            32 => self.since(100).map(|()| transfer),
            _ => Err(self.invalid("moves more than 32 bytes")),
        }
    }

    pub fn combine(&mut self, ty: Ty) -> Decoded<Combine> {
        self.modifiers.take("noftz");
        let combine = self.choose(&Combine::NAMES)?;
        if combine.takes(ty) { Ok(combine) } else { Err(self.unsupported()) }
    }

    /// The next type, which must be one of `allowed`.
    pub fn ty(&mut self, allowed: &[Ty]) -> Decoded<Ty> {
        self.modifiers.ty().filter(|ty| allowed.contains(ty)).ok_or_else(|| self.unsupported())
    }

    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Decoded<T> {
        self.modifiers.pick(choices).ok_or_else(|| self.unsupported())
    }

    pub fn expect(&mut self, names: &[&str]) -> Decoded {
        match names.iter().find(|name| !self.modifiers.take(name)) {
            Some(missing) => {
                Err(self.unsupported_because(&format!("the lack of `.{missing}` in ")))
            }
            None => Ok(()),
        }
    }

    pub fn space(&mut self) -> Decoded<Space> {
        let space = self.modifiers.take_with(|part| match part {
            "global" => Some(Space::Global),
            "shared" | "shared::cta" => Some(Space::Shared),
            "shared::cluster" => Some(Space::SharedCluster),
            "local" => Some(Space::Local),
            "param" | "param::entry" | "param::func" => Some(Space::Param),
            "const" => Some(Space::Const),
            _ => None,
        });
        if space == Some(Space::SharedCluster) {
            self.since(90)?;
        }
        Ok(space.unwrap_or(Space::Generic))
    }

    pub fn shared_space(&mut self) -> Decoded<Space> {
        match self.space()? {
            space @ (Space::Generic | Space::Shared | Space::SharedCluster) => Ok(space),
            _ => Err(self.invalid("works only on shared memory")),
        }
    }

    pub fn scope(&mut self) -> Decoded<Option<Scope>> {
        Ok(match self.modifiers.take_any(&["cta", "cluster", "gpu", "gl", "sys"]) {
            None => None,
            Some("cta") => Some(Scope::Cta),
            Some("cluster") => self.since(90).map(|()| Some(Scope::Cluster))?,
            Some("sys") => Some(Scope::Sys),
            Some(_) => Some(Scope::Gpu),
        })
    }

    /// `default` is the semantics of an instruction that names none.
    pub fn ordering(&mut self, default: &str) -> Decoded<Ordering> {
        self.ordering_within(default, Scope::Gpu)
    }

    /// Likewise, with the `scope` of one that names none.
    pub fn ordering_within(&mut self, default: &str, scope: Scope) -> Decoded<Ordering> {
        let names = ["weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"];
        let semantics = self.modifiers.take_any(&names).unwrap_or(default);
        if semantics == "weak" {
            return Ok(Ordering::WEAK);
        }
        Ok(Ordering {
            scope: self.scope()?.unwrap_or(if semantics == "volatile" {
                Scope::Sys
            } else {
                scope
            }),
            is_restricted: false,
            acquire: matches!(semantics, "acquire" | "acq_rel" | "sc"),
            release: matches!(semantics, "release" | "acq_rel" | "sc"),
        })
    }
}
