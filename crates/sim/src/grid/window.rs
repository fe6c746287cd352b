//! How many clusters run in a round.
//!
//! Starting all that can be resident would take far more memory than most kernels need. The size
//! depends only on what the clusters did, and not on the host, so that results don't either.

const SMALLEST: usize = 32;
const LARGEST: usize = 256;
/// What a round's logs should take in all, which is about what the host's caches hold.
const LOG_BYTES: usize = 8 << 20;
/// Clusters that change memory and never finish may still be waiting for others.
const ROUNDS_OF_PATIENCE: u32 = 64;

/// What a round achieved.
#[derive(Default)]
pub struct Round {
    pub turns: usize,
    pub log_bytes: usize,
    /// Some cluster finished, or paused only because its log was full.
    pub is_advancing: bool,
    pub changed_memory: bool,
}

#[derive(Default)]
pub struct Window {
    /// What the logs leave room for.
    affordable: usize,
    /// Added because the running clusters seemed to need others.
    extra: usize,
    idle_rounds: u32,
}

impl Window {
    pub fn size(&self) -> usize {
        self.affordable.clamp(SMALLEST, LARGEST) + self.extra
    }

    pub fn adapt(&mut self, round: Round) {
        if round.is_advancing {
            self.affordable = LOG_BYTES / (round.log_bytes / round.turns).max(1);
            self.idle_rounds = 0;
            return;
        }
        self.idle_rounds += 1;
        if !round.changed_memory || self.idle_rounds == ROUNDS_OF_PATIENCE {
            (self.extra, self.idle_rounds) = (self.extra.saturating_add(4 * SMALLEST), 0);
        }
    }
}
