//! Shows what a world model predicts for unrolls that it has not been trained on.

use rljob_core::{env::Ending, picture::Picture, seed::Key, unrolls::Unrolls};
use tch::{Kind, Tensor};

use super::{behavior::Behavior, perception::Latent, sequences::Sequences, training::Model};
use crate::{
    error::Result,
    host::{self, rows},
    interface::Illustration,
    nn::Image,
};

const MAX_UNROLLS: usize = 3;
/// The model sees the first observations of an unroll, and predicts this many more from the actions alone.
const PREDICTED_STEPS: usize = 15;
const MAX_SEEN: usize = 5;
/// A frame is shrunk until no side is longer than this.
const MAX_SIDE: usize = 128;

/// Uses the first few of the collected `unrolls` that lie within one episode.
pub fn illustrate(
    model: &Model,
    behavior: &impl Behavior,
    unrolls: &Unrolls,
    with_pictures: bool,
) -> Result<Illustration> {
    let Model { perception, predictions, parameters, .. } = model;
    let length = unrolls.schema.length;
    let mut whole = Unrolls::empty(&unrolls.schema);
    let is_whole = |(_, endings): &(usize, &[Ending])| endings.iter().all(|&ending| ending == Ending::Continues);
    for (index, _) in unrolls.endings.chunks(length).enumerate().filter(is_whole).take(MAX_UNROLLS) {
        whole.extend(unrolls, index..index + 1);
    }
    let (count, predicted) = (whole.count(), PREDICTED_STEPS.min(length));
    if count == 0 {
        return Ok(Illustration::default());
    }
    let _guard = tch::no_grad_guard();
    let seen = MAX_SEEN.min(length + 1 - predicted);
    let batch = Sequences::upload(perception, &whole, Key(0), 0, parameters.backend)?;
    let observed = batch.observe(perception, parameters)?.latent;
    let at = |values: &Tensor, position: usize| rows(values, position * count..(position + 1) * count);
    let shown = |values: &Tensor| rows(values, 0..(seen + predicted) * count);

    let mut latent = Latent { h: at(&observed.h, seen - 1)?, z: at(&observed.z, seen - 1)? };
    let mut features = vec![rows(&observed.features()?, 0..seen * count)?];
    for position in seen..seen + predicted {
        let h =
            perception.advance(parameters, &latent, &perception.actions.features(&at(&batch.actions, position)?)?)?;
        latent = predictions.complete(perception, parameters, h, None)?;
        features.push(latent.features()?);
    }
    let decoded = predictions.decoder.forward(parameters, &Tensor::f_cat(&features, 0)?)?;
    let real = predictions.decoder.targets(&batch.inputs)?;

    let last_error = |guesses: &[Tensor], position: usize| -> Result<Tensor> {
        let error = |(guess, real)| {
            Ok(at(guess, position)?.f_sub(&at(real, seen + predicted - 1)?)?.f_square()?.f_sum(None)?)
        };
        Ok(Tensor::f_stack(&guesses.iter().zip(&real).map(error).collect::<Result<Vec<_>>>()?, 0)?
            .f_sum(Kind::Double)?)
    };
    let errors = Tensor::f_stack(&[last_error(&decoded, seen + predicted - 1)?, last_error(&real, seen - 1)?], 0)?;
    let names = ["charts/prediction_error", "charts/repetition_error"];
    let metrics = names.iter().zip(host::read::<f64>(&errors)?).map(|(&name, sum)| (name.into(), sum / count as f64));
    let mut illustration = Illustration { metrics: metrics.collect(), pictures: Vec::new() };

    let mut images =
        perception.inputs.streams.iter().enumerate().filter_map(|(index, it)| Some((index, it.kind.image()?)));
    if let Some((stream, image)) = images.next().filter(|_| with_pictures) {
        let frames = shown(&real[stream])?;
        illustration.pictures.push(compare("predictions", image, count, [&frames, &decoded[stream]])?);
        if let Some(goals) = behavior.goals(parameters, &shown(&observed.features()?)?)? {
            let goals = predictions.complete(perception, parameters, goals, None)?.features()?;
            let goals = predictions.decoder.forward(parameters, &goals)?;
            illustration.pictures.push(compare("goals", image, count, [&frames, &goals[stream]])?);
        }
    }
    Ok(illustration)
}

/// Lays out two rows of frames for each of `count` unrolls. Each tensor is `[positions * count, depth, height, width]`.
fn compare(name: &'static str, image: Image, count: usize, pair: [&Tensor; 2]) -> Result<Picture> {
    // Of a stack, the newest frame is shown. Three planes are taken for colours that come first.
    let (start, channels) = match image {
        _ if image.depth() == 3 => (0, 3),
        Image { channels, .. } => (-(channels as i64), if channels >= 3 { 3 } else { 1 }),
    };
    let stride = image.height.max(image.width).div_ceil(MAX_SIDE) as i64;
    let frames = Tensor::f_stack(&pair, 1)?.f_narrow(2, start, channels)?.f_expand([-1, -1, 3, -1, -1], false)?;
    let frames = frames.f_slice(3, None, None, stride)?.f_slice(4, None, None, stride)?;
    // The padding becomes a white line between frames.
    let frames = frames.f_pad([0, 1, 0, 1], "constant", 1.)?.f_unflatten(0, [-1, count as i64])?;
    let pixels = frames.f_permute([1, 2, 4, 0, 5, 3])?.f_flatten(3, 4)?.f_flatten(0, 2)?;
    let (height, width, _) = pixels.size3()?;
    let bytes = pixels.f_mul_scalar(255.)?.f_round()?.f_clamp(0., 255.)?.f_to_kind(Kind::Uint8)?.f_reshape([-1])?;
    Ok(Picture { name, width: width as u32, height: height as u32, rgb: host::read(&bytes)? })
}
