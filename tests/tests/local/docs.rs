//! The manual's manifests are valid, its commands exist and its links resolve.

use std::{fs, path::PathBuf};

use rljob_crds::manifest;
use rljob_tests::{
    local::rljob,
    programs::{repository, run},
};

/// The required fields, with the values to use when a fragment of a spec omits them.
const REQUIRED: [(&str, &str); 2] = [("environment", "{id: CartPole-v1}"), ("stop", "{envSteps: 10000000}")];

fn pages() -> Vec<(PathBuf, String)> {
    let list = |folder: &str| fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let paths = ["", "docs", "docs/algorithms"].into_iter().flat_map(list);
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let paths = paths.chain([repository().join("charts/rljob/templates/NOTES.txt")]);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
}

#[test]
fn every_manifest_is_valid() {
    let mut count = 0;
    for (path, text) in pages() {
        for block in between(&text, "```yaml\n", "```").chain(between(&text, "<<END\n", "END\n")) {
            if block.starts_with("jobDefaults:") {
                let values: serde_json::Value = serde_saphyr::from_str(block).unwrap();
                values.to_string().parse::<rljob_crds::ClusterDefaults>().unwrap();
                continue;
            }
            let mut whole = block.to_owned();
            if block.starts_with("spec:\n") {
                whole.insert_str(0, "apiVersion: rljob.dev/v1alpha1\nkind: RLJob\nmetadata: {name: fragment}\n");
                let missing = REQUIRED.iter().filter(|(field, _)| !block.contains(&format!("\n  {field}:")));
                whole.extend(missing.map(|(field, value)| format!("  {field}: {value}\n")));
            }
            for entry in manifest::load(whole.as_bytes(), &[]).unwrap_or_else(|why| panic!("{path:?}: {why}\n{block}"))
            {
                let job = entry.job.unwrap_or_else(|why| panic!("{path:?}: {why}\n{block}"));
                assert_eq!(rljob_crds::validation::template_warnings(&job.spec).len(), 0, "{path:?}\n{block}");
                count += 1;
            }
        }
    }
    assert!(count > 10, "only {count} manifests were found");
}

#[test]
fn every_command_has_the_flags_that_it_is_shown_with() {
    for (path, text) in pages() {
        let lines = between(&text, "```sh\n", "```").flat_map(str::lines);
        for line in lines.filter_map(|line| line.trim_start_matches("kubectl ").strip_prefix("rljob ")) {
            let mut words = line.split_whitespace().take_while(|word| !["#", "|", "&&"].contains(word));
            let help = run(rljob().args([words.next().unwrap(), "--help"]), "")
                .unwrap_or_else(|why| panic!("{path:?}: {why}"));
            for flag in words.filter(|word| word.starts_with('-')).filter_map(|word| word.split('=').next()) {
                assert!(help.contains(&format!(" {flag}")), "{path:?}: {line}");
            }
        }
    }
}

#[test]
fn every_link_within_the_repository_resolves() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (path, text) in pages() {
        for link in between(&text, "](", ")").filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let page = fs::read_to_string(&target).unwrap_or_default();
            let has_section = page.lines().any(|line| line.starts_with('#') && anchor(line) == section);
            assert!(target.exists() && (section.is_empty() || has_section), "{path:?}: {link}");
        }
    }
}
