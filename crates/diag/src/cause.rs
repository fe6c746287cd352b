//! Typed causes, so that nothing chooses by a message's words.

/// Which of a code's faults it is, for whoever rewords a report. It is not shown, and may change.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[doc(hidden)]
pub enum Cause {
    /// A race between blocks that are not of one cluster.
    RaceBetweenClusters,
    /// A race within a cluster, with a copy or an MMA on one side.
    RaceWithAsynchronousAccess,
    /// Lanes of one store write different values to one address.
    LanesCollide,
    /// A barrier's phase gets more arrivals than it awaits.
    TooManyArrivals,
}
