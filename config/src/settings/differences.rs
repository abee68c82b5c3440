//! Compares two jobs' settings in everything that affects learning.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde_json::{Value, json};

use super::{
    resolved::Settings,
    training::{Optimizer, Precision, Schedule},
};
use crate::redact::{hide_secrets, shorten};

/// JSON pointers to the settings that are not compared. They decide where and how fast a job runs or what it reports,
/// or only record where other values came from. Every other setting is compared, including any new one.
const NOT_COMPARED: [&str; 19] = [
    "/actors",
    "/algorithm/ppo/epochsFollowTask",
    "/defaultsVersion",
    "/environment/python/expectsAtari",
    "/environment/python/infoKeys",
    "/environment/python/interpreter",
    "/environment/python/maxRestarts",
    "/environment/python/startTimeoutSeconds",
    "/environment/python/stepTimeoutSeconds",
    "/evaluation",
    "/files",
    "/inference",
    "/learners",
    "/loss/entropyFollowsTask",
    "/lossV1",
    "/storage",
    "/task",
    "/tracking",
    "/training/microBatchSize",
];

const MAX_LISTED: usize = 20;

/// One field of a manifest, with its value in an earlier job and in this one.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub field: String,
    old: Option<Value>,
    new: Option<Value>,
}

impl Difference {
    pub fn between(field: String, old: Value, new: Value) -> Self {
        Self { field, old: Some(old), new: Some(new) }
    }

    /// Returns whether this difference makes the weights of one job unusable in the other.
    pub fn changes_the_model(&self) -> bool {
        (self.field.starts_with("model.") && self.field != "model.initFrom")
            || self.field.starts_with("training.normalize")
            || ["algorithm.dreamer.size", "algorithm.director.size"].contains(&self.field.as_str())
    }

    pub fn changes_the_optimizer(&self) -> bool {
        self.field == "training.optimizer"
    }

    /// Formats at most `MAX_LISTED` differences, followed by a count of the rest.
    pub fn list(differences: &[Self]) -> String {
        let mut listed: Vec<_> = differences.iter().take(MAX_LISTED).map(Self::to_string).collect();
        if differences.len() > MAX_LISTED {
            listed.push(format!("and {} more", differences.len() - MAX_LISTED));
        }
        listed.join("; ")
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |mut value: Value| {
            hide_secrets(&self.field, &mut value);
            value.to_string()
        };
        let [old, new] = [&self.old, &self.new].map(|value| value.clone().map_or("left out".into(), show));
        // Long values may differ only near their ends.
        let shared = old.chars().zip(new.chars()).take_while(|(old, new)| old == new).count().saturating_sub(40);
        let [old, new] = [old, new].map(|text| shorten(&text.chars().skip(shared).collect::<String>()));
        let cut = if shared > 0 { "..." } else { "" };
        write!(f, "{} was {cut}{old} and is now {cut}{new}", shorten(&self.field))
    }
}

impl Settings {
    /// Returns how these settings differ from `earlier` in anything that affects learning.
    pub fn differences(&self, earlier: &Self) -> Vec<Difference> {
        // A schedule that ends at the limit moves with it, and the limit may change.
        let mut earlier = earlier.clone();
        let schedules = [&mut earlier.training.learning_rate, &mut earlier.loss.entropy_cost];
        for (old, new) in schedules.into_iter().zip(self.schedules()) {
            if let ([(old_end, _)], [(new_end, _)], true) = (&mut old.points[..], &new.points[..], new.ends_at_limit) {
                *old_end = *new_end;
            }
        }
        let mut old = earlier.fields(self.algorithm.name());
        let mut new = self.fields(self.algorithm.name());
        let fields: BTreeSet<_> = old.keys().chain(new.keys()).cloned().collect();
        let pair = |field: String| Difference { old: old.remove(&field), new: new.remove(&field), field };
        let mut differences: Vec<_> =
            fields.into_iter().map(pair).filter(|difference| difference.old != difference.new).collect();
        // A change of algorithm or optimizer implies changes of its settings, so those are not listed.
        for choice in ["algorithm", "training.optimizer"] {
            if differences.iter().any(|difference| difference.field == choice) {
                differences.retain(|difference| !difference.field.starts_with(&format!("{choice}.")));
            }
        }
        differences
    }

    /// Returns the settings that decide what stored steps mean and how they are laid out, as text. Steps that were stored
    /// under other such settings cannot be replayed.
    pub fn replay_identity(&self) -> String {
        let mut fields = self.fields(self.algorithm.name());
        let layout = [
            "algorithm",
            "algorithm.r2d2.burnIn",
            "algorithm.dreamer.size",
            "algorithm.director.size",
            "algorithm.python.replayItems",
            "training.unrollLength",
        ];
        fields.retain(|field, _| field.starts_with("environment.") || layout.contains(&field.as_str()));
        json!(fields).to_string()
    }

    /// Returns the settings that a tracker is sent, keyed by their paths in a manifest and with secrets hidden.
    pub fn public_fields(&self) -> BTreeMap<String, Value> {
        let mut fields = self.fields(self.algorithm.name());
        let layout = [
            ("training.precision", json!(self.training.precision)),
            ("learners.replicas", json!(self.learners.replicas)),
            ("learners.gpus", json!(self.learners.gpu_count())),
            ("actors.envsPerActor", json!(self.actors.envs_per_actor)),
            ("inference.location", json!(self.inference.location)),
        ];
        fields.extend(layout.map(|(path, value)| (path.into(), value)));
        flatten("evaluation".into(), json!(self.evaluation), &mut fields);
        fields.iter_mut().for_each(|(path, value)| hide_secrets(path, value));
        fields
    }

    /// Returns the settings that affect learning, keyed by their paths in a manifest that uses `algorithm`.
    fn fields(&self, algorithm: &str) -> BTreeMap<String, Value> {
        let mut all = json!(self);
        for pointer in NOT_COMPARED {
            take(&mut all, pointer);
        }
        let (training, model) = (&self.training, &self.model);
        let points = |schedule: &Schedule| json!(Some(&schedule.points).filter(|points| !points.is_empty()));
        let optimizer = match training.optimizer {
            Optimizer::Adam { .. } => "adam",
            Optimizer::RmsProp { .. } => "rmsProp",
        };
        // Each of the following settings has a different name or form in a manifest.
        all["training"]["learningRate"] = json!(training.learning_rate.start);
        all["training"]["learningRateSchedule"] = points(&training.learning_rate);
        all["loss"]["entropyCost"] = json!(self.loss.entropy_cost.start);
        all["loss"]["entropyCostSchedule"] = points(&self.loss.entropy_cost);
        all["loss"]["maxPolicyLag"] = take(&mut all, "/training/maxPolicyLag");
        all["training"]["deterministic"] = json!(!take(&mut all, "/training/lockstepActors").is_null());
        // TF32 comes and goes with the GPUs, and changes only the rounding.
        if training.precision == Precision::Tf32 {
            all["training"]["precision"] = json!(Precision::F32);
        }
        let is_separate = take(&mut all, "/model/separateValue") == true;
        all["model"]["valueNetwork"] = json!(if is_separate { "separate" } else { "shared" });
        all["model"]["initFrom"] = json!(self.storage.init_from);
        // The encoder file's path may change. The weights hold a checksum of its contents.
        all["model"]["encoderFile"] = json!(model.encoder_file.as_ref().map(|_| "given"));

        let mut fields = BTreeMap::from([
            ("algorithm".into(), json!(self.algorithm.name())),
            ("training.optimizer".into(), json!(optimizer)),
        ]);
        flatten(format!("algorithm.{algorithm}"), take(&mut all, "/loss"), &mut fields);
        flatten("environment".into(), take(&mut all, "/environment/python"), &mut fields);
        for (section, value) in all.as_object_mut().map(std::mem::take).unwrap_or_default() {
            flatten(section, value, &mut fields);
        }
        fields
    }
}

/// Removes and returns the value at a JSON pointer, or null if there is none.
fn take(all: &mut Value, pointer: &str) -> Value {
    let (parent, name) = pointer.rsplit_once('/').expect("a pointer starts with a slash");
    all.pointer_mut(parent).and_then(|parent| parent.as_object_mut()?.remove(name)).unwrap_or_default()
}

/// Adds the leaves of `value` to `fields` under dotted paths. A user's keyword argument is kept whole, since null and
/// an empty mapping are meaningful values there.
fn flatten(path: String, value: Value, fields: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(arguments) if path.ends_with(".kwargs") => {
            fields.extend(arguments.into_iter().map(|(name, value)| (format!("{path}.{name}"), value)));
        }
        Value::Object(parts) => {
            parts.into_iter().for_each(|(name, part)| flatten(format!("{path}.{name}"), part, fields))
        }
        Value::Null => {}
        value => _ = fields.insert(path, value),
    }
}
