//! Gathers the clusters' counts and traces into a [`Profile`].

use super::{Trace, loops};
use crate::evidence::{Evidence, key};
use crate::profile::{BufferTraffic, Counts, Instruction, Profile};
use crate::setup::Setup;
use smalti_diag::{Diagnostic, codes};

/// What a cluster has recorded: its counts since its last turn, and its trace.
pub struct Sample {
    /// One for each instruction.
    pub counts: Vec<Counts>,
    pub trace: Option<Trace>,
}

/// Takes samples in the order in which turns are committed.
#[derive(Default)]
pub struct Collector {
    counts: Vec<Counts>,
    first: Option<Trace>,
    last: Option<Trace>,
}

impl Collector {
    pub fn add(&mut self, sample: Sample) {
        self.counts.resize(sample.counts.len(), Counts::default());
        self.counts.iter_mut().zip(sample.counts).for_each(|(total, more)| *total += more);
        self.last = None;
        sample.trace.into_iter().for_each(|trace| self.keep(trace));
    }

    /// The run stops at a fault in this cluster.
    pub fn blame(&mut self, trace: Trace) {
        self.last = None;
        self.keep(trace);
    }

    /// If the run stops now, this cluster is shown.
    pub fn keep(&mut self, trace: Trace) {
        let place = if trace.cluster == 0 { &mut self.first } else { &mut self.last };
        *place = Some(trace);
    }

    /// `fault` ended the run, which went past the others.
    pub fn finish(
        self,
        setup: &Setup,
        evidence: &Evidence,
        passed: &[Diagnostic],
        fault: Option<&Diagnostic>,
    ) -> Profile {
        let (program, in_main_loop) = (setup.program, loops::in_main_loop(setup.program));
        let pcs: Vec<usize> = (0..self.counts.len()).collect();
        let statements =
            pcs.chunk_by(|&a, &b| program.sites[a].position == program.sites[b].position);
        let instruction = |pcs: &[usize]| {
            let (first, mut counts) = (pcs[0], Counts::default());
            pcs.iter().for_each(|&pc| counts += self.counts[pc]);
            (counts.runs > 0).then(|| Instruction {
                span: setup.line(first as u32),
                ptx_line: program.sites[first].position.line,
                opcode: program.sites[first].opcode.to_string(),
                in_main_loop: in_main_loop[first],
                width: pcs.iter().find_map(|&pc| loops::width(&program.code[pc].op)),
                counts,
            })
        };
        let faults = passed.iter().chain(fault);
        let culprits: Vec<_> =
            faults.filter_map(|it| evidence.culprits().remove(&key(it))).flatten().collect();
        let is_hung = fault.is_some_and(|it| it.code() == codes::DEADLOCK);
        let last = self.last.filter(|_| fault.is_some());
        let timelines = [(self.first, is_hung && last.is_none()), (last, is_hung)];
        let timelines = timelines
            .into_iter()
            .filter_map(|(trace, is_hung)| Some(trace?.timeline(setup, &culprits, is_hung)));
        Profile {
            instructions: statements.filter_map(instruction).collect(),
            // Other clusters stop when they hear of a fault, so their traffic depends on the host.
            buffers: if fault.is_none() { buffers(setup, evidence) } else { Vec::new() },
            timelines: timelines.collect(),
            capacity: setup.module.target.capacity(),
        }
    }
}

fn buffers(setup: &Setup, evidence: &Evidence) -> Vec<BufferTraffic> {
    let traffic = setup.arrays.iter().enumerate().map(|(index, array)| {
        let [read, written] = evidence.traffic(index);
        BufferTraffic { name: array.name.clone(), size: array.size, read, written }
    });
    traffic.skip(setup.first_buffer()).collect()
}
