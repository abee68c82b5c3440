//! Maps a network's outputs to the parts of an action.

use rljob_core::{
    actions::{ActionLayout, Head, HeadSlots},
    space::Space,
};

#[derive(Debug)]
pub struct Heads {
    pub layout: ActionLayout,
    pub slots: Vec<HeadSlots>,
}

impl Heads {
    pub fn new(space: &Space) -> Self {
        let layout = ActionLayout::new(space);
        let mut slots = Vec::new();
        let (mut output, mut action, mut log_std) = (0, 0, 0);
        for &head in layout.heads() {
            let log_std_count = if let Head::Gaussian(size) = head { size } else { 0 };
            let outputs = output..output + head.parameters() - log_std_count;
            let actions = action..action + head.width();
            let log_stds = log_std..log_std + log_std_count;
            (output, action, log_std) = (outputs.end, actions.end, log_stds.end);
            slots.push(HeadSlots { head, outputs, actions, log_stds });
        }
        Self { layout, slots }
    }

    /// Returns the number of logits and means.
    pub fn outputs(&self) -> usize {
        self.slots.last().map_or(0, |slots| slots.outputs.end)
    }

    /// Returns the number of log standard deviations.
    pub fn log_stds(&self) -> usize {
        self.slots.last().map_or(0, |slots| slots.log_stds.end)
    }

    /// Returns the indices of the outputs that are logits.
    pub fn logits(&self) -> Vec<usize> {
        self.slots.iter().filter(|slots| slots.log_stds.is_empty()).flat_map(|slots| slots.outputs.clone()).collect()
    }
}
