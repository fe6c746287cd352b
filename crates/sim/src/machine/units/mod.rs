//! The instructions, by family. A unit has no state: it borrows the parts that it may touch.

/// Declares a unit, and a macro of the same name that makes one from the fields of the interpreter or
/// of a larger unit, as in `SharedPort!(self).touch_shared(..)`. A unit can thus call only those whose
/// parts it has itself.
macro_rules! unit {
    ($name:ident { $($part:ident: $ty:ty,)* }) => {
        pub struct $name<'a, 's> {
            #[allow(dead_code)]
            pub cx: crate::machine::context::Context<'s>,
            $(pub $part: &'a mut $ty,)*
        }

        macro_rules! lend {
            ($owner:expr) => {
                $name { cx: $owner.cx, $($part: &mut $owner.$part,)* }
            };
        }
        pub(crate) use lend as $name;
    };
}

pub mod atomic;
pub mod barrier;
pub mod bounds;
pub mod collective;
pub mod convergence;
pub mod copy;
pub mod deadlock;
pub mod debugging;
pub mod deliver;
pub mod early_arrival;
pub mod exit;
pub mod hazards;
pub mod issue;
pub mod landing;
pub mod map_proxy;
pub mod matrix;
pub mod mbarrier;
pub mod mbarrier_life;
pub mod memory;
pub mod mma;
pub mod ordering;
pub mod phases;
pub mod promises;
pub mod shared;
pub mod skipped_copy;
pub mod stage_release;
pub mod tensor_copy;
pub mod tensor_memory;
pub mod tensor_mma;
pub mod tensor_product;
pub mod transfer;
pub mod wgmma;
pub mod wgmma_product;
pub mod wmma;
