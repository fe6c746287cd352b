//! The edge where the host's vector instructions are chosen. Results are the same without them.
#![allow(unsafe_code)]

/// Runs `work` compiled for the widest vectors that the host has. It must be `#[inline(always)]`.
#[inline(always)]
pub fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = Avx2::detect() {
        return avx2.run(work);
    }
    portable(work)
}

#[cfg_attr(target_arch = "x86_64", cold, inline(never))]
fn portable<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Asks the host to bring the start of `bytes` into its cache.
#[inline(always)]
pub fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    // Bytes that don't start on a cache line reach into one more.
    for line in bytes.chunks(64).take(4).chain(bytes.rchunks(1).take(1)) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 has SSE, and a prefetch can't fault.
        unsafe { _mm_prefetch(line.as_ptr().cast(), _MM_HINT_T1) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}

#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use crate::lanes::Row;
    use crate::math::element::Chunk;
    use crate::math::product::Octet;
    use std::arch::x86_64::*;
    use std::mem::transmute;
    use std::sync::LazyLock;

    /// Proof that the host has AVX2, FMA and F16C.
    #[derive(Clone, Copy)]
    pub struct Avx2(());

    static AVX2: LazyLock<Option<Avx2>> = LazyLock::new(|| {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        found.then_some(Avx2(()))
    });

    #[target_feature(enable = "avx2,fma,f16c")]
    fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    /// Proof that the host has AVX-512. Only matrix products gain by it.
    #[derive(Clone, Copy)]
    pub struct Avx512(());

    impl Avx512 {
        #[inline(always)]
        pub fn detect() -> Option<Avx512> {
            is_x86_feature_detected!("avx512f").then_some(Avx512(()))
        }

        /// As [`crate::math::product::accumulate`] for a fragment, on both halves of 16 rows at
        /// once: it takes eight independent sums to keep the host's multipliers busy.
        #[inline(always)]
        pub fn accumulate(self, d: [&mut Row; 4], a: [&[Row]; 2], b: &[Octet]) {
            // SAFETY: `self` proves that the host has the feature.
            unsafe { accumulate_wide(d, a, b) }
        }
    }

    #[target_feature(enable = "avx512f")]
    fn accumulate_wide(d: [&mut Row; 4], [upper, lower]: [&[Row]; 2], b: &[Octet]) {
        // SAFETY: the transmutes are between plain data of one size.
        unsafe {
            let mut sums = transmute::<[Row; 4], [[__m512; 2]; 4]>([*d[0], *d[1], *d[2], *d[3]]);
            for ((upper, lower), b) in upper.iter().zip(lower).zip(b) {
                let a = transmute::<[Row; 2], [[__m512; 2]; 2]>([*upper, *lower]);
                let [even, odd] = transmute::<Octet, [__m128; 2]>(*b);
                let b = [_mm512_broadcast_f32x4(even), _mm512_broadcast_f32x4(odd)];
                for row in 0..4 {
                    for part in 0..2 {
                        sums[row][part] =
                            _mm512_fmadd_ps(a[row / 2][part], b[row % 2], sums[row][part]);
                    }
                }
            }
            for row in 0..4 {
                *d[row] = transmute::<[__m512; 2], Row>(sums[row]);
            }
        }
    }

    impl Avx2 {
        #[inline(always)]
        pub fn detect() -> Option<Avx2> {
            *AVX2
        }

        #[inline(always)]
        pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
            // SAFETY: `self` proves that the host has the features.
            unsafe { run(work) }
        }

        /// See [`crate::math::product::accumulate`]. Call it inside [`Avx2::run`].
        #[inline(always)]
        pub fn accumulate(
            self,
            [even_row, odd_row]: [&mut Row; 2],
            a: &[Row],
            b: &[Octet],
            column: Option<usize>,
        ) {
            // SAFETY: `self` proves the features. The transmutes are between plain data of one size.
            unsafe {
                let mut even = transmute::<Row, [__m256; 4]>(*even_row);
                let mut odd = transmute::<Row, [__m256; 4]>(*odd_row);
                for (a, b) in a.iter().zip(b) {
                    let a = transmute::<Row, [__m256; 4]>(*a);
                    let [low, high] = transmute::<Octet, [__m128; 2]>(*b);
                    let (first, second) = match column {
                        None => (_mm256_set_m128(low, low), _mm256_set_m128(high, high)),
                        Some(at) => (_mm256_set1_ps(b[at & 3]), _mm256_set1_ps(b[4 + (at & 3)])),
                    };
                    for part in 0..4 {
                        even[part] = _mm256_fmadd_ps(a[part], first, even[part]);
                        odd[part] = _mm256_fmadd_ps(a[part], second, odd[part]);
                    }
                }
                *even_row = transmute::<[__m256; 4], Row>(even);
                *odd_row = transmute::<[__m256; 4], Row>(odd);
            }
        }

        #[inline(always)]
        fn widen(self, halves: __m128i, is_bf16: bool) -> Octet {
            // SAFETY: as in `accumulate`.
            unsafe {
                match is_bf16 {
                    true => transmute::<__m256i, Octet>(_mm256_slli_epi32(
                        _mm256_cvtepu16_epi32(halves),
                        16,
                    )),
                    false => transmute::<__m256, Octet>(_mm256_cvtph_ps(halves)),
                }
            }
        }

        /// Widens eight 16-bit values of one `k`.
        #[inline(always)]
        pub fn widen_across(self, chunk: Chunk, is_bf16: bool) -> Octet {
            // SAFETY: as in `accumulate`.
            unsafe {
                let evens_first =
                    _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
                self.widen(
                    _mm_shuffle_epi8(transmute::<Chunk, __m128i>(chunk), evens_first),
                    is_bf16,
                )
            }
        }

        /// Widens and transposes eight rows of eight 16-bit values.
        #[inline(always)]
        pub fn widen_along(self, rows: [Chunk; 8], is_bf16: bool, out: &mut [Octet]) {
            // SAFETY: as in `accumulate`.
            unsafe {
                let mut v = transmute::<[Chunk; 8], [__m128i; 8]>(rows);
                v = [v[0], v[2], v[4], v[6], v[1], v[3], v[5], v[7]];
                // Three perfect shuffles transpose an 8 by 8 matrix.
                for _ in 0..3 {
                    let old = v;
                    for i in 0..4 {
                        v[2 * i] = _mm_unpacklo_epi16(old[i], old[i + 4]);
                        v[2 * i + 1] = _mm_unpackhi_epi16(old[i], old[i + 4]);
                    }
                }
                for (out, halves) in out[..8].iter_mut().zip(v) {
                    *out = self.widen(halves, is_bf16);
                }
            }
        }

        /// Gives each lane the value of its group of four lanes.
        #[inline(always)]
        pub fn spread_over_groups(self, octet: Octet) -> Row {
            // SAFETY: as in `accumulate`.
            unsafe {
                let values = transmute::<Octet, __m256>(octet);
                let parts = [
                    _mm256_permute_ps(values, 0x00),
                    _mm256_permute_ps(values, 0x55),
                    _mm256_permute_ps(values, 0xAA),
                    _mm256_permute_ps(values, 0xFF),
                ];
                transmute::<[__m256; 4], Row>(parts)
            }
        }
    }
}
