//! The byte range of each node of a YAML or JSON text.

use std::ops::Range;

use anyhow::{Context, Result};
use serde_saphyr::granit_parser::{Event, Parser, StructureStyle};

pub struct Node {
    /// In bytes. It ends with the node's last character, before any comment. Empty for a value that is left out.
    pub range: Range<usize>,
    pub shape: Shape,
    /// A mapping's keys and values alternate.
    pub children: Vec<Node>,
}

#[derive(PartialEq)]
pub enum Shape {
    Scalar(String),
    Mapping { is_flow: bool },
    Other,
}

impl Node {
    pub fn entries(&self) -> &[[Node; 2]] {
        if matches!(self.shape, Shape::Mapping { .. }) { self.children.as_chunks().0 } else { &[] }
    }

    pub fn text(&self) -> Option<&str> {
        if let Shape::Scalar(text) = &self.shape { Some(text) } else { None }
    }

    /// How many nodes it is made of.
    pub fn size(&self) -> usize {
        1 + self.children.iter().map(Self::size).sum::<usize>()
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|[name, _]| name.text() == Some(key)).map(|[_, value]| value)
    }
}

/// The root of each document.
pub fn of(text: &str) -> Result<Vec<Node>> {
    let mut roots = Vec::new();
    let mut open = Vec::<(Node, bool)>::new();
    let mut last_end = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event?;
        let range = span.byte_range().context("the parser gives no positions")?;
        let node = |range, shape| Node { range, shape, children: Vec::new() };
        let finished = match event {
            Event::MappingStart(style, ..) | Event::SequenceStart(style, ..) => {
                let is_flow = style == StructureStyle::Flow;
                let is_mapping = matches!(event, Event::MappingStart(..));
                let shape = if is_mapping { Shape::Mapping { is_flow } } else { Shape::Other };
                open.push((node(range, shape), is_flow));
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                let (mut closed, is_flow) = open.pop().context("a collection ends that did not begin")?;
                closed.range.end = if is_flow { range.start + 1 } else { last_end };
                closed
            }
            // The parser spells a value that is left out as ~, and gives it a nearby position.
            Event::Scalar(value, ..)
                if matches!(&*value, "~" | "") && !text[range.clone()].starts_with(['~', '"', '\'']) =>
            {
                let colon = text[last_end..].trim_start_matches(' ').strip_prefix(':');
                let end = colon.map_or(last_end, |rest| text.len() - rest.len());
                node(end..end, Shape::Scalar(String::new()))
            }
            Event::Scalar(value, ..) => {
                let end = range.start + text[range.clone()].trim_end().len();
                node(range.start..end, Shape::Scalar(value.into_owned()))
            }
            Event::Alias(_) => node(range, Shape::Other),
            _ => continue,
        };
        last_end = finished.range.end;
        open.last_mut().map_or(&mut roots, |(parent, _)| &mut parent.children).push(finished);
    }
    Ok(roots)
}
