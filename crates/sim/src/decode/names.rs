//! Finds what a name stands for: a symbol, a special register or a label.

use super::scopes::Symbol;
use super::{Decoded, Decoder};
use crate::lanes::Reg;
use crate::program::{Op, Region, Special};
use crate::ptx::{Statement, Ty};

impl<'a> Decoder<'a> {
    pub(super) fn bind(&mut self, name: &'a str, symbol: Symbol<'a>) -> Decoded {
        match self.scopes.bind(name, symbol) {
            true => Ok(()),
            false => Err(self.cursor.invalid_ptx(format!("`{name:.80}` is declared twice"))),
        }
    }

    pub(super) fn lookup(&mut self, name: &'a str) -> Decoded<Option<Symbol<'a>>> {
        if let Some(symbol) = self.scopes.find(name, &mut self.out) {
            return Ok(Some(symbol));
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
        self.cursor.refuse_if_unmodelled(name)?;
        Err(self.cursor.invalid(format!("uses `{name:.80}`, which isn't declared")))
    }

    /// The low and high rows of a special register, such as `%tid.x`.
    pub(super) fn special_register(&mut self, name: &str) -> Decoded<Option<[Reg; 2]>> {
        let zero = self.out.constant(0);
        let (stem, axis) = name.split_once('.').unwrap_or((name, ""));
        if stem.contains("cluster") {
            self.cursor.since(90)?;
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
                    self.out.program.reads_grid_workspace = true;
                    return Ok(Some([zero; 2]));
                }
                "%reserved_smem_offset_1" => self.group_scratch()?,
                "%nwarpid" => {
                    return Ok(Some([
                        self.out.constant(self.context.target.capacity().threads / 32),
                        zero,
                    ]));
                }
                "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => {
                    return Ok(Some(self.read_clock()));
                }
                "%clock_hi" | "%globaltimer_hi" => return Ok(Some([self.read_clock()[1], zero])),
                _ => return self.cursor.refuse_if_unmodelled(name).map(|()| None),
            },
        };
        Ok(Some([self.out.special(special), zero]))
    }

    /// The driver tells cooperative groups where their grid barrier is, in `%envreg1` and `%envreg2`.
    fn grid_workspace(&mut self) -> Reg {
        let high = self.out.special(Special::GridWorkspace);
        let index = self.out.program.params.len() + self.context.globals.variables.len();
        self.out.set_root(high, index);
        self.out.program.reads_grid_workspace = true;
        high
    }

    /// Cooperative groups' tiles of several warps have 288 bytes of the driver's shared memory.
    fn group_scratch(&mut self) -> Decoded<Special> {
        self.cursor.since(80)?;
        let (name, start) = ("%reserved_smem_offset_1".into(), 256);
        if self.out.program.shared.first().is_none_or(|first| first.start != start) {
            self.out.program.shared.insert(0, Region { name, start, size: 288, align: 16 });
        }
        Ok(Special::Shared(start))
    }

    fn read_clock(&mut self) -> [Reg; 2] {
        let time = self.out.temporary(Ty::B64);
        self.emit(Op::Clock, &time, &[]);
        [time[0], time[1]]
    }

    pub(super) fn label(&mut self, name: &'a str) -> Decoded<u32> {
        match self.symbol(name)? {
            Symbol::Label(label) => Ok(label),
            _ => Err(self.cursor.invalid(format!("needs a label, and `{name:.80}` isn't one"))),
        }
    }

    /// A label is known throughout its scope, before its own line too.
    pub(super) fn declare_labels(&mut self, statements: &'a [Statement<'a>]) -> Decoded {
        for statement in statements {
            match statement {
                Statement::Label(name, position) => {
                    self.cursor.position = *position;
                    let label = self.out.new_label();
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
}
