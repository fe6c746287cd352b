//! Every code that smalti can raise. Each area has a file and a range of numbers.

macro_rules! codes {
    ($($(#[$doc:meta])+ $name:ident = $number:literal, $kind:ident;)*) => {
        $(
            $(#[$doc])+
            pub const $name: $crate::Code = $crate::Code {
                number: $number,
                name: stringify!($name),
                kind: $crate::Kind::$kind,
            };
        )*
        pub(super) const AREA: &[$crate::Code] = &[$($name),*];
    };
}

macro_rules! areas {
    ($($area:ident),*) => {
        $(pub use $area::*;)*

        /// Every code, in order.
        pub fn all() -> impl Iterator<Item = crate::Code> {
            [$($area::AREA),*].into_iter().flatten().copied()
        }
    };
}

mod cuda;
mod eval;
mod files;
mod gpu;
mod ir;
mod mosaic;
mod pallas;
mod sim;
mod text;
mod tpu;
mod usage;

areas!(usage, files, text, ir, gpu, eval, sim, cuda, pallas, tpu, mosaic);

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_rise_so_none_is_used_twice() {
        let codes: Vec<_> = super::all().collect();
        for pair in codes.windows(2) {
            assert!(pair[0].number < pair[1].number, "{pair:?}");
        }
    }
}
