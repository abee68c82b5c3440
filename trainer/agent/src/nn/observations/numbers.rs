//! Decodes packed little-endian numbers of any type.

use rljob_core::space::Dtype;

/// Fills `values` from the start of `bytes`.
pub fn read(dtype: Dtype, bytes: &[u8], values: &mut [f32]) {
    match dtype {
        Dtype::Bool => convert(bytes, values, |[byte]| f32::from(byte != 0)),
        Dtype::U8 => convert(bytes, values, |[byte]| f32::from(byte)),
        Dtype::I8 => convert(bytes, values, |raw| f32::from(i8::from_le_bytes(raw))),
        Dtype::U16 => convert(bytes, values, |raw| f32::from(u16::from_le_bytes(raw))),
        Dtype::I16 => convert(bytes, values, |raw| f32::from(i16::from_le_bytes(raw))),
        Dtype::U32 => convert(bytes, values, |raw| u32::from_le_bytes(raw) as f32),
        Dtype::I32 => convert(bytes, values, |raw| i32::from_le_bytes(raw) as f32),
        Dtype::U64 => convert(bytes, values, |raw| u64::from_le_bytes(raw) as f32),
        Dtype::I64 => convert(bytes, values, |raw| i64::from_le_bytes(raw) as f32),
        Dtype::F16 => convert(bytes, values, |raw| half(u16::from_le_bytes(raw))),
        Dtype::F32 => convert(bytes, values, f32::from_le_bytes),
        Dtype::F64 => convert(bytes, values, |raw| f64::from_le_bytes(raw) as f32),
    }
}

fn convert<const N: usize>(bytes: &[u8], values: &mut [f32], number: impl Fn([u8; N]) -> f32) {
    for (value, raw) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = number(*raw);
    }
}

/// Decodes IEEE 754's binary16.
fn half(bits: u16) -> f32 {
    let (exponent, fraction) = (u32::from(bits >> 10 & 0x1f), u32::from(bits & 0x3ff));
    let magnitude = match exponent {
        0 => fraction as f32 / (1 << 24) as f32,
        0x1f => f32::from_bits(0xff << 23 | fraction << 13),
        _ => f32::from_bits((exponent + 127 - 15) << 23 | fraction << 13),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

/// Writes a block of `size` values for each int64 in `bytes`. A choice outside its block leaves it all zeros.
pub fn one_hot(sizes: &[usize], bytes: &[u8], mut values: &mut [f32]) {
    values.fill(0.);
    for (&size, raw) in sizes.iter().zip(bytes.as_chunks().0) {
        let block;
        (block, values) = values.split_at_mut(size);
        if let Some(value) = usize::try_from(i64::from_le_bytes(*raw)).ok().and_then(|choice| block.get_mut(choice)) {
            *value = 1.;
        }
    }
}

#[cfg(test)]
mod tests {
    use tch::{Kind, Tensor};

    use super::*;

    #[test]
    fn every_float16_reads_as_in_libtorch() {
        let bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        let mut values = vec![0.; 1 << 16];
        read(Dtype::F16, &bytes, &mut values);
        let expected = Tensor::from_data_size(&bytes, &[1 << 16], Kind::Half).to_kind(Kind::Float);
        assert!(Tensor::from_slice(&values).allclose(&expected, 0., 0., true));
    }

    #[test]
    fn integers_keep_their_sign_or_lack_of_one() {
        let first = |dtype| {
            let mut value = [0.];
            read(dtype, &(-2i64).to_le_bytes(), &mut value);
            value[0]
        };
        assert_eq!([Dtype::I8, Dtype::I16, Dtype::I32, Dtype::I64].map(first), [-2.; 4]);
        let unsigned = [Dtype::Bool, Dtype::U8, Dtype::U16, Dtype::U32, Dtype::U64].map(first);
        assert_eq!(unsigned, [1., 254., 65534., 2f32.powi(32), 2f32.powi(64)]);
    }

    #[test]
    fn a_choice_out_of_range_stays_out_of_its_neighbours_block() {
        let mut values = [9.; 7];
        one_hot(&[2, 3, 2], [2i64, 1, -1].map(i64::to_le_bytes).as_flattened(), &mut values);
        assert_eq!(values, [0., 0., 0., 1., 0., 0., 0.]);
    }
}
