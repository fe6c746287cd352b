//! Searches a log of any length, a window at a time.

use super::{Found, Pasted, Search};
use crate::Index;
use std::io::{self, Read};

const WINDOW_BYTES: u64 = 4 << 20;
/// What a window repeats of the one before, so that some window holds each traceback whole.
const OVERLAP_BYTES: usize = 256 << 10;

impl Index {
    /// As [`look_up`](Index::look_up), for all that `log` gives.
    pub fn search_log(&self, mut log: impl Read) -> io::Result<Vec<Found<'_>>> {
        let (mut search, mut window, mut is_first) = (Search::new(self), Vec::new(), true);
        loop {
            let is_last =
                log.by_ref().take(WINDOW_BYTES).read_to_end(&mut window)? < WINDOW_BYTES as usize;
            // PowerShell saves logs as UTF-16, in which ASCII has a zero byte beside each letter.
            window.retain(|&byte| byte != 0);
            let text = String::from_utf8_lossy(&window);
            if is_first && is_last {
                return Ok(self.look_up(&text));
            }
            search.add(&Pasted::new(&text));
            if is_last {
                return Ok(search.finish());
            }
            window.drain(..window.len().saturating_sub(OVERLAP_BYTES));
            is_first = false;
        }
    }
}
