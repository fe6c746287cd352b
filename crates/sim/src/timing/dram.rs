//! From what a sample of clusters touched to what the whole grid does.

/// The standard deviations, and the events of a rare kind, that a sample misses by with a chance of 1%.
const DEVIATIONS: f64 = 2.33;
const UNSEEN: f64 = 4.61;

/// The bytes that go to or from DRAM, if none goes twice.
#[derive(Clone, Copy, Default)]
pub struct Dram {
    pub bytes: f64,
    /// The part that a sample of this size can't vouch for.
    pub in_doubt: f64,
}

/// The bytes that each cluster of a sample has read of one array, or has written.
#[derive(Clone, Copy, Default)]
pub struct Shares {
    clusters: f64,
    total: f64,
    /// Of those that were drawn at random: how many, and the sums of their bytes and of its squares.
    drawn: [f64; 3],
}

impl Shares {
    pub fn add(&mut self, bytes: f64, is_drawn: bool) {
        (self.clusters, self.total) = (self.clusters + 1.0, self.total + bytes);
        if is_drawn {
            let [count, sum, squares] = self.drawn;
            self.drawn = [count + 1.0, sum + bytes, squares + bytes * bytes];
        }
    }

    /// The least that a grid of `all` touches, given the `distinct` bytes of the sample, and the
    /// share of the others that are `alike`.
    ///
    /// That is the sum of every cluster's bytes, less what pairs have in common. A sample of one cluster
    /// in `k` has one pair in `k²`.
    pub fn least(&self, all: f64, distinct: f64, alike: f64) -> f64 {
        let [count, sum, squares] = self.drawn;
        if sum == 0.0 {
            return distinct;
        }
        let mean = sum / count;
        let error = ((squares / count - mean * mean).max(0.0) / count).sqrt();
        let others = (all - self.clusters) * alike * (mean - DEVIATIONS * error);
        let (common, each) = (self.total - distinct, squares / sum);
        let most_common = common + DEVIATIONS * (common * each).sqrt() + UNSEEN * each;
        distinct + (others - most_common * ((all / self.clusters).powi(2) - 1.0)).max(0.0)
    }
}
