use smalti_tensor::DType::{self, *};
use smalti_tensor::number::{decode, encode};

const SMALL_FLOATS: [DType; 4] = [F8E4M3, F8E5M2, F16, BF16];

#[test]
fn landmarks_have_their_published_values() {
    let cases = [
        (F8E4M3, 0x7e, 448.0),
        (F8E4M3, 0x01, 1.0 / 512.0),
        (F8E4M3, 0xb8, -1.0),
        (F8E5M2, 0x7b, 57344.0),
        (F8E5M2, 0xfc, f64::NEG_INFINITY),
        (F16, 0x7bff, 65504.0),
        (BF16, 0x4049, 3.140625),
        (I8, 0x80, -128.0),
        (U16, 0xffff, 65535.0),
        (I64, u64::MAX, -1.0),
    ];
    for (dtype, raw, value) in cases {
        assert_eq!((decode(dtype, raw), encode(dtype, value)), (value, raw), "{dtype}");
    }
}

/// The doubles on either side of a tie catch a conversion that goes through `f32`.
#[test]
fn every_small_float_rounds_once_to_nearest_even() {
    for dtype in SMALL_FLOATS {
        let sign = 1 << (dtype.bits() - 1);
        for raw in (0..).take_while(|&raw| decode(dtype, raw + 1).is_finite()) {
            let (low, high) = (decode(dtype, raw), decode(dtype, raw + 1));
            let tie = low.midpoint(high);
            let cases = [
                (low, raw),
                (tie.next_down(), raw),
                (tie, raw + raw % 2),
                (tie.next_up(), raw + 1),
            ];
            for (value, want) in cases {
                assert_eq!(encode(dtype, value), want, "{dtype} {value:e}");
                assert_eq!(encode(dtype, -value), want | sign, "{dtype} {value:e}");
            }
        }
    }
}

#[test]
fn floats_overflow_and_keep_nan() {
    let through = |dtype, value| decode(dtype, encode(dtype, value));
    assert_eq!(through(F16, 65519.9), 65504.0);
    assert_eq!(through(F16, 65520.0), f64::INFINITY);
    assert_eq!(through(BF16, -1e300), f64::NEG_INFINITY);
    assert_eq!(through(F8E4M3, 464.0), 448.0);
    assert!(through(F8E4M3, 464.1).is_nan() && through(F8E4M3, f64::INFINITY).is_nan());
    for dtype in SMALL_FLOATS {
        assert!(through(dtype, f64::NAN).is_nan());
        assert_eq!(encode(dtype, 5e-324), 0);
    }
}

#[test]
fn integers_round_to_even_and_saturate() {
    assert_eq!(
        [0.5, 1.5, -2.5, 300.0, -1e30, f64::NAN].map(|x| encode(I8, x)),
        [0, 2, 0xfe, 0x7f, 0x80, 0]
    );
    assert_eq!([-1.0, 1e30].map(|x| encode(U64, x)), [0, u64::MAX]);
}
