//! Allocation that fails with a diagnostic, where Rust's own would abort the process.
//!
//! What grows with the user's arrays is allocated here. Work that makes many small allocations
//! asks beforehand whether there is room for them.

use bytemuck::Zeroable;
use smalti_diag::{Diagnostic, codes};
use std::fmt::Display;

/// Kept free for small allocations that nobody counts, such as those of the diagnostic itself.
const SPARE: usize = 48 << 20;
/// An allocation of this size or more must leave the spare.
const LARGE: usize = 1 << 20;
/// How much a [`Headroom`] asks for at a time.
const STRIDE: usize = 32 << 20;

type Outcome<T = ()> = Result<T, Diagnostic>;

/// The error for `what`, which needs `bytes`.
pub fn exhausted(what: impl Display, bytes: usize) -> Diagnostic {
    let message = format!("not enough memory for {what}, which needs {bytes} free bytes");
    Diagnostic::error(codes::ARRAY_TOO_LARGE, message)
        .with_help("use smaller arrays, or give the process more memory")
}

fn is_free(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    let fits = probe.try_reserve_exact(bytes.saturating_add(SPARE)).is_ok();
    // The optimiser would take an unused allocation to succeed.
    std::hint::black_box(&probe);
    fits
}

fn checked<T>(items: Option<Vec<T>>, count: usize, what: impl Display) -> Outcome<Vec<T>> {
    let bytes = count.saturating_mul(size_of::<T>());
    items.filter(|_| bytes < LARGE || is_free(0)).ok_or_else(|| exhausted(what, bytes))
}

/// Fails unless `bytes` more could be allocated now. It touches and keeps none of them.
pub fn ensure(bytes: usize, what: impl Display) -> Outcome {
    if is_free(bytes) { Ok(()) } else { Err(exhausted(what, bytes.saturating_add(SPARE))) }
}

/// `count` zeros.
pub fn zeroed<T: Zeroable>(count: usize, what: impl Display) -> Outcome<Vec<T>> {
    checked(bytemuck::try_zeroed_vec(count).ok(), count, what)
}

/// An empty vector with room for `count` items.
pub fn reserved<T>(count: usize, what: impl Display) -> Outcome<Vec<T>> {
    let mut items = Vec::new();
    checked(items.try_reserve_exact(count).ok().map(|()| items), count, what)
}

/// A vector of `items`.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>, what: impl Display) -> Outcome<Vec<T>> {
    let mut all = reserved(items.len(), what)?;
    all.extend(items);
    Ok(all)
}

/// A copy of `items`.
pub fn copy<T: Copy>(items: &[T], what: impl Display) -> Outcome<Vec<T>> {
    let mut all = reserved(items.len(), what)?;
    all.extend_from_slice(items);
    Ok(all)
}

/// Lengthens `items` to `count`, with copies of `item`.
pub fn grow<T: Clone>(items: &mut Vec<T>, count: usize, item: T, what: impl Display) -> Outcome {
    if count > items.capacity() {
        let fits = items.try_reserve(count - items.len()).is_ok();
        *items = checked(fits.then(|| std::mem::take(items)), count, what)?;
    }
    items.resize(count, item);
    Ok(())
}

/// As [`ensure`], for work of many small steps: it asks the allocator only now and then.
#[derive(Default)]
pub struct Headroom {
    left: usize,
}

impl Headroom {
    /// Call it before a step that may allocate `bytes`. `growth` gives what long-lived vectors would
    /// take if they doubled.
    #[inline]
    pub fn spend(&mut self, bytes: usize, growth: impl FnOnce() -> usize, what: &str) -> Outcome {
        self.left = match self.left.checked_sub(bytes) {
            Some(left) => left,
            None => ensure(bytes.saturating_add(growth() + STRIDE), what).map(|()| STRIDE)?,
        };
        Ok(())
    }
}

#[test]
fn what_no_address_space_holds_is_an_error() {
    let huge = isize::MAX as usize / 2;
    let errors = [
        ensure(huge, "it").unwrap_err(),
        zeroed::<u8>(huge, "it").unwrap_err(),
        reserved::<u64>(huge, "it").unwrap_err(),
        grow(&mut vec![0u8], huge, 0, "it").unwrap_err(),
        Headroom::default().spend(1, || huge, "it").unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.code() == codes::ARRAY_TOO_LARGE));
    assert_eq!(copy(&[7u8; LARGE], "it").unwrap(), [7; LARGE]);
}
