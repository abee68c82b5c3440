//! A policy in plain data, from which `trainer/python/rljob/export` builds it anew in PyTorch. Every choice that
//! follows from the spaces and the settings is made here, so that side has only the arithmetic.

use rljob_core::{
    actions::{Bounds, Head, MASKED_LOGIT},
    space::{Leaf, Space, Spaces},
};
use serde_json::{Value, json};
use tch::Tensor;

use crate::{
    error::Result,
    heads::{LOG_STD_BOUND, Part},
    host,
    model::Model,
    normaliser::OBSERVATION_CLIP,
    observations::{Form, Image, Series, Stream},
};

pub struct Description {
    pub structure: Value,
    /// The arrays that `structure` lists, one after another.
    pub values: Vec<f32>,
}

impl Description {
    pub(crate) fn new(model: &Model, spaces: &Spaces) -> Result<Self> {
        let (network, leaves) = (&model.network, spaces.observation.leaves());
        let row = |Bounds { low, high, centre, radius, .. }: &Bounds| [*low, *high, *centre, *radius];
        let bounds: Vec<_> = network.heads.layout.bounds().iter().flat_map(row).collect();
        let mut named = model.save()?;
        named.push(("action.bounds".into(), Tensor::f_from_slice(&bounds)?.f_view([-1, 4])?));
        let mut values = Vec::new();
        for (_, array) in &named {
            values.extend(host::read::<f32>(array)?);
        }

        let streams = network.inputs.streams.iter().map(|it| stream(it, &leaves));
        let mask = network.inputs.mask.as_ref();
        let structure = json!({
            "spaces": spaces,
            "observations": arrays(&spaces.observation),
            "actions": arrays(&spaces.action),
            "arrays": named.iter().map(|(name, array)| (name, array.size())).collect::<Vec<_>>(),
            "streams": streams.collect::<Vec<_>>(),
            "mask": mask.map(|mask| json!({"stream": stream(&mask.values, &leaves), "outputs": mask.outputs})),
            "ownOrder": network.tower.own.as_ref().map(|own| &own.order),
            "activation": network.tower.activation,
            "stateSize": network.tower.state_size(),
            "heads": network.heads.parts.iter().map(head).collect::<Vec<_>>(),
            "observationClip": OBSERVATION_CLIP,
            "maskedLogit": MASKED_LOGIT,
            "logStdBound": LOG_STD_BOUND,
        });
        Ok(Self { structure, values })
    }
}

fn arrays(space: &Space) -> Vec<Value> {
    let array = |leaf: &Leaf<'_>| json!({"path": leaf.path, "shape": leaf.shape, "dtype": leaf.dtype.name()});
    space.leaves().iter().map(array).collect()
}

fn stream(stream: &Stream, leaves: &[Leaf<'_>]) -> Value {
    let image = |Image { frames, height, width, channels }| vec![frames, height, width, channels];
    let (form, shape) = match stream.form {
        Form::Flat => ("flat", vec![stream.width()]),
        Form::Raw => ("raw", vec![stream.width()]),
        Form::Nature(it) => ("nature", image(it)),
        Form::Resnet(it) => ("resnet", image(it)),
        Form::Causal(Series { steps, channels }) => ("causal", vec![steps, channels]),
    };
    let fields = stream.fields.iter().map(|field| {
        json!({
            "leaf": leaves.iter().position(|leaf| leaf.offset == field.bytes.start),
            "width": field.width,
            "factor": field.factor,
            "choices": field.choices,
            "channels": [field.channels.start, field.channels.end],
            "positions": field.positions,
            "depth": field.depth,
        })
    });
    json!({"form": form, "shape": shape, "fields": fields.collect::<Vec<_>>()})
}

fn head(part: &Part) -> Value {
    let kind = match part.head {
        Head::Categorical(_) => "categorical",
        Head::Bernoulli(_) => "bernoulli",
        Head::Gaussian(_) => "gaussian",
    };
    let [outputs, log_stds] = [&part.outputs, &part.log_stds].map(|range| [range.start, range.end]);
    json!({"kind": kind, "outputs": outputs, "logStds": log_stds})
}
