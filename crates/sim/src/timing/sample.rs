//! Chooses which clusters to walk, and fills in the counts of the others.
//!
//! A survey follows only branches, which is cheap, and gives each cluster's length. Clusters of one
//! length are alike, and those between two lengths that were walked are interpolated: causal
//! attention's grow in a straight line. A small grid is walked whole.
//!
//! A cluster may branch as the others do and still do less. So each count also has a *cautious* form,
//! which leaves out as many clusters as a sample of this size could have missed.

use super::Contents;
use super::counts::Counts;
use super::dram::{Dram, Shares};
use super::event::Trace;
use super::model::Model;
use super::plan::Plan;
use super::walk::{Stop, Walker};
use crate::random::Random;
use rustc_hash::FxHashMap;
use smalti_tensor::memory;
use std::collections::BTreeMap;

/// The steps after which a survey stops, if the clusters so far are alike.
const SURVEY_STEPS: u64 = 2 << 20;
/// Lengths within this share of each other are alike.
const ALIKE: f64 = 0.05;
/// The steps after which no more clusters are walked, unless the floor is in doubt, and even then.
const WALK_STEPS: u64 = 2 << 20;
const MOST_WALK_STEPS: u64 = 32 << 20;
/// The chance that a sample misses more lighter clusters than a cautious count leaves out.
const RISK: f64 = 0.01;

/// Every number below `count` once, with each start of the list spread evenly over them all.
fn spread(count: u32) -> impl Iterator<Item = u32> {
    let count = u64::from(count);
    let gcd = |mut a: u64, mut b: u64| {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    };
    let stride = ((count as f64 * 0.618_034) as u64..).find(|&it| gcd(it, count) == 1).unwrap_or(1);
    (0..count).map(move |index| (index * stride % count) as u32)
}

/// Every number below `count` once, in an order that no pattern in a kernel follows.
fn shuffled(count: u32) -> impl Iterator<Item = u32> {
    let (mut random, mut moved) = (Random::new(0), FxHashMap::default());
    (0..count).rev().map(move |last| {
        let place = random.below(last as usize + 1) as u32;
        let replacement = moved.get(&last).copied().unwrap_or(last);
        moved.insert(place, replacement).unwrap_or(place)
    })
}

/// Each cluster's length, or none where the survey stopped short. It is empty if no branch depends
/// on the cluster.
fn survey(model: &Model, paths: &Plan, counts: &Plan) -> Result<Vec<Option<u64>>, Stop> {
    // Values that come through shared memory need the stores and barriers too.
    let plan = if paths.reads_shared { counts } else { paths };
    if !plan.varies {
        return Ok(Vec::new());
    }
    let clusters = model.setup.clusters;
    let lengths = memory::collect((0..clusters).map(|_| None), "a list of the grid's blocks");
    let (mut lengths, mut walker) = (lengths.map_err(Stop::Failed)?, Walker::new(model, plan));
    let (mut least, mut most) = (u64::MAX, 0);
    for (surveyed, cluster) in [clusters - 1].into_iter().chain(spread(clusters)).enumerate() {
        if surveyed >= 4 && walker.steps > SURVEY_STEPS && are_alike(least, most) {
            break;
        }
        let length = walker.walk(cluster, false)?.length;
        (lengths[cluster as usize], least, most) =
            (Some(length), least.min(length), most.max(length));
    }
    Ok(lengths)
}

fn are_alike(least: u64, most: u64) -> bool {
    least as f64 >= most as f64 * (1.0 - ALIKE)
}

/// The weights of the two entries around `length`, for a straight line between them. Below the
/// first entry, the line goes through zero.
pub fn around<T>(entries: &BTreeMap<u64, T>, length: u64) -> [Option<(&T, f64)>; 2] {
    match (entries.range(..=length).next_back(), entries.range(length..).next()) {
        (Some((&from, below)), Some((&to, above))) if from < to => {
            let share = (length - from) as f64 / (to - from) as f64;
            [Some((below, 1.0 - share)), Some((above, share))]
        }
        (None, Some((&to, above))) => [Some((above, length as f64 / to as f64)), None],
        (below, _) => [below.map(|it| (it.1, 1.0)), None],
    }
}

/// Why a cluster is walked.
#[derive(Clone, Copy, PartialEq)]
enum Pick {
    Traced,
    Chosen,
    Drawn,
}

pub struct Sample<'a> {
    model: &'a Model<'a>,
    pub walker: Walker<'a>,
    lengths: Vec<Option<u64>>,
    /// The length of the clusters that weren't surveyed.
    shortest: u64,
    pending: Box<dyn Iterator<Item = u32>>,
    pub walked: BTreeMap<u32, Counts>,
    /// For each length, the least of each count that a walk found.
    by_length: BTreeMap<u64, Counts>,
    /// For the replay: one cluster of each of a few lengths.
    pub traces: BTreeMap<u64, Vec<Trace>>,
    /// The bytes touched in each array after 0, 1, 2, 4... walks.
    growth: Vec<(usize, Vec<[u64; 2]>)>,
    /// For each array's reads and writes.
    shares: Vec<[Shares; 2]>,
    /// For the traces of a kernel that has [`Walker::hoping`] branches.
    hopeful: Option<Walker<'a>>,
}

impl<'a> Sample<'a> {
    pub fn new(
        model: &'a Model<'a>,
        [paths, counts]: &'a [Plan<'a>; 2],
        is_traced: bool,
    ) -> Result<Sample<'a>, Stop> {
        let lengths = survey(model, paths, counts)?;
        let mut kinds = BTreeMap::new();
        for (cluster, length) in (0..).zip(&lengths).filter_map(|(at, it)| Some((at, (*it)?))) {
            kinds.entry(length).or_insert(cluster);
        }
        let kinds: Vec<(u64, u32)> = kinds.into_iter().collect();
        let (shortest, longest) =
            (kinds.first().copied().unwrap_or_default(), kinds.last().copied().unwrap_or_default());
        let mut sample = Sample {
            model,
            walker: Walker::new(model, counts),
            lengths,
            shortest: shortest.0,
            pending: Box::new(shuffled(model.setup.clusters)),
            walked: BTreeMap::new(),
            by_length: BTreeMap::new(),
            traces: BTreeMap::new(),
            growth: vec![(0, vec![[0; 2]; model.contents.len()])],
            shares: vec![Default::default(); model.contents.len()],
            hopeful: Walker::hoping(model, counts).filter(|_| is_traced),
        };
        let pick = if is_traced { Pick::Traced } else { Pick::Chosen };
        sample.walk(longest.1, pick)?;
        if !are_alike(shortest.0, longest.0) {
            sample.walk(shortest.1, pick)?;
            sample.walk(kinds[kinds.len() / 2].1, pick)?;
        }
        if sample.lengths.is_empty() {
            sample.shortest = sample.by_length.keys().next().copied().unwrap_or_default();
        }
        // The last cluster is the likeliest to hang over an edge.
        if sample.walker.steps < WALK_STEPS {
            sample.walk(model.setup.clusters - 1, Pick::Chosen)?;
        }
        sample.walk_until(WALK_STEPS)?;
        Ok(sample)
    }

    fn walk(&mut self, cluster: u32, pick: Pick) -> Result<(), Stop> {
        if self.walked.contains_key(&cluster) {
            return Ok(());
        }
        let walked = self.walker.walk(cluster, pick == Pick::Traced && self.hopeful.is_none())?;
        self.walked.insert(cluster, walked.counts);
        let least = self.by_length.entry(walked.length).or_insert(walked.counts);
        *least = least.combine(walked.counts, f64::min);
        if pick == Pick::Traced {
            let traces = match &mut self.hopeful {
                Some(walker) => walker.walk(cluster, true)?.traces,
                None => walked.traces,
            };
            self.traces.insert(walked.length, traces);
        }
        let touched = self.walker.tally.own_footprint.bytes.as_flattened();
        for (shares, &bytes) in self.shares.as_flattened_mut().iter_mut().zip(touched) {
            shares.add(bytes as f64, pick == Pick::Drawn);
        }
        if self.walked.len().is_power_of_two() {
            self.growth.push((self.walked.len(), self.walker.footprint().bytes.clone()));
        }
        Ok(())
    }

    fn walk_until(&mut self, steps: u64) -> Result<(), Stop> {
        while self.walker.steps < steps
            && let Some(cluster) = self.pending.next()
        {
            self.walk(cluster, Pick::Drawn)?;
        }
        Ok(())
    }

    /// Doubles the sample. False if it is already as large as it may be.
    pub fn grow(&mut self) -> Result<bool, Stop> {
        let before = self.walked.len();
        self.walk_until(MOST_WALK_STEPS.min(2 * self.walker.steps))?;
        Ok(self.walked.len() > before)
    }

    pub fn length(&self, cluster: u32) -> u64 {
        self.lengths.get(cluster as usize).copied().flatten().unwrap_or(self.shortest)
    }

    pub fn counts(&self, cluster: u32) -> Counts {
        self.walked.get(&cluster).copied().unwrap_or_else(|| {
            let parts = around(&self.by_length, self.length(cluster)).into_iter().flatten();
            parts.fold(Counts::default(), |sum, (&part, share)| {
                sum.combine(part, |sum, it| sum + share * it)
            })
        })
    }

    pub fn cautious_counts(&self, cluster: u32) -> Counts {
        self.walked.get(&cluster).copied().unwrap_or_else(|| {
            let neighbours = around(&self.by_length, self.length(cluster)).into_iter().flatten();
            let least =
                neighbours.fold(self.counts(cluster), |all, it| all.combine(*it.0, f64::min));
            least.combine(least, |it, _| it * self.share_alike())
        })
    }

    /// The share of the other clusters that do no less than the lightest in the sample.
    fn share_alike(&self) -> f64 {
        RISK.powf(1.0 / self.walked.len() as f64)
    }

    /// The other clusters are taken to touch new bytes as often as the latest half of the sample did.
    pub fn dram(&self) -> Dram {
        let (setup, walked) = (self.model.setup, self.walked.len());
        let (then, earlier) =
            self.growth.iter().rfind(|it| 2 * it.0 <= walked).unwrap_or(&self.growth[0]);
        let rest = (setup.clusters as usize - walked) as f64 / (walked - then) as f64;
        let (mut dram, mut scratch) = (Dram::default(), 0.0);
        for (array, now) in self.walker.footprint().bytes.iter().enumerate() {
            let size = setup.arrays[array].size as f64;
            for (side, writes) in [(0, false), (1, true)] {
                let seen = (now[side] as f64).min(size);
                let projected = seen + rest * (now[side] - earlier[array][side]) as f64;
                match (self.model.contents[array], writes) {
                    (Contents::Output | Contents::Scratch, false) => {}
                    (Contents::Scratch, true) => scratch += seen,
                    _ => {
                        dram.bytes += projected.min(size);
                        let (all, shares) = (setup.clusters.into(), &self.shares[array][side]);
                        let least = shares.least(all, now[side] as f64, self.share_alike());
                        dram.in_doubt += (projected.min(size) - least).max(0.0);
                    }
                }
            }
        }
        Dram { bytes: dram.bytes + (scratch - self.model.gpu.l2_bytes).max(0.0), ..dram }
    }
}
