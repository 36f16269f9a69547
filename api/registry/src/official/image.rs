//! Checks the image name and the Docker options of an OCI package.

use serde_json::Value;

use crate::fields::{items, one_line};
use crate::{Cause, Obstacle};

/// What publishers copy from a `docker run` line, and a pod does anyway.
const HARMLESS: [&str; 8] = ["run", "-i", "--interactive", "--rm", "--init", "-e", "--env", ""];

/// The image's name, with a tag or a digest.
pub fn reference(described: &Value) -> Result<String, Obstacle> {
    let name = one_line(&described["identifier"]);
    let version = one_line(&described["version"]);
    let host = one_line(&described["registryBaseUrl"]);
    let host = host.trim_start_matches("https://").trim_end_matches('/');
    if !matches!(host, "" | "docker.io") && !name.starts_with(&format!("{host}/")) {
        // Docker Hub may have someone else's image under the same name.
        return Err(Cause::OtherIndex.because(format!("The image is on {host:?}, and its name does not say so.")));
    }
    let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
    let reference = if has_tag { name } else { format!("{name}:{version}") };
    if reference.ends_with(":latest") || reference.ends_with(':') {
        return Err(Cause::Image.because("The entry does not pin its image, so what runs could change unseen."));
    }
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:@".contains(&byte);
    if !reference.starts_with(|first: char| first.is_ascii_alphanumeric()) || !reference.bytes().all(is_plain) {
        return Err(Cause::Invalid.because("Its image has no valid name."));
    }
    check_options(described, &reference)?;
    Ok(reference)
}

/// A mount, a port or a network would be dropped, and the server would not work as its entry says.
fn check_options(described: &Value, reference: &str) -> Result<(), Obstacle> {
    let is_declared = |word: &str| items(&described["environmentVariables"]).any(|variable| variable["name"] == word);
    let is_harmless = |word: &String| {
        HARMLESS.contains(&&**word) || is_declared(word) || reference.contains(&**word) && word.contains('/')
    };
    let mut words = items(&described["runtimeArguments"])
        .flat_map(|argument| [&argument["name"], &argument["value"]].map(one_line));
    let Some(word) = words.find(|word| !is_harmless(word)) else { return Ok(()) };
    Err(Cause::RunnerOptions.because(format!("It needs the Docker option {word:?}, which a pod does not take.")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::recipe::{Answer, Answers};
    use crate::{Capabilities, Cause, official};

    #[test]
    fn a_pinned_image_converts_where_servers_run_in_pods() {
        let convert = |identifier: &str, option: &str, runs_images| {
            let package = json!({
                "registryType": "oci",
                "identifier": identifier,
                "runtimeArguments": [{"type": "named", "name": option, "value": "KEY"}],
                "packageArguments": [{"type": "positional", "value": "stdio"}],
                "environmentVariables": [{"name": "KEY", "isSecret": true}],
            });
            let document = json!({"server": {"name": "a.b/c", "version": "1.0.0", "packages": [package]}});
            let entry = official::entry(&document.to_string()).unwrap();
            let (_, recipe) =
                entry.choose(None, Capabilities { stdio: Ok(()), runs_images }).map_err(|obstacle| obstacle.cause)?;
            Ok(json!(recipe.build("c", &Answers::from([("KEY".into(), Answer::Stored)])).unwrap().spec.stdio))
        };
        let key = json!({"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "c", "key": "KEY"}}});
        let expected = json!({"image": "ghcr.io/a/c:1.2", "args": ["stdio"], "env": [key]});
        assert_eq!(convert("ghcr.io/a/c:1.2", "-e", true), Ok(expected));
        assert_eq!(convert("ghcr.io/a/c:1.2", "-e", false), Err(Cause::Image));
        assert_eq!(convert("ghcr.io/a/c:latest", "-e", true), Err(Cause::Image));
        assert_eq!(convert("localhost:5000/c", "-e", true), Err(Cause::Image));
        assert_eq!(convert("ghcr.io/a/c:1.2", "-v", true), Err(Cause::RunnerOptions));
    }
}
