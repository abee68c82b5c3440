//! Encodes and decodes arrays as safetensors.

use rljob_core::{
    arrays::{Array, Arrays, Values},
    space::Dtype,
};
use safetensors::{Dtype as Stored, SafeTensors, tensor::TensorView};

const DTYPES: [(Dtype, Stored); 12] = [
    (Dtype::Bool, Stored::BOOL),
    (Dtype::U8, Stored::U8),
    (Dtype::I8, Stored::I8),
    (Dtype::U16, Stored::U16),
    (Dtype::I16, Stored::I16),
    (Dtype::U32, Stored::U32),
    (Dtype::I32, Stored::I32),
    (Dtype::U64, Stored::U64),
    (Dtype::I64, Stored::I64),
    (Dtype::F16, Stored::F16),
    (Dtype::F32, Stored::F32),
    (Dtype::F64, Stored::F64),
];

pub fn encode(arrays: &Arrays) -> Vec<u8> {
    let views = arrays.iter().map(|(name, Array { shape, values })| {
        let &(_, dtype) = DTYPES.iter().find(|pair| pair.0 == values.dtype()).expect("every type is listed");
        (name, TensorView::new(dtype, shape.clone(), values.bytes()).expect("an array's values fill its shape"))
    });
    safetensors::serialize(views, None).expect("a header of names and shapes is small")
}

pub fn decode(bytes: &[u8]) -> Result<Arrays, String> {
    let file = SafeTensors::deserialize(bytes).map_err(|error| error.to_string())?;
    let array = |(name, view): (&str, TensorView<'_>)| {
        let Some(&(dtype, _)) = DTYPES.iter().find(|pair| pair.1 == view.dtype()) else {
            return Err(format!("{name} has the unsupported type {}", view.dtype()));
        };
        Ok((name.to_owned(), Array { shape: view.shape().into(), values: Values::from_bytes(dtype, view.data()) }))
    };
    file.iter().map(array).collect()
}
