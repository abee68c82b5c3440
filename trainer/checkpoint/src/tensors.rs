//! Arrays as safetensors.

use rljob_core::arrays::{Array, Arrays, Values};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

pub fn encode(arrays: &Arrays) -> Vec<u8> {
    let views = arrays.iter().map(|(name, Array { shape, values })| {
        let (dtype, bytes) = match values {
            Values::F32(values) => (Dtype::F32, bytemuck::cast_slice(values)),
            Values::F64(values) => (Dtype::F64, bytemuck::cast_slice(values)),
        };
        (name, TensorView::new(dtype, shape.clone(), bytes).expect("an array's values fill its shape"))
    });
    safetensors::serialize(views, None).expect("a header of names and shapes is small")
}

pub fn decode(bytes: &[u8]) -> Result<Arrays, String> {
    let file = SafeTensors::deserialize(bytes).map_err(|error| error.to_string())?;
    let array = |(name, view): (&str, TensorView<'_>)| {
        let values = match view.dtype() {
            Dtype::F32 => Values::F32(bytemuck::pod_collect_to_vec(view.data())),
            Dtype::F64 => Values::F64(bytemuck::pod_collect_to_vec(view.data())),
            other => return Err(format!("{name} holds {other}, not F32 or F64")),
        };
        Ok((name.to_owned(), Array { shape: view.shape().into(), values }))
    };
    file.iter().map(array).collect()
}
