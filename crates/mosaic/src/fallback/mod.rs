//! Keeps the meaning of Hopper's instructions on targets that lack them.
//!
//! | Instruction | Becomes | In |
//! |---|---|---|
//! | Byte counts of an mbarrier | A counter beside it | `barriers` |
//! | TMA and bulk copies | `cp.async` in, and loads and stores out | `copies` |
//! | `wgmma` | `ldmatrix` and `mma.sync` | `mma` |
//! | `stmatrix`, `try_wait`, arithmetic on `bf16` | Stores, `test_wait`, `fma` | here |
//!
//! The copies out and the MMAs are synchronous, so their fences and commits are dropped. So is a
//! wait for copies. A wait for MMAs becomes a barrier of the warpgroup.

mod barriers;
mod copies;
mod mma;

use crate::asm::{Asm, Statement, computed};
use crate::mlir::{Module, Result};
use crate::scalar::{Pointer, float};
use barriers::Counters;
use smalti_diag::{Diagnostic, Span, codes};
use smalti_gpu::lane::{Alu, Builder, Class, Memory, Opcode, Operand, Reg, Ty};
use smalti_gpu::{Fallback, Feature, Target};
use smalti_launch::TensorMap;
use std::collections::BTreeMap;

pub(crate) struct Fallbacks {
    target: Target,
    counters: Counters,
    list: Vec<Fallback>,
}

/// The feature that an instruction needs, if only some targets have it.
fn feature_of(statement: &Statement) -> Option<Feature> {
    let (name, has) = (statement.mnemonic, |qualifier| statement.has(qualifier));
    let is_bf16 = has("bf16") || has("bf16x2");
    Some(match name.split('.').next().unwrap_or_default() {
        "tcgen05" => Feature::TensorMemory,
        "clusterlaunchcontrol" => Feature::LaunchControl,
        "wgmma" => Feature::Wgmma,
        "setmaxnreg" => Feature::SetRegisters,
        "fence" if has("async") || has("mbarrier_init") => Feature::Tma,
        "prefetch" if has("tensormap") => Feature::Tma,
        "cp" if has("bulk") && !has("multicast::cluster") => Feature::Tma,
        "mbarrier" if !has("shared::cluster") && !has("cluster") => Feature::ByteCounts,
        "mapa" | "griddepcontrol" | "multimem" => Feature::Clusters,
        "st" | "red" if has("async") => Feature::Clusters,
        _ if name.contains("cluster") => Feature::Clusters,
        "cvt" | "mma" if name.contains("e4m3") || name.contains("e5m2") => Feature::Fp8,
        "stmatrix" | "elect" => Feature::Conveniences,
        "add" | "sub" | "mul" | "ex2" | "tanh" | "setp" if is_bf16 => Feature::Conveniences,
        "red" | "atom" if is_bf16 || has("v2") || has("v4") || has("v8") => Feature::Conveniences,
        _ => return None,
    })
}

impl Fallbacks {
    pub fn new(module: &Module, target: Target) -> Fallbacks {
        Fallbacks { target, counters: Counters::new(module, target), list: Vec::new() }
    }

    /// Says how much shared memory the kernel has of its own.
    pub fn reserve(&mut self, bytes: u32) {
        self.counters.end = bytes;
    }

    pub fn shared_bytes(&self) -> u32 {
        self.counters.end
    }

    pub fn into_list(self) -> Vec<Fallback> {
        self.list
    }

    pub fn require(&self, feature: Feature, what: &str) -> Result<()> {
        if self.target.has(feature) { Ok(()) } else { Err(lacking(self.target, feature, what)) }
    }

    /// Emits the PTX, or what stands for it.
    pub fn emit(
        &mut self,
        code: &mut Builder,
        asm: &Asm,
        maps: &BTreeMap<usize, TensorMap>,
        span: &Span,
    ) -> Result<()> {
        let (target, statements) = (self.target, asm.statements().collect::<Vec<_>>());
        // Such a template only holds LLVM's optimiser back. The copies into its results are all it does.
        if asm.template.is_empty() && asm.is_in_place() {
            return Ok(());
        }
        let product = mma::Product::of(asm, &statements);
        let lacked = |it: &Statement| feature_of(it).filter(|&feature| !target.has(feature));
        let Some((statement, feature)) = statements.iter().find_map(|it| Some((it, lacked(it)?)))
        else {
            if self.counters.are_used && statements.iter().any(|it| it.has("noinc")) {
                return Err(lacking(
                    target,
                    Feature::ByteCounts,
                    "the kernel has both byte counts and `.noinc`",
                ));
            }
            match product {
                Some(product) => product.emit_wgmma(code),
                None => asm.emit(code),
            }
            return Ok(());
        };
        let refusal = |why: &str| {
            lacking(target, feature, &format!("the kernel has `{}`{why}", statement.mnemonic))
        };
        let replacement = match (product, statements.len()) {
            (Some(product), _) => {
                product.emit_mma_sync(code, target).map_err(refusal)?;
                Some(("wgmma", "ldmatrix and mma.sync"))
            }
            _ if statements
                .iter()
                .all(|it| lacked(it).is_none() || it.has("try_wait") || it.has("test_wait")) =>
            {
                barriers::poll(code, asm);
                None
            }
            (None, 1) => self.replace(code, asm, statement, maps).map_err(refusal)?,
            _ => return Err(refusal(" among other instructions")),
        };
        let is_listed = |operation, it: &Fallback| {
            (it.operation, it.span.line(), it.span.file()) == (operation, span.line(), span.file())
        };
        if let Some((operation, instead)) =
            replacement.filter(|new| !self.list.iter().any(|it| is_listed(new.0, it)))
        {
            let (cause, fix) = obstacle(target, feature);
            self.list.push(Fallback { span: span.clone(), operation, instead, cause, fix });
        }
        Ok(())
    }

    /// Gives the operation and what stands for it, unless the difference is too small to list.
    fn replace(
        &mut self,
        code: &mut Builder,
        asm: &Asm,
        statement: &Statement,
        maps: &BTreeMap<usize, TensorMap>,
    ) -> Outcome<Option<(&'static str, &'static str)>> {
        let is_bookkeeping =
            ["fence", "commit_group", "wait_group", "prefetch"].iter().any(|it| statement.has(it));
        let family = statement.mnemonic.split('.').next().unwrap_or_default();
        if family == "wgmma" && statement.has("wait_group") {
            mma::wait(code);
            return Ok(None);
        }
        if is_bookkeeping && ["wgmma", "cp", "prefetch"].contains(&family)
            || statement.has("proxy")
            || statement.has("mbarrier_init")
        {
            return Ok(None);
        }
        let guard = asm.guard(code, statement).ok_or(IN_THIS_FORM)?;
        let inputs = statement.operands().filter(|&it| it != "_" && asm.result(it).is_none());
        let inputs = inputs
            .map(|it| Some(asm.input(it)?.value))
            .collect::<Option<Vec<_>>>()
            .ok_or(IN_THIS_FORM)?;
        match (family, &asm.results[..], &inputs[..]) {
            ("setmaxnreg", ..) => {
                Ok(Some(("setmaxnreg", "the registers that each warpgroup starts with")))
            }
            ("mbarrier", [], _) => self.counters.replace(code, asm, statement, guard, &inputs),
            ("cp", [], _) => {
                copies::replace(code, &mut self.counters, statement, guard, &inputs, maps).map(Some)
            }
            ("stmatrix", [], [address, words @ ..]) if guard.is_none() && statement.has("m8n8") => {
                let words: Vec<_> = words.iter().map(|it| it.reg(code, Class::B32)).collect();
                let address = Pointer::of(code, address, 3).value(code).word(code);
                store_matrices(code, address, &words, statement.has("trans"));
                Ok(None)
            }
            ("add" | "sub" | "mul", &[result], [x, y]) if guard.is_none() => {
                let ty = if statement.has("bf16") { Ty::BF16 } else { Ty::BF16x2 };
                let op = [("add", Alu::Add), ("sub", Alu::Sub)]
                    .iter()
                    .find(|it| it.0 == family)
                    .map_or(Alu::Mul, |it| it.1);
                if result.class != ty.class() {
                    return Err(IN_THIS_FORM);
                }
                let operands = [x, y].map(|it| it.reg(code, ty.class()).into());
                let value = float::arithmetic(code, self.target, op, ty, operands);
                code.assign(result, value.into());
                Ok(None)
            }
            _ => Err(""),
        }
    }
}

/// The error is the words that follow the instruction's name in a refusal.
type Outcome<T> = std::result::Result<T, &'static str>;

const IN_THIS_FORM: &str = " in a form that has no fallback";

fn obstacle(target: Target, feature: Feature) -> (String, String) {
    let name = if feature == Feature::Conveniences { "such instruction" } else { feature.name() };
    (format!("{target} has no {name}"), format!("compile for {}", feature.first_target()))
}

fn lacking(target: Target, feature: Feature, what: &str) -> Diagnostic {
    let (cause, fix) = obstacle(target, feature);
    Diagnostic::error(codes::MISSING_FEATURE, format!("{what}, but {cause}")).with_help(fix)
}

/// Lane `8 j + r` has the address of row `r` of matrix `j`. Lane `4 g + t` has elements `2 t` and
/// `2 t + 1` of row `g`, or transposed, of column `g`.
fn store_matrices(code: &mut Builder, address: Operand, words: &[Reg], is_transposed: bool) {
    let lane = computed(code, "mov.u32 $0, %laneid;", &[]).into();
    let (group, within) = (code.shift(lane, -2), code.alu(Alu::And, Ty::B32, &[lane, 3.into()]));
    let address = code.in_reg(Class::B32, address).into();
    // `stmatrix` comes after every lane's earlier accesses, and before its later ones.
    code.emit(Opcode::WarpSync, &[], &[]);
    for (first_row, &word) in (0u32..).step_by(8).zip(words) {
        let store = |code: &mut Builder, row, bytes, ty, data: Operand| {
            let start = computed(code, "shfl.sync.idx.b32 $0, $1, $2, 31, -1;", &[address, row]);
            let place = code.add(start.into(), bytes);
            code.emit(Opcode::St { memory: Memory::Shared, ty, offset: 0 }, &[], &[place, data]);
        };
        if is_transposed {
            for (half, data) in (0..).zip(code.unpack(word)) {
                let (row, bytes) =
                    (code.scale_add(within, 2, (first_row + half).into()), code.shift(group, 1));
                store(code, row, bytes, Ty::B16, data);
            }
        } else {
            let (row, bytes) = (code.add(group, first_row.into()), code.shift(within, 2));
            store(code, row, bytes, Ty::B32, word.into());
        }
    }
    code.emit(Opcode::WarpSync, &[], &[]);
}
