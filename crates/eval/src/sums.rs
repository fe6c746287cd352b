//! The loop that takes most of a product's time.

/// The rows and columns of the sums that stay in the host's registers.
const PATCH: [usize; 2] = [4, 8];

/// `totals += xs × ys`, all row-major. Each total takes its terms in order, whatever the host.
pub(crate) fn add_products(totals: &mut [f64], xs: &[f64], ys: &[f64], columns: usize) {
    let ([height, width], depth) = (PATCH, ys.len() / columns);
    let mut panel = vec![[0.0; PATCH[1]]; depth];
    let mut bands = vec![[0.0; PATCH[0]]; (xs.len() / depth).div_ceil(height) * depth];
    for (i, row) in xs.chunks_exact(depth).enumerate() {
        bands[i / height * depth..].iter_mut().zip(row).for_each(|(all, &x)| all[i % height] = x);
    }
    for first in (0..columns).step_by(width) {
        let used = width.min(columns - first);
        for (copy, row) in panel.iter_mut().zip(ys.chunks_exact(columns)) {
            copy[..used].copy_from_slice(&row[first..][..used]);
        }
        for (rows, band) in totals.chunks_mut(height * columns).zip(bands.chunks_exact(depth)) {
            let mut patch = [[0.0; PATCH[1]]; PATCH[0]];
            for (sums, row) in patch.iter_mut().zip(rows.chunks_exact(columns)) {
                sums[..used].copy_from_slice(&row[first..][..used]);
            }
            patch = pulp::Arch::new().dispatch(Patch { sums: patch, band, panel: &panel });
            for (sums, row) in patch.iter().zip(rows.chunks_exact_mut(columns)) {
                row[first..][..used].copy_from_slice(&sums[..used]);
            }
        }
    }
}

/// For each step along `K`, the factors of a patch's rows and of its columns.
struct Patch<'a> {
    sums: [[f64; PATCH[1]]; PATCH[0]],
    band: &'a [[f64; PATCH[0]]],
    panel: &'a [[f64; PATCH[1]]],
}

impl pulp::WithSimd for Patch<'_> {
    type Output = [[f64; PATCH[1]]; PATCH[0]];

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) -> Self::Output {
        let Patch { mut sums, band, panel } = self;
        for (xs, ys) in band.iter().zip(panel) {
            for (row, x) in sums.iter_mut().zip(xs) {
                row.iter_mut().zip(ys).for_each(|(sum, y)| *sum += x * y);
            }
        }
        sums
    }
}
