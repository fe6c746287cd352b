//! Chooses the host's vector instructions. Results are the same without them.

#[cfg(target_arch = "x86_64")]
pulp::simd_type!({
    /// What loops over lanes are compiled for. `pulp::Arch` lacks F16C, and would compile each loop for
    /// AVX-512 too, which only matrix products gain by.
    pub struct Avx2 {
        pub sse: f!("sse"),
        pub sse2: f!("sse2"),
        pub ssse3: f!("ssse3"),
        pub avx: f!("avx"),
        pub avx2: f!("avx2"),
        pub fma: f!("fma"),
        pub f16c: f!("f16c"),
    }

    pub struct Avx512 {
        pub avx512f: f!("avx512f"),
    }
});

/// Runs `work` compiled for the widest vectors that the host has. It must be `#[inline(always)]`.
/// aarch64 needs no choice, since it always has NEON.
#[inline(always)]
pub fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = Avx2::try_new() {
        return avx2.vectorize(work);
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
    if let Some(Avx2 { sse, .. }) = Avx2::try_new() {
        // Bytes that don't start on a cache line reach into one more.
        for line in bytes.chunks(64).take(4).chain(bytes.rchunks(1).take(1)) {
            sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.as_ptr().cast());
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}
