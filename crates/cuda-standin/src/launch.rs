use crate::context::Context;
use crate::defect::{Defect, spoil};
use crate::module::Function;
use crate::simulate::{Ending, simulate};
use crate::status::*;
use crate::stream::Work;
use smalti_launch::{Buffer, Launch, Param};
use smalti_tensor::DType;

#[derive(Clone, Copy)]
pub struct Config {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub shared: u32,
    pub stream: u64,
}

/// A queued kernel, rebuilt from nothing but what crossed the C interface.
#[derive(Clone)]
pub struct Job {
    pub module: u64,
    /// The address of each of the launch's buffers.
    pub allocations: Vec<u64>,
    launch: Launch,
    has_deadlocked: bool,
}

impl Context {
    /// `params` holds the bytes of each parameter that the function declares.
    pub fn launch(&mut self, function: u64, config: Config, params: &[Vec<u8>]) -> Outcome {
        let function = self.functions.get(function)?.clone();
        check_shape(&function, config)?;
        let cluster = self.check_cluster(&function, config)?;
        let mut allocations = Vec::new();
        let params = params
            .iter()
            .map(|bytes| self.param(bytes, &mut allocations))
            .collect::<Outcome<_>>()?;
        let buffer = |address: &u64| {
            let shape = vec![self.allocations.0[address].len()];
            Buffer { name: format!("{address:#x}"), dtype: DType::U8, shape }
        };
        let launch = Launch {
            entry: function.entry.name,
            grid: config.grid,
            block: config.block,
            cluster,
            dynamic_shared_bytes: config.shared,
            buffers: allocations.iter().map(buffer).collect(),
            params,
        };
        let job = Job { module: function.module, allocations, launch, has_deadlocked: false };
        self.enqueue(config.stream, Work::Kernel(job))
    }

    fn check_cluster(&self, function: &Function, config: Config) -> Outcome<Option<[u32; 3]>> {
        let required = function.entry.reqnctapercluster;
        let Some(cluster) = config.cluster.or(required) else { return Ok(None) };
        require(self.settings.capability >= (9, 0), NOT_SUPPORTED, "clusters need sm_90")?;
        let rule = |holds, rule| require(holds, INVALID_CLUSTER_SIZE, rule);
        rule(
            required.is_none_or(|required| required == cluster),
            "the cluster must match .reqnctapercluster",
        )?;
        let divides = (0..3).all(|axis| config.grid[axis].checked_rem(cluster[axis]) == Some(0));
        rule(divides, "the grid must be a multiple of the cluster")?;
        let most = if function.allows_large_clusters { 16 } else { 8 };
        rule(volume(cluster) <= most, "a cluster has at most 8 blocks, or 16 after the opt-in")?;
        Ok(Some(cluster))
    }

    /// The simulator has addresses of its own, so a pointer becomes a buffer and an offset.
    fn param(&mut self, bytes: &[u8], allocations: &mut Vec<u64>) -> Outcome<Param> {
        let mut buffer_of = |allocation| {
            allocations.iter().position(|&known| known == allocation).unwrap_or_else(|| {
                allocations.push(allocation);
                allocations.len() - 1
            })
        };
        if let Some((view, allocation, offset)) = self.decode(bytes)? {
            return view.for_simulator(buffer_of(allocation), offset).map(Param::TensorMap);
        }
        let address = bytes.try_into().ok().map(u64::from_le_bytes);
        Ok(match address.and_then(|address| self.locate(address, 0).ok()) {
            Some((allocation, offset)) => Param::Buffer { buffer: buffer_of(allocation), offset },
            None => Param::Bytes(bytes.to_vec()),
        })
    }

    pub fn execute(&mut self, job: &mut Job) -> Outcome<Ending> {
        let defect = self.defects.get(&job.module).copied();
        if self.settings.hang || job.has_deadlocked || defect == Some(Defect::Hangs) {
            return Ok(Ending::Hung);
        }
        let module = self.modules.get(job.module)?;
        let taken = job.allocations.iter().map(|&address| self.allocations.remove(address));
        let mut memory: Vec<Vec<u8>> = taken.collect::<Outcome<_>>()?;
        let before = (defect == Some(Defect::IsWrong)).then(|| memory.concat());
        let mut buffers: Vec<_> = memory.iter_mut().map(Vec::as_mut_slice).collect();
        let ending = simulate(module, &job.launch, &mut buffers, self.settings.multiprocessors);
        if let Some(before) = before {
            spoil(&mut memory, &before);
        }
        self.allocations.0.extend(job.allocations.iter().copied().zip(memory));
        job.has_deadlocked = matches!(ending, Ending::Hung);
        Ok(ending)
    }
}

fn check_shape(function: &Function, Config { grid, block, shared, .. }: Config) -> Outcome {
    let rule = |holds, rule| require(holds, INVALID_VALUE, rule);
    rule(!grid.contains(&0) && !block.contains(&0), "no dimension may be 0")?;
    rule(
        grid[0] >> 31 == 0 && grid[1] >> 16 == 0 && grid[2] >> 16 == 0,
        "the grid must fit the device",
    )?;
    rule(
        function.entry.reqntid.is_none_or(|required| required == block),
        "the block must match .reqntid",
    )?;
    rule(
        block[2] <= 64 && volume(block) <= function.max_threads(),
        "the block must fit the function",
    )?;
    rule(shared <= function.max_dynamic_shared, "over 48 KiB of shared memory needs the opt-in")
}

pub fn volume(sizes: [u32; 3]) -> u32 {
    sizes.into_iter().fold(1, u32::saturating_mul)
}
