//! XLA's threads flush subnormals to zero. The simulator computes with the host's floats, and mustn't.

/// Keeps subnormals on this thread, and on those that it starts, until it is dropped.
pub struct StandardFloats(control::Word);

impl StandardFloats {
    pub fn enter() -> StandardFloats {
        let saved = control::read();
        control::write(saved & !control::FLUSHING);
        StandardFloats(saved)
    }
}

impl Drop for StandardFloats {
    fn drop(&mut self) {
        control::write(self.0);
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;
    /// MXCSR's FTZ and DAZ.
    pub const FLUSHING: Word = 1 << 15 | 1 << 6;

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: it writes only `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: it sets the mode that Rust assumes, or gives the caller its own back.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;
    /// FPCR's FZ and FZ16.
    pub const FLUSHING: Word = 1 << 24 | 1 << 19;

    pub fn read() -> Word {
        let word;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: it sets the mode that Rust assumes, or gives the caller its own back.
        unsafe { asm!("msr fpcr, {}", in(reg) word) };
    }
}
