//! A form's field that someone else has described: a tool's argument, or an input of a registry's entry.

use askama::Template;

use super::filters;

#[derive(Default)]
pub enum Control {
    #[default]
    Text,
    /// Text that is a value even when it is empty.
    TextOrEmpty,
    Number,
    Secret,
    /// Each option's value, and its words.
    Choice(Vec<(String, String)>),
}

#[derive(Default, Template)]
#[template(path = "field.html")]
pub struct Field {
    pub name: String,
    pub label: String,
    pub hint: String,
    pub required: bool,
    pub control: Control,
    pub value: String,
    /// What leaving it empty means.
    pub placeholder: String,
}
