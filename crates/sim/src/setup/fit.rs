//! Refuses the shapes that the driver would, and finds how many blocks can be resident.

use super::{Setup, volume};
use crate::limits;
use crate::program::Op;
use crate::target::REGISTERS_PER_MULTIPROCESSOR;
use crate::words::plural;
use smalti_diag::{Result, codes};
use smalti_launch::Launch;

impl Setup<'_> {
    pub(super) fn check_shapes(&self) -> Result<()> {
        let (Launch { block, grid, .. }, bounds, cluster) =
            (self.launch, &self.program.bounds, self.cluster);
        let mismatch =
            |message, help: &str| self.refuse(codes::LAUNCH_SHAPE_MISMATCH, message, help);
        if let Some(required) = bounds.reqntid.filter(|required| required != block) {
            return mismatch(
                format!("the block is {block:?}, and the kernel needs {required:?}"),
                "launch with the shape in `.reqntid`",
            );
        }
        if let Some(most) = bounds.maxntid.map(volume).filter(|&most| most < volume(*block)) {
            return mismatch(
                format!(
                    "the block has {} lanes, and the kernel takes at most {most}",
                    self.threads
                ),
                "stay within `.maxntid`",
            );
        }
        if let Some(required) = bounds.reqnctapercluster.filter(|&required| required != cluster) {
            return mismatch(
                format!("the cluster is {cluster:?}, and the kernel needs {required:?}"),
                "launch with the shape in `.reqnctapercluster`",
            );
        }
        let most = if self.module.target.number < 90 {
            1
        } else {
            bounds.maxclusterrank.unwrap_or(16).min(16)
        };
        if !(1..=u64::from(most)).contains(&volume(cluster)) {
            let message = format!(
                "the cluster is {cluster:?}, and this kernel on {} takes at most {most} blocks",
                self.module.target()
            );
            return mismatch(message, "use a smaller cluster; clusters need sm_90 or later");
        }
        if grid.iter().zip(cluster).any(|(blocks, size)| !blocks.is_multiple_of(size)) {
            return mismatch(
                format!("the grid {grid:?} isn't a whole number of {cluster:?} clusters"),
                "round the grid up",
            );
        }
        if bounds.explicitcluster && self.launch.cluster.or(bounds.reqnctapercluster).is_none() {
            return mismatch(
                "the kernel is `.explicitcluster`, and the launch has no cluster".into(),
                "give the launch a cluster shape",
            );
        }
        if volume(*grid) > limits::BLOCKS {
            let message = format!("the grid has more than {} blocks", limits::BLOCKS);
            return self.refuse(codes::SIMULATOR_LIMIT, message, "simulate a smaller problem");
        }
        Ok(())
    }

    pub(super) fn count_resident(&mut self) -> Result<()> {
        let (target, bounds) = (&self.module.target, &self.program.bounds);
        let (capacity, threads) = (target.capacity(), self.warps_per_block as u32 * 32);
        let shared = self.program.static_shared_bytes + self.launch.dynamic_shared_bytes;
        if shared > capacity.shared_bytes {
            let message = format!(
                "a block needs {shared} bytes of shared memory, and {} has {}",
                target.name, capacity.shared_bytes
            );
            return self.refuse(
                codes::BLOCK_DOES_NOT_FIT,
                message,
                "use smaller tiles or fewer stages",
            );
        }
        let fitting = |threads: u64| {
            (u64::from(REGISTERS_PER_MULTIPROCESSOR) / threads.max(1)).min(256) as u32 & !7
        };
        let bounded = bounds.maxntid.or(bounds.reqntid).zip(bounds.minnctapersm);
        let bounded =
            bounded.map(|(shape, blocks)| fitting(volume(shape).saturating_mul(blocks.into())));
        self.registers =
            bounds.maxnreg.map(|count| count.min(256).next_multiple_of(8)).or(bounded).unwrap_or(0);
        // ptxas starts a kernel with no more than its largest `setmaxnreg.inc` asks for.
        let increases = self.program.code.iter().filter_map(|instr| match instr.op {
            Op::SetMaxRegisters { increase: true, count } => Some(count),
            _ => None,
        });
        self.registers = self.registers.min(increases.max().unwrap_or(u32::MAX));
        if self.registers * threads > REGISTERS_PER_MULTIPROCESSOR {
            let message = format!(
                "{threads} lanes of {} registers need {}, and a multiprocessor has {REGISTERS_PER_MULTIPROCESSOR}",
                self.registers,
                self.registers * threads
            );
            return self.refuse(
                codes::BLOCK_DOES_NOT_FIT,
                message,
                format!("lower `.maxnreg` to {}", fitting(threads.into())),
            );
        }
        let blocks = (capacity.blocks)
            .min(capacity.threads / threads)
            .min((capacity.shared_bytes + 1024) / (shared + 1024))
            .min(REGISTERS_PER_MULTIPROCESSOR / (self.registers * threads).max(1));
        let resident = u64::from(blocks) * u64::from(self.options.multiprocessors);
        self.resident_clusters = (resident / volume(self.cluster)).max(1) as usize;
        Ok(())
    }

    pub fn is_cooperative(&self) -> bool {
        // A grid's barrier traps without the workspace. Other uses of a grid only look for it.
        let may_trap = || self.program.code.iter().any(|instr| matches!(instr.op, Op::Trap));
        self.launch.cooperative.unwrap_or_else(|| self.program.reads_grid_workspace && may_trap())
    }

    pub(super) fn check_cooperative(&self) -> Result<()> {
        if !self.is_cooperative() || self.clusters as usize <= self.resident_clusters {
            return Ok(());
        }
        let message = format!(
            "a cooperative launch has {}, and only {} can be resident at one time on {}",
            plural(volume(self.launch.grid), "block"),
            self.resident_clusters * self.blocks_per_cluster,
            plural(self.options.multiprocessors, "multiprocessor"),
        );
        let help = match self.launch.cooperative {
            Some(_) => "launch fewer blocks, and have each loop over the work",
            None => {
                "launch fewer blocks; if the kernel never reaches its grid barrier, set `cooperative` to false"
            }
        };
        self.refuse(codes::LAUNCH_SHAPE_MISMATCH, message, help)
    }

    /// Cooperative groups trap if a grid barrier has no workspace.
    pub fn trap_help(&self) -> &'static str {
        if self.program.reads_grid_workspace && !self.is_cooperative() {
            "`grid.sync()` traps unless the launch is cooperative, and this one isn't; set `cooperative` to true"
        } else {
            "see why the kernel gave up at this line"
        }
    }
}
