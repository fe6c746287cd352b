//! Scopes, and what the names in them stand for.

use super::operands::Rows;
use super::{Decoded, Decoder};
use crate::lanes::Reg;
use crate::program::{Op, Region, Special, root};
use crate::ptx::{Signature, Statement, Ty, Variable};
use rustc_hash::FxHashMap;

#[derive(Clone)]
pub enum Symbol<'a> {
    Register(Ty, Rows),
    /// A `.v2` or `.v4` register: its elements' type, and their rows in turn.
    Vector(Ty, Rows),
    Label(u32),
    BranchTargets(&'a [&'a str]),
    Prototype(&'a Signature),
    /// A function, by its address.
    Function(u64),
    /// A kernel's parameter, by its position.
    Param(usize),
    /// These three hold an address. A function's parameters live in local memory.
    Shared(u32),
    Local(u32),
    Const(u32),
    DynamicShared,
    /// A module's variable, by its position.
    Global(usize),
}

#[derive(Default)]
pub struct Scope<'a> {
    pub symbols: FxHashMap<&'a str, Symbol<'a>>,
    /// The `name<count>` declarations, whose members get rows when they are first used.
    pub families: FxHashMap<&'a str, &'a Variable<'a>>,
}

impl<'a> Scope<'a> {
    fn family_of(&self, name: &str) -> Option<&'a Variable<'a>> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        (stem.max(name.len().saturating_sub(10))..name.len()).find_map(|split| {
            let (prefix, digits) = name.split_at(split);
            let &family = self.families.get(prefix)?;
            let is_plain = digits == "0" || !digits.starts_with('0');
            (is_plain && digits.parse::<u32>().ok()? < family.family?).then_some(family)
        })
    }
}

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

impl<'a> Decoder<'a> {
    pub(super) fn bind(&mut self, name: &'a str, symbol: Symbol<'a>) -> Decoded {
        let innermost = self.scopes.len() - 1;
        match self.scopes[innermost].symbols.insert(name, symbol) {
            Some(_) => Err(self.invalid_ptx(format!("`{name:.80}` is declared twice"))),
            None => Ok(()),
        }
    }

    pub(super) fn lookup(&mut self, name: &'a str) -> Decoded<Option<Symbol<'a>>> {
        let outermost = self.calls.last().map_or(1, |call| call.1);
        for index in (outermost..self.scopes.len()).rev().chain([0]) {
            if let Some(symbol) = self.scopes[index].symbols.get(name) {
                return Ok(Some(symbol.clone()));
            }
            if let Some(family) = self.scopes[index].family_of(name) {
                let symbol = self.new_register(family);
                self.scopes[index].symbols.insert(name, symbol.clone());
                return Ok(Some(symbol));
            }
        }
        match name.rsplit_once('.') {
            Some((vector, field)) if !vector.contains('.') => self.vector_element(vector, field),
            _ => self.module_variable(name),
        }
    }

    pub(super) fn symbol(&mut self, name: &'a str) -> Decoded<Symbol<'a>> {
        if let Some(symbol) = self.lookup(name)? {
            return Ok(symbol);
        }
        self.refuse_if_unmodelled(name)?;
        Err(self.invalid(format!("uses `{name:.80}`, which isn't declared")))
    }

    /// Some names that no scope holds are valid PTX all the same.
    fn refuse_if_unmodelled(&self, name: &str) -> Decoded {
        let what = if is_unmodelled_register(name) {
            "the special register"
        } else if self.context.function_names.contains(name) {
            "the address of"
        } else {
            return Ok(());
        };
        Err(self.unsupported_because(&format!("{what} `{name:.80}` in ")))
    }

    pub(super) fn temporary(&mut self, ty: Ty) -> Rows {
        let first = self.rows.len();
        self.rows.resize(first + ty.rows(), (ty == Ty::Pred, 0));
        (first..self.rows.len()).map(Reg::variable).collect()
    }

    pub(super) fn special(&mut self, special: Special) -> Reg {
        if let Some(&reg) = self.specials.get(&special) {
            return reg;
        }
        let reg =
            self.temporary(if special == Special::IsExplicitCluster { Ty::Pred } else { Ty::B32 })
                [0];
        self.specials.insert(special, reg);
        reg
    }

    /// The low and high rows of a special register, such as `%tid.x`.
    pub(super) fn special_register(&mut self, name: &str) -> Decoded<Option<[Reg; 2]>> {
        let zero = self.constant(0);
        let (stem, axis) = name.split_once('.').unwrap_or((name, ""));
        if stem.contains("cluster") {
            self.since(90)?;
        }
        let special = match (stem, ["x", "y", "z"].iter().position(|&it| it == axis)) {
            ("%tid", Some(axis)) => Special::Thread(axis),
            ("%ntid", Some(axis)) => Special::BlockSize(axis),
            ("%ctaid", Some(axis)) => Special::Block(axis),
            ("%nctaid", Some(axis)) => Special::GridSize(axis),
            ("%clusterid", Some(axis)) => Special::Cluster(axis),
            ("%nclusterid", Some(axis)) => Special::Clusters(axis),
            ("%cluster_ctaid", Some(axis)) => Special::BlockInCluster(axis),
            ("%cluster_nctaid", Some(axis)) => Special::ClusterSize(axis),
            _ => match name {
                "%cluster_ctarank" => Special::Rank,
                "%cluster_nctarank" => Special::Ranks,
                "%is_explicit_cluster" => Special::IsExplicitCluster,
                "%laneid" => Special::Lane,
                "%warpid" => Special::Warp,
                "%lanemask_lt" => Special::LanesBelow,
                "%lanemask_le" => Special::LanesUpTo,
                "%lanemask_gt" => Special::LanesAbove,
                "%lanemask_ge" => Special::LanesFrom,
                "%lanemask_eq" => Special::OwnLane,
                "%smid" => Special::Multiprocessor,
                "%nsmid" => Special::Multiprocessors,
                "%dynamic_smem_size" => Special::DynamicSharedBytes,
                "%total_smem_size" => Special::TotalSharedBytes,
                "%envreg1" => return Ok(Some([self.grid_workspace(), zero])),
                // An array's address has a low half of zero.
                "%envreg2" => {
                    self.program.reads_grid_workspace = true;
                    return Ok(Some([zero; 2]));
                }
                "%reserved_smem_offset_1" => self.group_scratch()?,
                "%nwarpid" => {
                    return Ok(Some([
                        self.constant(self.context.target.capacity().threads / 32),
                        zero,
                    ]));
                }
                "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => {
                    return Ok(Some(self.read_clock()));
                }
                "%clock_hi" | "%globaltimer_hi" => return Ok(Some([self.read_clock()[1], zero])),
                _ => return self.refuse_if_unmodelled(name).map(|()| None),
            },
        };
        Ok(Some([self.special(special), zero]))
    }

    /// The driver tells cooperative groups where their grid barrier is, in `%envreg1` and `%envreg2`.
    fn grid_workspace(&mut self) -> Reg {
        let high = self.special(Special::GridWorkspace);
        let index = self.program.params.len() + self.context.globals.variables.len();
        self.rows[high.index()].1 = root(index);
        self.program.reads_grid_workspace = true;
        high
    }

    /// Cooperative groups' tiles of several warps have 288 bytes of the driver's shared memory.
    fn group_scratch(&mut self) -> Decoded<Special> {
        self.since(80)?;
        let (name, start) = ("%reserved_smem_offset_1".into(), 256);
        if self.program.shared.first().is_none_or(|first| first.start != start) {
            self.program.shared.insert(0, Region { name, start, size: 288, align: 16 });
        }
        Ok(Special::Shared(start))
    }

    fn read_clock(&mut self) -> [Reg; 2] {
        let time = self.temporary(Ty::B64);
        self.emit(Op::Clock, &time, &[]);
        [time[0], time[1]]
    }

    pub(super) fn new_label(&mut self) -> u32 {
        self.labels.push(0);
        self.labels.len() as u32 - 1
    }

    pub(super) fn place(&mut self, label: u32) {
        self.labels[label as usize] = self.program.code.len() as u32;
    }

    pub(super) fn label(&mut self, name: &'a str) -> Decoded<u32> {
        match self.symbol(name)? {
            Symbol::Label(label) => Ok(label),
            _ => Err(self.invalid(format!("needs a label, and `{name:.80}` isn't one"))),
        }
    }

    /// A label is known throughout its scope, before its own line too.
    pub(super) fn declare_labels(&mut self, statements: &'a [Statement<'a>]) -> Decoded {
        for statement in statements {
            match statement {
                Statement::Label(name, position) => {
                    self.position = *position;
                    let label = self.new_label();
                    self.bind(name, Symbol::Label(label))?;
                }
                Statement::BranchTargets(name, targets) => {
                    self.bind(name, Symbol::BranchTargets(targets))?;
                }
                Statement::Prototype(name, signature) => {
                    self.bind(name, Symbol::Prototype(signature))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn resolve_labels(&mut self) {
        for instr in &mut self.program.code {
            let targets = match &mut instr.op {
                Op::Branch(target) => std::slice::from_mut(target),
                Op::BranchTable(targets) => targets,
                _ => continue,
            };
            targets.iter_mut().for_each(|target| *target = self.labels[*target as usize]);
        }
    }
}
