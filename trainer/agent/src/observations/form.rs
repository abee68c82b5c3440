//! Which encoder takes each leaf of an observation.

use rljob_config::settings::Encoder;
use rljob_core::space::{Dtype, Leaf, Space};

/// The smallest side that survives the Nature CNN's three convolutions.
const NATURE_SIDE: usize = 36;
/// A box is taken for a time series unasked only if it is this long.
const SERIES_STEPS: usize = 32;

/// Pixels in the order `[frames, height, width, channels]`. Channels that come first count as frames.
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

    /// The channels that the first convolution sees.
    pub fn depth(self) -> usize {
        self.frames * self.channels
    }
}

/// Values in the order `[steps, channels]`, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Series {
    pub steps: usize,
    pub channels: usize,
}

/// How an encoder sees its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Flat,
    Nature(Image),
    Resnet(Image),
    Causal(Series),
    /// A leaf's own values, neither scaled nor one-hot, for a user's encoder.
    Raw,
}

impl Form {
    /// Whatever does not suit `encoder` is flattened.
    pub fn of(leaf: &Leaf<'_>, encoder: Encoder) -> Self {
        if !matches!(leaf.space, Space::Box { .. }) {
            return Self::Flat;
        }
        let nature = Image::of(leaf).filter(|image| image.height.min(image.width) >= NATURE_SIDE).map(Self::Nature);
        let causal = |steps, channels, least| (steps >= least).then_some(Self::Causal(Series { steps, channels }));
        let form = match (encoder, &leaf.shape[..]) {
            (Encoder::Auto, &[steps, channels]) => nature.or(causal(steps, channels, SERIES_STEPS)),
            (Encoder::Auto | Encoder::NatureCnn, _) => nature,
            (Encoder::ImpalaResnet, _) => Image::of(leaf).map(Self::Resnet),
            (Encoder::CausalConv, &[steps]) => causal(steps, 1, SERIES_STEPS),
            (Encoder::CausalConv, &[steps, channels]) => causal(steps, channels, 2),
            (Encoder::CausalConv | Encoder::Mlp, _) => None,
        };
        form.unwrap_or(Self::Flat)
    }

    pub fn image(self) -> Option<Image> {
        match self {
            Self::Nature(image) | Self::Resnet(image) => Some(image),
            Self::Flat | Self::Causal(_) | Self::Raw => None,
        }
    }
}

/// What an observation must hold for `encoder` to have any work. `None` if anything will do.
pub fn requirement(encoder: Encoder) -> Option<String> {
    let image = "an image (a Box of 3 or 4 dimensions, or a uint8 one of 2)";
    match encoder {
        Encoder::Auto | Encoder::Mlp => None,
        Encoder::NatureCnn => Some(format!("natureCnn needs {image} of at least {NATURE_SIDE} pixels a side")),
        Encoder::ImpalaResnet => Some(format!("impalaResnet needs {image}")),
        Encoder::CausalConv => Some(format!(
            "causalConv needs a Box of shape [steps, channels] with 2 or more steps, or of shape [steps] with \
             {SERIES_STEPS} or more"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form(dtype: Dtype, shape: &[usize], encoder: Encoder) -> Form {
        let space = Space::Box { dtype, shape: shape.to_vec(), low: vec![0.], high: vec![1.] };
        Form::of(&space.leaves()[0], encoder)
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
            let expected = Form::Resnet(Image { frames, height, width, channels });
            assert_eq!(form(Dtype::U8, shape, Encoder::ImpalaResnet), expected);
        }
    }

    #[test]
    fn auto_convolves_large_images_and_long_series_and_flattens_the_rest() {
        assert!(matches!(form(Dtype::F32, &[36, 36, 3], Encoder::Auto), Form::Nature(_)));
        assert!(matches!(form(Dtype::U8, &[84, 84], Encoder::Auto), Form::Nature(_)));
        assert_eq!(form(Dtype::F32, &[84, 40], Encoder::Auto), Form::Causal(Series { steps: 84, channels: 40 }));
        for shape in [&[35, 35, 3][..], &[31, 4], &[4096], &[]] {
            assert_eq!(form(Dtype::F32, shape, Encoder::Auto), Form::Flat, "{shape:?}");
        }
    }
}
