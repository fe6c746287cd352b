//! What a run that follows undefined values knows of each byte.

use crate::program::Pc;
use crate::words::{Place, Who};
use rustc_hash::FxHashMap;

/// Which bits of a byte are undefined, where they were first read, and whether they were computed with.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct Mark(u32);

/// The marks of one lane's register, from its lowest byte.
pub type Word = [Mark; 4];

const COMPUTED: u32 = 1 << 8;
/// Above it is one more than the position of the first reader, or zero.
const ORIGIN_SHIFT: u32 = 9;

impl Mark {
    pub const DEFINED: Mark = Mark(0);
    /// Nothing has written the byte, or read it.
    pub const UNWRITTEN: Mark = Mark(0xFF);

    pub fn made_at(pc: Pc) -> Mark {
        Mark::UNWRITTEN.read_at(pc)
    }

    pub fn bits(self) -> u8 {
        self.0 as u8
    }

    pub fn is_undefined(self) -> bool {
        self != Mark::DEFINED
    }

    pub fn is_computed(self) -> bool {
        self.0 & COMPUTED != 0
    }

    pub fn origin(self) -> Option<Pc> {
        (self.0 >> ORIGIN_SHIFT).checked_sub(1)
    }

    /// The first reader of an undefined byte is where reports say that it comes from.
    pub fn read_at(self, pc: Pc) -> Mark {
        match self.is_undefined() && self.origin().is_none() {
            true => Mark(self.0 | (pc + 1).min(u32::MAX >> ORIGIN_SHIFT) << ORIGIN_SHIFT),
            false => self,
        }
    }

    pub fn computed(self) -> Mark {
        if self.is_undefined() { Mark(self.0 | COMPUTED) } else { self }
    }

    /// The same origin, with other bits undefined.
    pub fn with_bits(self, bits: u8) -> Mark {
        if self.is_undefined() && bits != 0 {
            Mark(self.0 & !0xFF | u32::from(bits))
        } else {
            Mark::DEFINED
        }
    }

    /// The bits of both, with the origin of the first that has been computed with, or else the first.
    pub fn or(self, other: Mark) -> Mark {
        let keeps_own = self.is_computed() || self.is_undefined() && !other.is_computed();
        if keeps_own { self } else { other }.with_bits(self.bits() | other.bits())
    }

    /// For a byte of which any bit may depend on any bit of `marks`.
    pub fn any<'a>(marks: impl IntoIterator<Item = &'a Mark>) -> Mark {
        marks.into_iter().fold(Mark::DEFINED, |all, &mark| all.or(mark)).with_bits(0xFF)
    }
}

/// The undefined bits of up to eight bytes.
pub fn bits_of(marks: &[Mark]) -> u64 {
    marks.iter().rev().fold(0, |all, mark| all << 8 | u64::from(mark.bits()))
}

/// How an instruction came by an undefined value.
#[derive(Clone, Copy)]
pub enum Cause {
    /// With the first such byte that it read.
    Unwritten(Place, u64),
    Register,
    /// It shuffles from a lane that takes no part.
    AbsentLane,
    Quotient,
    /// It is a suspected load, of bytes that another thread writes.
    Race,
    /// A comment says so, and why.
    Declared,
}

/// What all the clusters of such a run share.
#[derive(Default)]
pub struct GlobalMarks {
    /// For each array. It is empty if the kernel can't write it, and it starts defined.
    pub arrays: Vec<Vec<Mark>>,
    pub origins: FxHashMap<Pc, (Cause, Who)>,
}
