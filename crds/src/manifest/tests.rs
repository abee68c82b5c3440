//! Tests of reading manifests and applying overrides.

use super::*;

const YAML: &str = "\
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: pole
spec:
  environment:
    id: CartPole-v1
  training:
    learningRate: 3e-4
  stop:
    envSteps: 1e6
";
const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n";

fn load_one(text: impl AsRef<[u8]>, overrides: &[&str]) -> Result<RLJob, String> {
    let overrides: Result<Vec<Override>, Problem> = overrides.iter().map(|text| text.parse()).collect();
    let mut entries = overrides.and_then(|all| load(text.as_ref(), &all)).map_err(|problem| problem.to_string())?;
    assert_eq!(entries.len(), 1);
    entries.remove(0).job.map_err(|problems| problems.to_string())
}

#[track_caller]
fn assert_rejected(text: impl AsRef<[u8]>, overrides: &[&str], words: &str) {
    let message = load_one(text, overrides).unwrap_err();
    assert!(message.contains(words), "{message}");
}

#[test]
fn reads_exponents_as_numbers() {
    let spec = load_one(YAML, &[]).unwrap().spec;
    assert_eq!((spec.training.learning_rate, spec.stop.env_steps), (Some(0.0003), Some(1_000_000)));
}

#[test]
fn accepts_the_same_job_however_it_was_saved() {
    let job = load_one(YAML, &[]).unwrap();
    let json = serde_json::to_string_pretty(&job).unwrap();
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{YAML}").encode_utf16().flat_map(unit).collect();
    let forms: [Vec<u8>; 10] = [
        YAML.replace('\n', "\r\n").into(),
        format!("\u{feff}{YAML}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        YAML.replace("1e6", "1_000_000").into(),
        format!("\u{feff}{}", json.replace("  ", "\t")).into(),
        serde_json::to_vec(&job).unwrap(),
        format!("---\n# nothing\n---\n{CONFIG_MAP}---\n{YAML}---\n").into(),
        format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{json}]}}"#).into(),
        format!("{YAML}status:\n  phase: Finished\n").into(),
    ];
    for form in forms {
        assert_eq!(load_one(&form, &[]).as_ref(), Ok(&job), "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn validates_each_job_of_a_file_separately() {
    let text = format!("{YAML}---\n{CONFIG_MAP}---\n{}", YAML.replace("RLJob", "RlJob"));
    let entries = load(text.as_bytes(), &[]).unwrap();
    let results: Vec<_> = entries.iter().map(|entry| (entry.position, entry.job.is_ok())).collect();
    assert_eq!(results, [(1, true), (3, false)]);
}

#[test]
fn rejects_files_that_hold_no_job() {
    assert_rejected("", &[], "holds no RLJob");
    assert_rejected(CONFIG_MAP, &[], "holds no RLJob");
    assert_rejected("just words", &[], "must be a mapping");
    assert_rejected(YAML.replace("kind: RLJob\n", ""), &[], "kind: is empty; write RLJob");
    assert_rejected(YAML.replace("v1alpha1", "v1"), &[], "write rljob.dev/v1alpha1");
    assert_rejected(b"kind: RLJob\n# caf\xe9\n", &[], "line 2 is not UTF-8");
}

#[test]
fn rejects_broken_syntax_at_its_line() {
    assert_rejected(YAML.replace("  name", "\tname"), &[], "line 4");
    assert_rejected(format!("{YAML}  stop: {{seconds: 1}}\n"), &[], "line 12, column 3: the key stop appears twice");
    assert_rejected(YAML.replace("kind: ", "kind:\u{a0}"), &[], "line 2 has a no-break space");
    assert_rejected(YAML.replace("3e-4", ".nan"), &[], "line 9");
}

#[test]
fn rejects_files_past_the_limits() {
    let endless = load(std::io::repeat(b'#'), &[]).unwrap_err();
    assert!(endless.message.contains("limit of 1 MiB"), "{endless}");
    assert_rejected("[".repeat(500_000), &[], "limit of 64 levels");
    assert_rejected("- ".repeat(500_000), &[], "limit of 64 levels");
    assert_rejected("---\na: 1\n".repeat(2000), &[], "limit of 1000 documents");
    let laughs = (1..20).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    assert_rejected(format!("a0: &a0 [ha]\n{}", laughs.collect::<String>()), &[], "fewer aliases");
    assert_rejected(format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(10_000)), &[], "fewer aliases");
}

#[test]
fn suggests_what_an_unknown_field_was_meant_to_be() {
    assert_rejected(YAML, &["training.learning_rate=1"], "did you mean learningRate?");
    assert_rejected(YAML, &["actor.replicas=1"], "spec.actor: unknown field; did you mean actors?");
    assert_rejected(YAML, &["algorithm.ppo.gamma=1"], "did you mean discount?");
    assert_rejected(YAML, &["learners.batchSize=1"], "did you mean spec.training.batchSize?");
    assert_rejected(YAML, &["stop.colour=1"], "use one of envSteps, meanReturn, seconds");
    assert_rejected(YAML, &["algorithm=PPO"], "write {ppo: {}}");
}

#[test]
fn a_misspelt_required_field_is_one_problem() {
    let message = load_one(YAML.replace("environment", "enviroment"), &[]).unwrap_err();
    assert_eq!(message, "spec.enviroment: unknown field; did you mean environment?");
}

#[test]
fn messages_keep_a_manifests_text_harmless_and_short() {
    let message = load_one(format!("{YAML}  \"\\e[2J\\n{}\": 1\n", "x".repeat(900)), &[]).unwrap_err();
    assert!(message.starts_with("spec.\\u{1b}[2J\\nxxx") && message.len() < 300, "{message}");
}

#[test]
fn overrides_add_replace_and_remove_fields_in_order() {
    let overrides = [
        "actors.replicas=9",
        "spec.actors.replicas=4",
        "model.hidden=[8, 16]",
        "training.learningRate=null",
        "algorithm.ppo.clip=null",
        "metadata.name=other",
    ];
    let job = load_one(YAML, &overrides).unwrap();
    assert_eq!(job.metadata.name.as_deref(), Some("other"));
    assert_eq!((job.spec.actors.replicas, job.spec.model.hidden), (4, Some(vec![8, 16])));
    assert_eq!((job.spec.training.learning_rate, job.spec.algorithm), (None, None));
}

#[test]
fn rejects_overrides_that_cannot_be_applied() {
    assert_rejected(YAML, &["actors.replicas"], "write FIELD=VALUE");
    assert_rejected(YAML, &["actors.replicas="], "write null to remove");
    assert_rejected(YAML, &["actors..replicas=1"], "joined by dots");
    assert_rejected(YAML, &["model.hidden[0]=1"], "as a whole");
    assert_rejected(YAML, &["environment.id.x=1"], "spec.environment.id: is \"CartPole-v1\", so --set cannot reach x");
    assert_rejected(YAML, &["actors.replicas=-1"], "spec.actors.replicas: -1 is out of range");
}

#[test]
fn validating_the_typed_job_runs_the_same_checks() {
    let mut job = load_one(YAML, &[]).unwrap();
    assert_eq!(crate::validate(&job), Ok(()));
    job.spec.training.batch_size = Some(1001);
    assert_eq!(crate::validate(&job).unwrap_err().0[0].field, "spec.training.batchSize");
    job.spec.training.unroll_length = Some(0);
    assert_eq!(crate::validate(&job).unwrap_err().0[0].field, "spec.training.unrollLength");
}

#[test]
fn null_removes_a_keyword_argument_and_a_ray_job_is_another_kind() {
    let file = "{apiVersion: ray.io/v1, kind: RayJob}\n---\n{apiVersion: rljob.dev/v1alpha1, kind: RLJob, metadata: {name: a}, \
                spec: {environment: {id: A-v0, kwargs: {a: 1, b: 2}}, stop: {seconds: 1}}}";
    let removals = ["environment.kwargs.a=null", "environment.kwargs.c.d=null"].map(|text| text.parse().unwrap());
    let Contents { jobs, others } = contents(file.as_bytes(), &removals).unwrap();
    assert!(jobs[0].job.is_ok() && others.len() == 1);
    assert_eq!(jobs[0].object["spec"]["environment"]["kwargs"], serde_json::json!({"b": 2}));
}
