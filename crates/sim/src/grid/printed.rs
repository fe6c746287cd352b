//! Gathers what blocks print, in an order that doesn't depend on when they ran.

use crate::limits::PRINTED_BYTES;
use smalti_diag::Diagnostic;
use std::collections::BTreeMap;

/// How much of the latest text a fault's report shows.
const RECENT_LINES: usize = 20;
const RECENT_BYTES: usize = 4096;

#[derive(Default)]
pub struct Printed {
    /// By z, y and x. Together, the first [`PRINTED_BYTES`] of the whole text.
    blocks: BTreeMap<[u32; 3], Vec<u8>>,
    kept: usize,
    is_cut: bool,
    /// The end of the text, in the order of its arrival.
    recent: Vec<u8>,
}

impl Printed {
    pub fn add(&mut self, [x, y, z]: [u32; 3], text: &[u8]) {
        self.recent.extend(text);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_BYTES));
        self.blocks.entry([z, y, x]).or_default().extend(text);
        self.kept += text.len();
        while self.kept > PRINTED_BYTES
            && let Some(mut last) = self.blocks.last_entry()
        {
            let excess = self.kept - PRINTED_BYTES;
            match last.get().len().checked_sub(excess) {
                None | Some(0) => self.kept -= last.remove().len(),
                Some(left) => {
                    last.get_mut().truncate(left);
                    self.kept -= excess;
                }
            }
            self.is_cut = true;
        }
    }

    pub fn into_text(self) -> String {
        let bytes: Vec<u8> = self.blocks.into_values().flatten().collect();
        let text = String::from_utf8_lossy(&bytes);
        if !self.is_cut {
            return text.into_owned();
        }
        let lines = text.rsplit_once('\n').map_or(&*text, |(lines, _)| lines);
        format!("{lines}\n[the output is cut here, at {} MiB]\n", PRINTED_BYTES >> 20)
    }

    /// Adds the latest lines to a fault's report.
    pub fn annotate(&self, fault: Diagnostic) -> Diagnostic {
        let text = String::from_utf8_lossy(&self.recent);
        let lines: Vec<_> = text.lines().collect();
        // The first of several may have lost its start.
        let partial = usize::from(self.recent.len() == RECENT_BYTES && lines.len() > 1);
        let first = lines.len().saturating_sub(RECENT_LINES).max(partial);
        let title = match first {
            _ if lines.is_empty() => return fault,
            0 => "the kernel had printed:",
            _ => "the last that the kernel had printed:",
        };
        fault.with_note(format!("{title}\n{}", lines[first..].join("\n")))
    }
}
