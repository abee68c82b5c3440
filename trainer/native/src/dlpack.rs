//! Passes tensors between tch and Python by DLPack, which shares their memory.

#![allow(unsafe_code)]

use std::ffi::CStr;

use pyo3::{exceptions::PyRuntimeError, ffi, prelude::*, sync::PyOnceLock, types::PyDict};
use rljob_agent::state_dict::NamedTensors;
use rljob_torch::device::{from_dlpack, to_dlpack};
use tch::{TchError, Tensor};

const UNUSED: &CStr = c"dltensor";
/// A capsule gets this name once its tensor has a new owner.
const USED: &CStr = c"used_dltensor";

fn torch_error(error: TchError) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

pub fn to_python<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    static IMPORT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let import = IMPORT.import(py, "torch.utils.dlpack", "from_dlpack")?;
    let managed = to_dlpack(tensor).map_err(torch_error)?;
    // SAFETY: the name is static. The capsule needs no destructor, since torch takes its tensor at once.
    let capsule = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(managed, UNUSED.as_ptr(), None)) }?;
    import.call1((capsule,))
}

pub fn from_python(tensor: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    static EXPORT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = tensor.py();
    let capsule = EXPORT.import(py, "torch.utils.dlpack", "to_dlpack")?.call1((tensor,))?;
    // SAFETY: the first call checks the capsule's name, and the second stops the capsule from freeing the tensor.
    unsafe {
        let managed = ffi::PyCapsule_GetPointer(capsule.as_ptr(), UNUSED.as_ptr());
        if managed.is_null() || ffi::PyCapsule_SetName(capsule.as_ptr(), USED.as_ptr()) != 0 {
            return Err(PyErr::fetch(py));
        }
        from_dlpack(managed).map_err(torch_error)
    }
}

pub fn named_to_python<'py>(py: Python<'py>, tensors: &[(impl AsRef<str>, Tensor)]) -> PyResult<Bound<'py, PyDict>> {
    let named = PyDict::new(py);
    tensors.iter().try_for_each(|(name, tensor)| named.set_item(name.as_ref(), to_python(py, tensor)?))?;
    Ok(named)
}

pub fn named_from_python(tensors: &Bound<'_, PyAny>) -> PyResult<NamedTensors> {
    tensors.cast::<PyDict>()?.iter().map(|(name, tensor)| Ok((name.extract()?, from_python(&tensor)?))).collect()
}
