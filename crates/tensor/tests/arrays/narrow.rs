//! Elements of 4 bits, and the Rust types of the narrow elements.

use crate::refused;
use smalti_diag::codes::*;
use smalti_tensor::DType::*;
use smalti_tensor::number::{decode, encode_saturating, read_element, write_element};
use smalti_tensor::{Tensor, Tolerance, compare, f8e4m3, f8e5m2, i4, u4};

#[test]
fn nibbles_pack_across_rows_low_first() {
    let values = [1, -2, 3, -8, 7, 0, -1, 4, 5].map(|value| i4::new(value).unwrap());
    let tensor = Tensor::from_slice(&[3, 3], &values).unwrap();
    assert_eq!(tensor.bytes(), [0xe1, 0x83, 0x07, 0x4f, 0x05]);
    assert_eq!((tensor.len(), tensor.to_vec::<i4>().unwrap()), (9, values.to_vec()));
    assert_eq!(tensor.to_f64(), values.map(|value| f64::from(value.get())));
    let rounded = Tensor::from_f64(U4, &[3], &[2.5, 99.0, -1.0]).unwrap();
    assert_eq!(rounded.bytes(), [0xf2, 0]);
    refused(Tensor::from_f64(U4, &[3], &[0.0; 4]), ARRAY_DATA_MISMATCH, "3 values");
    refused(Tensor::from_bytes(U4, &[3], vec![0; 3]), ARRAY_DATA_MISMATCH, "2 bytes");
}

#[test]
fn the_spare_nibble_does_not_count() {
    let [a, b, c] =
        [0x03, 0xf3, 0x04].map(|last| Tensor::from_bytes(U4, &[3], vec![0x21, last]).unwrap());
    assert!(a == b && compare(&a, &b, Tolerance::EXACT).matches());
    assert!(a != c && compare(&a, &c, Tolerance::EXACT).first.unwrap().index == [2]);
}

#[test]
fn random_nibbles_are_the_wider_types_values() {
    for types in [[I4, I8], [U4, U8]] {
        let [narrow, wide] = types.map(|dtype| Tensor::random(dtype, &[33], 3).unwrap().to_f64());
        assert_eq!(narrow, wide);
    }
}

#[test]
fn writing_an_element_leaves_its_neighbours() {
    let mut bytes = [0x55; 4];
    write_element(I4, &mut bytes, 1, u64::MAX);
    write_element(U16, &mut bytes, 1, 0xf_1234);
    assert_eq!(bytes, [0xf5, 0x55, 0x34, 0x12]);
    assert_eq!([read_element(I4, &bytes, 1), read_element(U16, &bytes, 1)], [0xf, 0x1234]);
}

#[test]
fn saturation_stops_at_the_largest_finite_value() {
    for (dtype, largest) in [(F8E4M3, 448.0), (F8E5M2, 57344.0), (F16, 65504.0), (I4, 7.0)] {
        let through = |value| decode(dtype, encode_saturating(dtype, value));
        assert_eq!([largest * 1.5, f64::INFINITY, 3.0].map(through), [largest, largest, 3.0]);
        assert_eq!(through(f64::NAN).is_nan(), dtype.is_float());
    }
    assert_eq!(encode_saturating(F8E5M2, f64::NEG_INFINITY), 0xfb);
}

#[test]
fn narrow_values_behave_as_numbers() {
    assert_eq!((i4::new(8), i4::new(-9), u4::new(16)), (None, None, None));
    assert_eq!((i4::from_bits(0x1d).get(), u4::from_bits(0x1d).get()), (-3, 13));
    assert_eq!(format!("{:?} {}", i4::from_bits(8), f8e4m3::from_f32(0.3)), "-8 0.3125");
    assert_eq!(f8e5m2::from_f32(0.0), f8e5m2::from_f32(-0.0));
    assert_ne!(f8e4m3::from_f32(500.0), f8e4m3::from_f32(500.0));
    let tensor = Tensor::from_slice(&[1], &[f8e5m2::from_f32(-3.0)]).unwrap();
    assert_eq!((tensor.dtype(), tensor.to_f64()), (F8E5M2, vec![-3.0]));
}
