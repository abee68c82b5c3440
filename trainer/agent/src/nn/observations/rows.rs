//! One observation on the host, in either of its two forms.

use std::{borrow::Cow, slice};

use rljob_core::{
    error::WrongSize,
    frames::FrameStack,
    policy::PolicyInput,
    unrolls::{Schema, Unrolls},
};

#[derive(Clone, Copy, Debug)]
pub enum Row<'a> {
    Packed(&'a [u8]),
    Stack(&'a FrameStack),
}

impl<'a> Row<'a> {
    /// Returns observation number `index` of the `[B, T + 1]` that the unrolls have.
    pub fn of(unrolls: &'a Unrolls, index: usize) -> Self {
        let bytes = unrolls.schema.observation_bytes;
        match unrolls.stacks.get(index) {
            Some(stack) => Self::Stack(stack),
            None => Self::Packed(&unrolls.observations[index * bytes..][..bytes]),
        }
    }

    /// Checks a policy's input and its state, and returns its observations. Those are `stacks`, if there are any.
    pub fn of_input(
        input: PolicyInput<'a>,
        stacks: &'a [FrameStack],
        schema: &Schema,
        state: &[f32],
    ) -> Result<Vec<Self>, WrongSize> {
        if stacks.is_empty() {
            input.check(schema, state)?;
            return Ok(input.observations.chunks(schema.observation_bytes).map(Self::Packed).collect());
        }
        WrongSize::check("stacks of frames", stacks.len(), input.rows())?;
        input.check_without_observations(schema, state)?;
        Ok(stacks.iter().map(Self::Stack).collect())
    }

    pub fn packed(self) -> Cow<'a, [u8]> {
        match self {
            Self::Packed(bytes) => bytes.into(),
            Self::Stack(stack) => FrameStack::pack(slice::from_ref(stack)).into(),
        }
    }

    pub fn stack(self) -> Option<&'a FrameStack> {
        if let Self::Stack(stack) = self { Some(stack) } else { None }
    }

    pub fn copy_to(self, mut target: &mut [u8]) {
        match self {
            Self::Packed(bytes) => target.copy_from_slice(bytes),
            Self::Stack(stack) => stack.frames().iter().map(|frame| frame.read()).for_each(|frame| {
                target.split_off_mut(..frame.len()).expect("the stack fits its row").copy_from_slice(frame);
            }),
        }
    }
}
