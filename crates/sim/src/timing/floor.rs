//! From a sample's counts to the least time that each resource needs.

use super::counts::Counts;
use super::model::Model;
use super::sample::Sample;
use super::schedule::least_load;
use super::walk::Stop;
use super::{Floor, Load, Resource};
use smalti_tensor::memory;

/// The share of the floor that may stay in doubt.
const DOUBT: f64 = 0.01;

/// How many clusters' worth of multiprocessors there are.
pub fn units(model: &Model) -> usize {
    (model.setup.options.multiprocessors as usize / model.setup.blocks_per_cluster).max(1)
}

fn loads(
    model: &Model,
    counts: impl Fn(u32) -> Counts,
    dram_bytes: f64,
) -> Result<Vec<Load>, Stop> {
    let (setup, gpu, units) = (model.setup, model.gpu, units(model));
    let costs = memory::zeroed(setup.clusters as usize, "a list of the grid's blocks");
    let (mut costs, blocks) = (costs.map_err(Stop::Failed)?, setup.blocks_per_cluster as f64);
    let multiprocessors = f64::from(setup.options.multiprocessors).max(blocks);
    let mut load = |resource, cycles: &dyn Fn(Counts) -> f64| {
        (0..)
            .zip(&mut costs)
            .for_each(|(at, cost)| *cost = cycles(counts(at)) / blocks / gpu.clock);
        let seconds = least_load(&costs, units, setup.resident_clusters.div_ceil(units));
        Load {
            resource,
            seconds,
            seconds_if_even: costs.iter().sum::<f64>() * blocks / multiprocessors,
        }
    };
    let ports = load(Resource::L2, &|it| it.received.max(it.written) / gpu.port_rate);
    let bytes: f64 = (0..setup.clusters).map(&counts).map(|it| it.read + it.written).sum();
    let (slices, dram) = (bytes / gpu.l2_rate / gpu.clock, dram_bytes / gpu.dram);
    Ok(vec![
        load(Resource::TensorCores, &|it| it.tensor),
        load(Resource::SpecialFunctions, &|it| it.special),
        load(Resource::IssueSlots, &|it| it.issue),
        load(Resource::SharedMemory, &|it| it.shared),
        Load {
            seconds: ports.seconds.max(slices),
            seconds_if_even: ports.seconds_if_even.max(slices),
            ..ports
        },
        Load { resource: Resource::Dram, seconds: dram, seconds_if_even: dram },
    ])
}

fn busiest(loads: &[Load]) -> Load {
    loads.iter().fold(loads[0], |most, &it| if it.seconds > most.seconds { it } else { most })
}

pub fn find(model: &Model, sample: &mut Sample) -> Result<Floor, Stop> {
    let setup = model.setup;
    let likely = |sample: &Sample| {
        let bytes = model.past_l2(sample.dram().bytes);
        Ok((loads(model, |at| sample.counts(at), bytes)?, bytes))
    };
    let (loads, dram_bytes) = loop {
        let (likely, dram) = (likely(sample)?, sample.dram());
        let bytes = model.past_l2(dram.bytes - dram.in_doubt);
        let cautious = loads(model, |at| sample.cautious_counts(at), bytes)?;
        if busiest(&cautious).seconds >= (1.0 - DOUBT) * busiest(&likely.0).seconds {
            break likely;
        }
        if !sample.grow()? {
            break (cautious, bytes);
        }
    };
    let busiest = busiest(&loads);

    let mut left_out: Vec<_> =
        sample.walker.tally.left_out.iter().map(|&pc| setup.line(pc)).collect();
    left_out.sort_by(|a, b| (a.file(), a.line()).cmp(&(b.file(), b.line())));
    left_out.dedup_by(|a, b| (a.file(), a.line()) == (b.file(), b.line()));
    let blocks = |clusters: usize| (clusters * setup.blocks_per_cluster) as u64;
    Ok(Floor {
        seconds: busiest.seconds,
        busiest: busiest.resource,
        loads,
        gpu: model.gpu.name,
        dram_bytes: dram_bytes as u64,
        blocks: blocks(setup.clusters as usize),
        blocks_counted: blocks(sample.walked.len()),
        left_out,
    })
}
