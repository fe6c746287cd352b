//! What a caller may limit and check in a run.

/// Tells whether a run is no longer wanted.
pub type IsCancelled = std::sync::Arc<dyn Fn() -> bool + Send + Sync>;

/// Limits on a run.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Asked at each step whether to give up.
    pub is_cancelled: Option<IsCancelled>,
    /// How many steps each device's whole grid may take. An operation is one, and so is the end of a region.
    pub max_steps: u64,
    /// How many bytes of shared and tensor memory the blocks that are alive may declare in all.
    pub max_shared_bytes: u64,
    /// How many blocks may be alive at once, because they wait for later ones.
    pub max_live_blocks: u64,
    /// How much text the kernel may print.
    pub max_printed_bytes: u64,
    /// Whether a TPU's rules hold too: no block uses what another writes, and no window lies wholly
    /// outside its array.
    pub tpu_rules: bool,
    /// Whether to report undefined values that matter, and outputs that are left unwritten.
    pub checks_undefined: bool,
    /// Whether a block may end with a copy or an MMA that nothing has waited for.
    pub allows_unfinished: bool,
    /// Whether a load may read what a copy is still writing. It finds what was there before.
    pub allows_loads_during_copies: bool,
    /// Whether to report what no semaphore orders, in a kernel with remote DMAs or signals.
    pub checks_order: bool,
    /// With 0, such a kernel's cores take turns in order. Any other shuffles them.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            is_cancelled: None,
            max_steps: 1 << 28,
            max_shared_bytes: 64 << 20,
            max_live_blocks: 4096,
            max_printed_bytes: 64 << 20,
            tpu_rules: false,
            checks_undefined: true,
            allows_unfinished: false,
            allows_loads_during_copies: false,
            checks_order: true,
            seed: 0,
        }
    }
}
