//! YAML, and so JSON, to a tree of [`Node`]s.
//!
//! It takes the events of serde-saphyr's parser. Through serde, every alias would be written out
//! in memory, and a large config would take several times as long to parse.

use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::text::refuse_nul;
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};

use super::node::{Node, Place, Value};

const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;

type Entries = Vec<(Node, Node)>;
type Refusal = (Place, Problem);

struct Builder<'a> {
    events: Box<dyn FnMut() -> Result<(Event<'a>, Place), Refusal> + 'a>,
    /// Each with the size that it stands for.
    anchors: BTreeMap<usize, (Node, Size)>,
    size: Size,
}

/// Counted with every alias written out, so a small file cannot stand for a huge one.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    text_bytes: usize,
}

pub fn parse(text: &str) -> Result<Node, Refusal> {
    refuse_nul(text).map_err(|problem| (Place::Line(1, 1), problem))?;
    let mut parser = Parser::new_from_str(text);
    let events = move || match parser.next_event() {
        Some(Ok((event, span))) => Ok((event, place(&span.start))),
        Some(Err(error)) => {
            let cause = format!(
                "it is not valid YAML: {}",
                certwheel_core::text::printable(&error.info())
            );
            Err((
                place(error.marker()),
                Problem::new(
                    cause,
                    "indent with spaces, and put quotes round a value that holds : # * or brackets",
                ),
            ))
        }
        None => Ok((Event::StreamEnd, Place::Line(1, 1))),
    };
    let mut builder = Builder {
        events: Box::new(events),
        anchors: BTreeMap::new(),
        size: Size::default(),
    };
    let mut root = Node {
        value: Value::Null,
        place: Place::Line(1, 1),
    };
    while let Some(document) = builder.node(0)? {
        match (&root.value, &document.value) {
            (_, Value::Null) => {}
            (Value::Null, _) => root = document,
            _ => {
                return Err((
                    document.place,
                    Problem::new(
                        "a second YAML document starts here",
                        "put all certificates in one",
                    ),
                ));
            }
        }
    }
    Ok(root)
}

impl Builder<'_> {
    /// `None` at the end of the enclosing list, map or file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Refusal> {
        let before: Size = self.size;
        let (value, anchor, place) = loop {
            let (event, place) = (self.events)()?;
            if depth > MAX_DEPTH {
                return Err((
                    place,
                    Problem::new(
                        "it is nested past the limit of 32 levels",
                        "check its brackets and indentation",
                    ),
                ));
            }
            break match event {
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
                Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                    if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
                {
                    (Value::Null, anchor, place)
                }
                Event::Scalar(text, _, anchor, _) => {
                    self.size.text_bytes += text.len();
                    (Value::Text(text.into()), anchor, place)
                }
                Event::SequenceStart(_, anchor, _) => {
                    (Value::List(self.items(depth)?.into()), anchor, place)
                }
                Event::MappingStart(_, anchor, _) => {
                    (Value::Map(merge(&self.items(depth)?).into()), anchor, place)
                }
                Event::Alias(id) => {
                    let circular = || {
                        (
                            place,
                            Problem::new(
                                "this alias stands inside its own anchor",
                                "write the value out",
                            ),
                        )
                    };
                    let (node, size) = self.anchors.get(&id).ok_or_else(circular)?;
                    self.size.nodes += size.nodes;
                    self.size.text_bytes += size.text_bytes;
                    (node.value.clone(), 0, place)
                }
                _ => continue,
            };
        };
        self.size.nodes += 1;
        self.size.check().map_err(|problem| (place, problem))?;
        let node = Node { value, place };
        if anchor != 0 {
            self.anchors
                .insert(anchor, (node.clone(), self.size.since(before)));
        }
        Ok(Some(node))
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>, Refusal> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }
}

impl Size {
    fn since(self, before: Self) -> Self {
        Self {
            nodes: self.nodes - before.nodes,
            text_bytes: self.text_bytes - before.text_bytes,
        }
    }

    fn check(self) -> Result<(), Problem> {
        if self.nodes > MAX_NODES {
            return Err(Problem::new(
                "with its aliases written out it passes the limit of 1,000,000 values",
                "split it into several configs",
            ));
        }
        if self.text_bytes > MAX_TEXT_BYTES {
            return Err(Problem::new(
                "with its aliases written out it passes the limit of 64 MiB",
                "move long commands into scripts, or split it into several configs",
            ));
        }
        Ok(())
    }
}

/// Pairs keys with values, and fills in what `<<` brings.
fn merge(items: &[Node]) -> Entries {
    let maps_in = |node: &Node| -> Option<Entries> {
        let sources = if let Value::List(list) = &node.value {
            &list[..]
        } else {
            std::slice::from_ref(node)
        };
        let entries = sources.iter().map(|source| {
            if let Value::Map(map) = &source.value {
                Some(map.to_vec())
            } else {
                None
            }
        });
        Some(entries.collect::<Option<Vec<_>>>()?.concat())
    };
    let (mut own, mut inherited): (Entries, Entries) = (Vec::new(), Vec::new());
    for pair in items.chunks_exact(2) {
        match Some(&pair[1])
            .filter(|_| pair[0].as_text() == Some("<<"))
            .and_then(maps_in)
        {
            Some(entries) => inherited.extend(entries),
            None => own.push((pair[0].clone(), pair[1].clone())),
        }
    }
    if !inherited.is_empty() {
        let name = |(key, _): &(Node, Node)| key.as_text().map(str::to_owned);
        let mut seen: std::collections::BTreeSet<Option<String>> = own.iter().map(name).collect();
        own.extend(
            inherited
                .into_iter()
                .filter(|entry| seen.insert(name(entry))),
        );
    }
    own
}

fn place(marker: &Marker) -> Place {
    Place::Line(marker.line(), marker.col() + 1)
}
