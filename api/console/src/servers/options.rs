//! The server form's further fields. Each stands for one field of the spec, and is named by its path there.

use mcplane_gateway::{Code, Result, excerpt};
use serde_json::{Map, Value, json};

use crate::yaml;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Number,
    /// A list, with an item on each line.
    Lines,
    /// The first stands for a field that is left out.
    Choice(&'static [(&'static str, &'static str)]),
    Secret,
    SecretLines,
    Yaml,
}

pub struct SpecOption {
    pub path: &'static str,
    pub label: &'static str,
    pub kind: Kind,
    pub hint: &'static str,
}

pub struct Group {
    pub title: &'static str,
    /// The part of the spec without which these fields mean nothing. It is empty if they always apply.
    pub needs: &'static str,
    pub options: &'static [SpecOption],
}

const fn option(path: &'static str, label: &'static str, kind: Kind, hint: &'static str) -> SpecOption {
    SpecOption { path, label, kind, hint }
}

const NETWORKS: Kind = Kind::Choice(&[
    ("", "Default: any host, or those of its profile"),
    ("Any", "Any host"),
    ("Hosts", "Only the hosts below"),
    ("None", "No host"),
]);
const SHARING: Kind = Kind::Choice(&[
    ("", "Default: each user"),
    ("Everyone", "Everyone together"),
    ("User", "Each user"),
    ("Project", "Each project of a user"),
    ("Conversation", "Each conversation"),
]);

#[rustfmt::skip]
pub const GROUPS: [Group; 10] = [
    Group { title: "A REST API", needs: "remote", options: &[
        option("remote.openapi.documentUrl", "OpenAPI document", Kind::Text, "Its address. Each operation becomes a tool, whose path is added to the address above."),
        option("remote.openapi.include", "Only these operations", Kind::Lines, "Such as `listPets`, `GET /pets/*` or `tag:store`. By default all."),
        option("remote.openapi.exclude", "Not these operations", Kind::Lines, "Such as `DELETE *`."),
    ]},
    Group { title: "OAuth provider and client", needs: "remote.oauth", options: &[
        option("remote.oauth.issuer", "Provider", Kind::Text, "Its issuer URL. By default, the one that the server names."),
        option("remote.oauth.clientId", "Client id", Kind::Text, "For a client that you have registered."),
        option("remote.oauth.clientSecret", "Client secret", Kind::Secret, ""),
        option("remote.oauth.scopes", "Scopes", Kind::Lines, "By default, those that the server asks for."),
        option("remote.oauth.audience", "Audience", Kind::Text, "The provider's name for the server, if that is not its URL."),
        option("remote.oauth.parameters", "Further parameters", Kind::Yaml, "Such as `prompt: consent`."),
    ]},
    Group { title: "Each user's key", needs: "remote.userKey", options: &[
        option("remote.userKey.header", "Sent in the header", Kind::Text, "By default it is sent as a bearer token."),
        option("remote.userKey.description", "Which key to enter", Kind::Text, "Users are shown this."),
    ]},
    Group { title: "Certificates", needs: "remote", options: &[
        option("remote.tls.ca", "Private certificate authority", Kind::SecretLines, "In PEM. It is trusted beside the system's."),
        option("remote.tls.certificate", "Client certificate", Kind::SecretLines, "In PEM, with any intermediate ones after it."),
        option("remote.tls.key", "Client certificate's key", Kind::SecretLines, "In PEM, with no passphrase."),
    ]},
    Group { title: "Sandbox", needs: "stdio", options: &[
        option("stdio.sandbox.enabled", "Runs in a sandbox", Kind::Choice(&[("", "Yes"), ("false", "No")]), "Loosening the sandbox ends all consent to the server."),
        option("stdio.sandbox.network", "Network", NETWORKS, ""),
        option("stdio.sandbox.hosts", "Hosts", Kind::Lines, "Names, `*.domains`, addresses and ranges, each with an optional port."),
        option("stdio.sandbox.read", "May also read", Kind::Lines, "Files and folders. A cluster ignores them."),
        option("stdio.sandbox.write", "May also write", Kind::Lines, "Files and folders. A cluster ignores them."),
        option("stdio.sandbox.sockets", "Any Unix socket", Kind::Choice(&[("", "No"), ("true", "Yes")]), "It matters only where the system cannot limit sockets to its paths."),
    ]},
    Group { title: "Each user's key", needs: "stdio", options: &[
        option("stdio.userKey.env", "Given in the variable", Kind::Text, "With this, each user enters a key and gets a process of their own."),
        option("stdio.userKey.description", "Which key to enter", Kind::Text, "Users are shown this."),
    ]},
    Group { title: "Where and how it runs", needs: "stdio", options: &[
        option("stdio.cwd", "Working directory", Kind::Text, ""),
        option("stdio.http.port", "Port", Kind::Number, "For a program that serves HTTP and not stdio."),
        option("stdio.http.path", "Path on that port", Kind::Text, "Such as `/mcp`."),
        option("timeouts.idle", "Sleeps when idle for", Kind::Text, "Such as `10m`. By default it keeps running."),
        option("stdio.image", "Image", Kind::Text, "Only a cluster runs one."),
        option("stdio.pod", "Pod", Kind::Yaml, "Its `resources`, `imagePullSecrets` and so on. A laptop ignores them."),
    ]},
    Group { title: "Access and sharing", needs: "", options: &[
        option("access.subjects", "Subjects", Kind::Lines, "With no subject or group, those of its namespace, or else every writer."),
        option("access.groups", "Groups", Kind::Lines, ""),
        option("sharing", "One session or process for", SHARING, ""),
        option("projects", "Only for agents in these folders", Kind::Lines, "By default it serves all."),
    ]},
    Group { title: "Timeouts", needs: "", options: &[
        option("timeouts.call", "Timeout of a silent call", Kind::Text, ""),
        option("timeouts.max", "Timeout of a call that reports progress", Kind::Text, ""),
        option("timeouts.startup", "Timeout of a start", Kind::Text, ""),
    ]},
    Group { title: "Tools and destinations", needs: "", options: &[
        option("toolOverrides", "Labels of tools", Kind::Yaml, "Such as `- {name: send_email, destinations: [to, cc]}`. An entry also takes `readOnly` and `sensitive`."),
        option("clientFeatures", "May ask its callers for", Kind::Lines, "Of `Elicitation`, `Sampling`, `Roots` and `Apps`. Left empty, the default applies."),
    ]},
];

/// The fields at the top of the form, for messages that name them.
const MAIN_FIELDS: [(&str, &str); 5] = [
    ("remote.url", "URL"),
    ("remote.headers", "Headers"),
    ("remote.variables", "Values for placeholders"),
    ("remote.oauth", "Who it sees"),
    ("stdio.command", "Command"),
];

/// The path and the label of each field of the form that a message names as `spec.PATH`.
pub fn named_in(message: &str) -> Vec<(&'static str, &'static str)> {
    let words = message.split(|character: char| !character.is_ascii_alphabetic() && character != '.');
    let named = Vec::from_iter(words.filter_map(|word| word.trim_end_matches('.').strip_prefix("spec.")));
    let options = GROUPS.iter().flat_map(|group| group.options).map(|option| (option.path, option.label));
    // A part of the spec stands for the first field in it.
    let find = |path: &str| {
        let is_within = |field: &str| field.strip_prefix(path).is_some_and(|rest| rest.starts_with('.'));
        let mut fields = MAIN_FIELDS.into_iter().chain(options.clone());
        fields.clone().find(|(field, _)| *field == path).or_else(|| fields.find(|(field, _)| is_within(field)))
    };
    let mut fields = Vec::new();
    for field in named.into_iter().filter_map(find) {
        if !fields.contains(&field) {
            fields.push(field);
        }
    }
    fields
}

fn find<'a>(spec: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(spec, |parent, name| &parent[name])
}

impl Group {
    pub fn applies_to(&self, spec: &Value) -> bool {
        self.needs.is_empty() || !find(spec, self.needs).is_null()
    }

    pub fn has(&self, path: &str) -> bool {
        self.options.iter().any(|option| option.path == path)
    }

    /// The classes by which the stylesheet hides it while it does not apply.
    pub fn classes(&self) -> String {
        let parts = self.needs.split('.').filter(|part| !part.is_empty());
        Vec::from_iter(parts.map(|part| format!("for-{}", part.to_lowercase()))).join(" ")
    }

    /// Null removes the field, and with it each object that this leaves empty, up to the one that the group needs.
    pub fn set(&self, spec: &mut Value, path: &str, value: Value) {
        let (parent_path, name) = path.rsplit_once('.').unwrap_or(("", path));
        let names = parent_path.split('.').filter(|name| !name.is_empty());
        let parent = names.fold(&mut *spec, |parent, name| &mut parent[name]);
        if !value.is_null() {
            parent[name] = value;
            return;
        }
        if let Some(members) = parent.as_object_mut() {
            members.remove(name);
        }
        if parent.as_object().is_none_or(Map::is_empty) && !parent_path.is_empty() && parent_path != self.needs {
            self.set(spec, parent_path, Value::Null);
        }
    }
}

impl SpecOption {
    pub fn is_secret(&self) -> bool {
        matches!(self.kind, Kind::Secret | Kind::SecretLines)
    }

    pub fn value<'a>(&self, spec: &'a Value) -> &'a Value {
        find(spec, self.path)
    }

    /// What its control holds. That of a secret is always empty.
    pub fn text(&self, spec: &Value) -> String {
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        match self.value(spec) {
            Value::Null => String::new(),
            _ if self.is_secret() => String::new(),
            value if self.kind == Kind::Yaml => yaml(value).trim_end().into(),
            Value::Array(items) => Vec::from_iter(items.iter().map(word)).join("\n"),
            value => word(value),
        }
    }

    /// The value that a control's text stands for. The checks of a manifest follow.
    pub fn parse(&self, text: &str) -> Result<Value> {
        let refuse = |cause: &str| Code::InvalidRequest.because(format!("{} {cause}.", self.label));
        Ok(match self.kind {
            _ if text.is_empty() => Value::Null,
            Kind::Number => text.parse::<u32>().map_err(|_| refuse("must be a whole number"))?.into(),
            Kind::Lines => text.lines().map(str::trim).filter(|line| !line.is_empty()).collect(),
            Kind::Choice(_) => text.parse::<bool>().map_or(json!(text), Value::Bool),
            Kind::Yaml => serde_saphyr::from_str(text).map_err(|error| {
                let cause = error.to_string();
                refuse(&format!("is not valid YAML: {}", excerpt(cause.lines().next().unwrap_or_default())))
            })?,
            Kind::Text | Kind::Secret | Kind::SecretLines => text.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;
    use mcplane_crds::McpServer;

    use super::*;

    #[test]
    fn each_field_is_one_of_the_spec() {
        let root = json!(McpServer::crd().spec.versions[0].schema);
        let spec = &root["openAPIV3Schema"]["properties"]["spec"];
        let options = GROUPS.iter().flat_map(|group| group.options).map(|option| option.path);
        for path in options.chain(MAIN_FIELDS.map(|(path, _)| path)) {
            assert!(path.split('.').fold(spec, |parent, name| &parent["properties"][name]).is_object(), "{path}");
        }
    }

    #[test]
    fn a_message_leads_to_the_fields_that_it_names() {
        let message =
            "Check spec.remote.url. Give spec.remote.tls.key, see spec.access and spec.nothing, or spec.remote.url";
        let paths = Vec::from_iter(named_in(message).into_iter().map(|(path, _)| path));
        assert_eq!(paths, ["remote.url", "remote.tls.key", "access.subjects"]);
    }
}
