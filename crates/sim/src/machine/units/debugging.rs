//! What kernels use to report on themselves: `vprintf` and `__assertfail`.

use super::shared::SharedPort;
use crate::lanes::{self, Row};
use crate::limits::PRINTED_BYTES;
use crate::machine::context::Context;
use crate::machine::parts::delivery::Delivery;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::log::{Global, Log};
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{Arrays, At, Flow, Ran};
use crate::printf::{BadFormat, Conversion};
use crate::program::Space;
use crate::shadow::{Effect, Run};
use crate::words::Place;
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::number::read_raw;
use std::collections::VecDeque;

/// The most that a report shows of an assertion's texts.
const ASSERTION_BYTES: usize = 1000;

enum Stop {
    /// Global memory lacks the cluster's own writes to the bytes.
    Stale,
    Fault(Diagnostic),
}

impl From<Diagnostic> for Stop {
    fn from(fault: Diagnostic) -> Stop {
        Stop::Fault(fault)
    }
}

/// Reads through one lane's generic addresses, and notes what the race checks must see.
struct Reader<'a> {
    cx: Context<'a>,
    warps: &'a Warps<'a>,
    shared: &'a [SharedMemory],
    log: &'a Log,
    arrays: &'a [&'a [u8]],
    at: At<'a>,
    reads: Vec<(Place, Run)>,
}

impl<'a> Reader<'a> {
    fn memory(&self, place: Place) -> &'a [u8] {
        match place {
            Place::Array(array) => self.arrays[array],
            Place::Shared(rank) => &self.shared[rank].bytes,
            Place::Param => &self.cx.setup.params,
            Place::Const => &self.cx.setup.module.globals.constant_bytes,
            Place::Local | Place::Tensor(_) => {
                let local = &self.warps[self.at.warp].local;
                &local[lanes::first(self.at.lanes) * local.len() / 32..][..local.len() / 32]
            }
        }
    }

    fn note(&mut self, place: Place, offset: u64, length: usize) -> Result<(), Stop> {
        let run = Run::new(offset, length as u32);
        match place {
            Place::Array(array) if self.log.is_stale(array, 0, &[run]) => {
                return Err(Stop::Stale);
            }
            Place::Array(_) | Place::Shared(_) => self.reads.push((place, run)),
            _ => {}
        }
        Ok(())
    }

    /// The next argument, which is aligned to its size.
    fn argument(&mut self, next: &mut u64, size: u32) -> Result<u64, Stop> {
        let address = next.checked_next_multiple_of(size.into()).unwrap_or(*next);
        let (place, offset) =
            self.cx.resolve(self.at, Space::Generic, address, size.into(), size)?;
        *next = address + u64::from(size);
        self.note(place, offset, size as usize)?;
        Ok(read_raw(&self.memory(place)[offset as usize..][..size as usize]))
    }

    /// The bytes before the next zero, or the first `most` of them.
    fn text(&mut self, address: u64, most: usize) -> Result<&'a [u8], Stop> {
        if most == 0 {
            return Ok(&[]);
        }
        let (place, offset) = self.cx.resolve(self.at, Space::Generic, address, 1, 1)?;
        let rest = &self.memory(place)[offset as usize..];
        let length = rest.iter().take(most).take_while(|&&byte| byte != 0).count();
        let with_zero = (length + 1).min(most);
        self.note(place, offset, with_zero)?;
        self.cx.resolve(self.at, Space::Generic, address, with_zero as u64, 1)?;
        Ok(&rest[..length])
    }

    /// Appends the lane's text, and gives the number of arguments that it took.
    fn format(&mut self, out: &mut Vec<u8>) -> Result<u32, Stop> {
        let [format, mut next] =
            [0, 2].map(|index| self.warps.wide(self.at, index, lanes::first(self.at.lanes)));
        let (mut format, mut count) = (self.text(format, PRINTED_BYTES)?, 0);
        let end = out.len() + PRINTED_BYTES;
        while let Some(&byte) = format.split_off_first().filter(|_| out.len() <= end) {
            if byte != b'%' {
                out.push(byte);
                continue;
            }
            let star = || {
                count += 1;
                self.argument(&mut next, 4).map(|raw| raw as i32)
            };
            let conversion = Conversion::parse(&mut format, star).map_err(|bad| match bad {
                BadFormat::Argument(stop) => stop,
                BadFormat::Has(problem) => Stop::Fault(self.cx.fault(
                    codes::BAD_PRINT_FORMAT,
                    self.at,
                    format!("the format of `vprintf` has {problem}"),
                    "use a conversion such as `%d`, `%lld`, `%f` or `%s`, and `%%` for a percent sign",
                )),
            })?;
            if conversion.letter == b'%' {
                out.push(b'%');
                continue;
            }
            let raw = self.argument(&mut next, conversion.argument_bytes())?;
            count += 1;
            match (conversion.letter, conversion.precision) {
                (b's', most) => {
                    conversion.write_text(self.text(raw, most.unwrap_or(PRINTED_BYTES))?, out)
                }
                _ => conversion.write(raw, out),
            }
        }
        Ok(count)
    }
}

unit! {
    Debugging {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        global: Global<'s>,
        flights: VecDeque<Delivery>,
        tally: Tally,
        findings: Findings<'s>,
    }
}

impl Debugging<'_, '_> {
    fn reader<'a>(&'a self, arrays: &'a [&'a [u8]], at: At<'a>) -> Reader<'a> {
        let (warps, shared, log) = (&*self.warps, &*self.shared, &self.global.log);
        Reader { cx: self.cx, warps, shared, log, arrays, at, reads: Vec::new() }
    }

    pub fn print(&mut self, at: At, arrays: &Arrays) -> Ran<Flow> {
        let arrays: Vec<&[u8]> = arrays.iter().map(|array| &**array).collect();
        let (mut text, mut counts, mut reads) = (Vec::new(), Row::splat(0), Vec::new());
        let mut fault = None;
        for lane in lanes::each(at.lanes) {
            let at = at.lane(lane);
            let mut reader = self.reader(&arrays, at);
            let start = text.len();
            match reader.format(&mut text) {
                Ok(count) => counts[lane] = count,
                Err(Stop::Stale) => return Ok(self.warps.park(at, Wait::Commit)),
                Err(Stop::Fault(cause)) => {
                    text.truncate(start);
                    fault = Some(cause);
                    break;
                }
            }
            reads.extend(reader.reads.into_iter().map(|(place, run)| (at, place, run)));
        }
        self.tally.penalty += text.len() as u64;
        // The warps that go on after a fault would bury what came before it.
        if !self.findings.has_fault() {
            self.global.log.print(self.cx.setup.block_id(self.cx.index, at.block), &text);
        }
        for (at, place, run) in reads {
            let event = self.warps.event(at, Effect::Read);
            match place {
                Place::Shared(rank) => {
                    SharedPort!(self).touch_shared(rank, &event, &[run], None)?
                }
                Place::Array(array) if self.cx.setup.arrays[array].is_tracked => {
                    self.global.read(array, event, &[run], self.warps.snapshot(at.warp))
                }
                _ => {}
            }
        }
        self.warps.set(at, 0, &counts);
        fault.map_or(Ok(Flow::Next), Err)
    }

    pub fn fail_assertion(&mut self, at: At, arrays: &Arrays) -> Ran<Flow> {
        let arrays: Vec<&[u8]> = arrays.iter().map(|array| &**array).collect();
        let lane = lanes::first(at.lanes);
        let mut reader = self.reader(&arrays, at.lane(lane));
        let texts = [0, 2].map(|index| {
            match reader.text(self.warps.wide(at, index, lane), ASSERTION_BYTES) {
                Ok(text) => Some(String::from_utf8_lossy(text).trim().to_owned()),
                Err(Stop::Fault(_)) => Some(String::new()),
                Err(Stop::Stale) => None,
            }
        });
        let [Some(condition), Some(file)] = texts else {
            return Ok(self.warps.park(at, Wait::Commit));
        };
        let reason = if condition.is_empty() { condition } else { format!(": {condition}") };
        let message = match (file.as_str(), self.warps.source(at, 4)[lane]) {
            ("", _) => format!("an assertion failed{reason}"),
            (file, line) => format!("the assertion at {file}:{line} failed{reason}"),
        };
        Err(self.cx.fault(codes::KERNEL_TRAPPED, at, message, "see why the condition doesn't hold"))
    }
}
