//! Feeds arbitrary bytes to the message decoders and the checkpoint readers, none of which may panic.

use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message;
use rljob_checkpoint::Files;
use rljob_core::{
    actions::ActionLayout,
    columns::ColumnSpec,
    context::StepContext,
    env::Transitions,
    frames::FrameStack,
    recorder::{Recorder, UnrollStart},
    seed::Key,
    space::{Space, Spaces},
    unrolls::{Schema, Unrolls},
};
use rljob_proto::{
    chunks::{self, Assembler},
    columns::{decode_context, encode_context},
    packing::{pack, unpack},
    stacking::FrameDecoder,
    v1::{self, Delivery, FromActor, FromLearner, delivery::Content, from_actor, from_learner},
};

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema {
    length: 2,
    observation_bytes: 4,
    action_width: 1,
    state_size: 1,
    extras: [ColumnSpec::new::<f32>("log_prob", 1)].into(),
});

/// The size of an observation that is sent as a stack of frames.
const STACK_BYTES: u32 = 2048;

macro_rules! stored {
    ($name:literal) => {
        include_bytes!(concat!("../../../trainer/checkpoint/tests/version-1/", $name))
    };
}
const FILES: [&[u8]; 4] =
    [stored!("weights.safetensors"), stored!("optimizer.safetensors"), stored!("state.json"), stored!("manifest.json")];

/// Passes `input` to the reader that its first byte selects. Returns `Some` if the reader accepts the other bytes.
pub fn read(input: &[u8]) -> Option<()> {
    let (kind, bytes) = input.split_first()?;
    match usize::from(kind % 8) {
        file @ 0..4 => checkpoint(file, bytes),
        4 => from_actor(bytes),
        5 => delivery(Delivery::decode(bytes).ok()?),
        6 => from_learner(bytes),
        _ => v1::Report::decode(bytes).ok()?.wait_reason?.parse().map(drop),
    }
}

/// Reads a checkpoint with one file replaced by `bytes`. Checksums would reject nearly every input, so they are
/// verified only when the replaced file is the manifest.
fn checkpoint(file: usize, bytes: &[u8]) -> Option<()> {
    let mut files = Files([0, 1, 2].map(|index| Bytes::from_static(FILES[index])));
    let Some(replaced) = files.0.get_mut(file) else { return files.verify(bytes).ok().map(drop) };
    *replaced = Bytes::copy_from_slice(bytes);
    let checkpoint = files.decode().ok()?;
    use_spaces(&checkpoint.state.spaces);
    rljob_checkpoint::mean_return(checkpoint.state.counters.returns.iter());
    checkpoint.encode();
    Some(())
}

fn use_spaces(spaces: &Spaces) {
    std::hint::black_box((spaces.to_string(), spaces.observation.bytes(), ActionLayout::new(&spaces.action).width()));
}

fn from_actor(bytes: &[u8]) -> Option<()> {
    match FromActor::decode(bytes).ok()?.message? {
        from_actor::Message::Hello(hello) => use_spaces(&hello.spaces?.try_into().ok()?),
        from_actor::Message::Step(mut step) => {
            // Decode two steps, so that the second can reuse frames of the first.
            let (mut decoder, mut whole) = (FrameDecoder::default(), step.clone());
            whole.stacking.iter_mut().for_each(|stacking| stacking.fresh = pack(&[stacking.frames; 2]));
            decoder.decode(&mut whole).ok();
            let stacks = decoder.decode(&mut step).ok()?;
            let keys: Vec<_> = unpack(&step.keys).ok()?.into_iter().map(Key).collect();
            // The learner requires as many keys as it granted unrolls, which is never zero.
            keys.first()?;
            let start = UnrollStart {
                keys,
                observations: step.observations.to_vec(),
                context: decode_context(step.context).ok()?,
                state: unpack(&step.state).ok()?,
                pending: step.pending.map(|moves| moves.unpack()).transpose().ok()?,
            };
            let recorder = match &stacks {
                Some(stacks) => {
                    let schema = Schema { observation_bytes: STACK_BYTES as usize, ..SCHEMA.clone() };
                    Recorder::with_stacks(&schema, start, stacks.clone())
                }
                None => Recorder::new(&SCHEMA, start),
            };
            let mut recorder = recorder.ok()?;
            let transitions = Transitions::try_from(step.transitions?).ok()?;
            while recorder.remaining() > 0 {
                match &stacks {
                    Some(stacks) => recorder.observe_stacks(stacks.clone(), &transitions).ok()?,
                    None => recorder.observe(&step.observations, &transitions).ok()?,
                }
            }
            use_unrolls(&recorder.finish());
        }
        from_actor::Message::Delivery(chunk) => delivery(Assembler::default().push(&chunk).ok()??)?,
        from_actor::Message::Leave(_) => {}
    }
    Some(())
}

fn delivery(delivery: Delivery) -> Option<()> {
    match delivery.content? {
        Content::Unrolls(unrolls) => use_unrolls(&unrolls.unpack(&SCHEMA).ok()?),
        Content::Gradient(gradient) => {
            _ = (unpack::<f32>(&gradient.values).ok()?, rljob_proto::packing::unpack_episodes(gradient.episodes).ok()?)
        }
    }
    Some(())
}

/// Splits and joins unrolls as the learner's queue and ranks do.
fn use_unrolls(unrolls: &Unrolls) {
    std::hint::black_box((FrameStack::pack(&unrolls.stacks), FrameStack::distinct_frames(&unrolls.stacks)));
    let mut batch = Unrolls::empty(&unrolls.schema);
    (0..unrolls.count()).for_each(|row| batch.extend(unrolls, row..row + 1));
    std::hint::black_box(batch.slice(batch.count() / 2..batch.count()).present_versions().count());
}

fn from_learner(bytes: &[u8]) -> Option<()> {
    let values = match FromLearner::decode(bytes).ok()?.message? {
        from_learner::Message::Actions(actions) => actions.actions,
        from_learner::Message::Weights(chunk) => Assembler::default().push::<v1::Weights>(&chunk).ok()??.values,
        _ => return Some(()),
    };
    unpack::<f32>(&values).ok().map(drop)
}

/// Returns inputs that [`read`] accepts.
pub fn seeds() -> Vec<Vec<u8>> {
    let encode = |message| FromActor { message: Some(message) }.encode_to_vec();
    let observation = Space::Tuple(vec![Space::symmetric(&[1., 2.]), Space::Discrete(3)]);
    let spaces = Some((&Spaces::new(observation, Space::MultiDiscrete(vec![2, 3]))).into());
    let transitions = v1::Transitions {
        rewards: pack(&[1f32, 2.]),
        endings: vec![0, 2].into(),
        final_observations: vec![7; 4].into(),
        episodes: vec![v1::Episode { row: 1, total: 3., ..v1::Episode::default() }],
    };
    let (observations, keys) = (vec![1; 8].into(), pack(&[1u64, 2]));
    let context = encode_context(&StepContext::after_reset(0..2, 1));
    let step = v1::Step { observations, keys, context, transitions: Some(transitions), ..v1::Step::default() };
    let stacked = |frames: u32| {
        let (mut step, frame_bytes) = (step.clone(), STACK_BYTES / frames);
        step.stacking = Some(v1::Stacking { group: 1, frames, frame_bytes, fresh: pack(&[frames; 2]) });
        step.observations = vec![1; 2 * STACK_BYTES as usize].into();
        step.transitions.iter_mut().for_each(|it| it.final_observations = vec![7; STACK_BYTES as usize].into());
        encode(from_actor::Message::Step(step))
    };
    let delivery = Delivery { ticket: 1, content: Some(Content::Unrolls(Unrolls::zeroed(&SCHEMA, 2).into())) };
    let weights = chunks::split(&v1::Weights { version: 1, values: pack(&[1f32]), generation: 1 }).remove(0);
    let wait_reason = Some(v1::WaitReason { stage: "Actors".into(), ..v1::WaitReason::default() });
    let messages = [
        (4, encode(from_actor::Message::Hello(v1::Hello { spaces, ..v1::Hello::default() }))),
        (4, encode(from_actor::Message::Step(step.clone()))),
        // Small frames are copied, and large ones are shared.
        (4, stacked(32)),
        (4, stacked(2)),
        (4, encode(from_actor::Message::Delivery(chunks::split(&delivery).remove(0)))),
        (5, delivery.encode_to_vec()),
        (6, FromLearner { message: Some(from_learner::Message::Weights(weights)) }.encode_to_vec()),
        (7, v1::Report { wait_reason, ..v1::Report::default() }.encode_to_vec()),
    ];
    let files = (0..).zip(FILES.map(Vec::from));
    files.chain(messages).map(|(kind, bytes)| [vec![kind], bytes].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seeds_are_accepted_and_no_mutation_of_them_panics() {
        for (number, seed) in (0..).zip(seeds()) {
            assert_eq!(read(&seed), Some(()), "seed {number}");
            let (mut rng, mut rejected) = (Key(number).rng(), 0);
            for _ in 0..3000 {
                let mut input = seed.clone();
                for _ in 0..=rng.bits() % 3 {
                    let position = 1 + rng.bits() as usize % (input.len() - 1).max(1);
                    match rng.bits() % 4 {
                        0 => input.insert(position, rng.bits() as u8),
                        1 if input.len() > 2 => _ = input.remove(position),
                        2 => input[position] ^= 1 << (rng.bits() % 8),
                        _ => input[position] = [0, 0xff, b'9', 0x7f][rng.bits() as usize % 4],
                    }
                }
                rejected += u32::from(read(&input).is_none());
            }
            assert!(rejected > 0, "seed {number}");
        }
    }
}
