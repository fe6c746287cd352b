//! E05xx: faults that the reference evaluator finds.

codes! {
    /// Every thread of a block is waiting.
    EVAL_DEADLOCK = 501, Deadlock;
}
