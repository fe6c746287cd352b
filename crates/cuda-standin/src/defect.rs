//! Makes chosen kernels misbehave, to test what should notice it.

use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq)]
pub enum Defect {
    Hangs,
    IsWrong,
}

impl Defect {
    pub fn of(ptx: &str, settings: &Settings) -> Option<Defect> {
        let has = |text: &str| !text.is_empty() && ptx.contains(text);
        let hangs = has(&settings.hang_on).then_some(Defect::Hangs);
        hangs.or(has(&settings.wrong_on).then_some(Defect::IsWrong))
    }
}

/// Flips a bit of the first byte that differs from `before`, which has the buffers end to end.
pub fn spoil(buffers: &mut [Vec<u8>], before: &[u8]) {
    if let Some((byte, _)) =
        buffers.iter_mut().flatten().zip(before).find(|(new, old)| *new != *old)
    {
        *byte ^= 1;
    }
}
