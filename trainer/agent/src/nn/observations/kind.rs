//! Decides which encoder takes each leaf of an observation.

use rljob_config::settings::Encoder;
use rljob_core::space::{Dtype, Leaf, Space};

/// The smallest side that survives the Nature CNN's three convolutions.
const MIN_NATURE_SIDE: usize = 36;
/// With the automatic encoder, a Box counts as a time series only if it has this many steps.
const MIN_SERIES_STEPS: usize = 32;

/// The shape of pixels in the order `[frames, height, width, channels]`. Channels that come first count as frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image {
    pub frames: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Image {
    fn of(leaf: &Leaf<'_>) -> Option<Self> {
        let [frames, height, width, channels] = match leaf.shape[..] {
            [height, width] if leaf.dtype == Dtype::U8 => [1, height, width, 1],
            [a, b, c] if a != b && (b == c || a < c) => [a, b, c, 1],
            [height, width, channels] => [1, height, width, channels],
            [frames, a, b, c] if a != b && (b == c || a < c) => [frames * a, b, c, 1],
            [frames, height, width, channels] => [frames, height, width, channels],
            _ => return None,
        };
        Some(Self { frames, height, width, channels })
    }

    /// Returns the number of channels that the first convolution sees.
    pub fn depth(self) -> usize {
        self.frames * self.channels
    }
}

/// The shape of values in the order `[steps, channels]`, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Series {
    pub steps: usize,
    pub channels: usize,
}

/// The encoder that takes a stream, with the shape of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    Flat,
    Nature(Image),
    Resnet(Image),
    Causal(Series),
    /// A leaf's values, neither scaled nor one-hot encoded, for a user's encoder.
    Raw,
}

impl StreamKind {
    /// A leaf that does not suit `encoder` is flattened.
    pub fn of(leaf: &Leaf<'_>, encoder: Encoder) -> Self {
        if !matches!(leaf.space, Space::Box { .. }) {
            return Self::Flat;
        }
        let nature = Image::of(leaf).filter(|image| image.height.min(image.width) >= MIN_NATURE_SIDE).map(Self::Nature);
        let causal =
            |steps, channels, min_steps| (steps >= min_steps).then_some(Self::Causal(Series { steps, channels }));
        let kind = match (encoder, &leaf.shape[..]) {
            (Encoder::Auto, &[steps, channels]) => nature.or(causal(steps, channels, MIN_SERIES_STEPS)),
            (Encoder::Auto | Encoder::NatureCnn, _) => nature,
            (Encoder::ImpalaResnet, _) => Image::of(leaf).map(Self::Resnet),
            (Encoder::CausalConv, &[steps]) => causal(steps, 1, MIN_SERIES_STEPS),
            (Encoder::CausalConv, &[steps, channels]) => causal(steps, channels, 2),
            (Encoder::CausalConv | Encoder::Mlp, _) => None,
        };
        kind.unwrap_or(Self::Flat)
    }

    pub fn image(self) -> Option<Image> {
        match self {
            Self::Nature(image) | Self::Resnet(image) => Some(image),
            Self::Flat | Self::Causal(_) | Self::Raw => None,
        }
    }
}

/// Describes the leaf that `encoder` needs. Returns `None` if it accepts any observation.
pub fn requirement(encoder: Encoder) -> Option<String> {
    let image = "an image (a Box of 3 or 4 dimensions, or a uint8 one of 2)";
    match encoder {
        Encoder::Auto | Encoder::Mlp => None,
        Encoder::NatureCnn => Some(format!("natureCnn needs {image} of at least {MIN_NATURE_SIDE} pixels a side")),
        Encoder::ImpalaResnet => Some(format!("impalaResnet needs {image}")),
        Encoder::CausalConv => Some(format!(
            "causalConv needs a Box of shape [steps, channels] with 2 or more steps, or of shape [steps] with \
             {MIN_SERIES_STEPS} or more"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(dtype: Dtype, shape: &[usize], encoder: Encoder) -> StreamKind {
        let space = Space::Box { dtype, shape: shape.to_vec(), low: vec![0.], high: vec![1.] };
        StreamKind::of(&space.leaves()[0], encoder)
    }

    #[test]
    fn finds_the_channels_first_or_last() {
        let cases: [(&[usize], _); 8] = [
            (&[4, 84, 84], [4, 84, 84, 1]),
            (&[210, 160, 3], [1, 210, 160, 3]),
            (&[3, 210, 160], [3, 210, 160, 1]),
            (&[7, 7, 20], [1, 7, 7, 20]),
            (&[20, 7, 7], [20, 7, 7, 1]),
            (&[84, 64], [1, 84, 64, 1]),
            (&[4, 96, 96, 3], [4, 96, 96, 3]),
            (&[4, 3, 96, 96], [12, 96, 96, 1]),
        ];
        for (shape, [frames, height, width, channels]) in cases {
            let expected = StreamKind::Resnet(Image { frames, height, width, channels });
            assert_eq!(kind(Dtype::U8, shape, Encoder::ImpalaResnet), expected);
        }
    }

    #[test]
    fn auto_convolves_large_images_and_long_series_and_flattens_the_rest() {
        assert!(matches!(kind(Dtype::F32, &[36, 36, 3], Encoder::Auto), StreamKind::Nature(_)));
        assert!(matches!(kind(Dtype::U8, &[84, 84], Encoder::Auto), StreamKind::Nature(_)));
        assert_eq!(kind(Dtype::F32, &[84, 40], Encoder::Auto), StreamKind::Causal(Series { steps: 84, channels: 40 }));
        for shape in [&[35, 35, 3][..], &[31, 4], &[4096], &[]] {
            assert_eq!(kind(Dtype::F32, shape, Encoder::Auto), StreamKind::Flat, "{shape:?}");
        }
    }
}
