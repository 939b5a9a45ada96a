//! From what the user sent to what the session is asked.

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, ContentBlock, EmbeddedResourceResource,
    UnstructuredCommandInput,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use turnstep::Prompt;
use url::Url;

use crate::error::{Error, Result};

pub(super) enum Input {
    Prompt(Prompt),
    Compact,
    Model(String),
}

/// What the editor offers after a slash.
pub(super) fn commands() -> Vec<AvailableCommand> {
    let name = AvailableCommandInput::Unstructured(UnstructuredCommandInput::new("name"));
    vec![
        AvailableCommand::new("compact", "Replace the history with a summary"),
        AvailableCommand::new("model", "Use another model of the same provider").input(name),
    ]
}

impl Input {
    pub(super) fn read(blocks: Vec<ContentBlock>) -> Result<Self> {
        if let [ContentBlock::Text(only)] = &blocks[..] {
            match only.text.split_whitespace().take(3).collect::<Vec<_>>()[..] {
                ["/compact"] => return Ok(Self::Compact),
                ["/model", name] => return Ok(Self::Model(name.to_owned())),
                ["/model"] => return Err(bad("write it as /model NAME")),
                _ => {}
            }
        }
        let mut parts = Parts::default();
        blocks.into_iter().try_for_each(|block| parts.add(block))?;
        let Parts { words, embedded, files } = parts;
        if words.trim().is_empty() {
            return Err(bad("the prompt is empty"));
        }
        let attach = |prompt: Prompt, (name, bytes): (String, Vec<u8>)| prompt.attach(name, bytes);
        Ok(Self::Prompt(files.into_iter().fold(Prompt::new(words + &embedded), attach)))
    }
}

/// A file is named where the user put it, and its content follows the words, so that they stay whole.
#[derive(Default)]
struct Parts {
    words: String,
    embedded: String,
    files: Vec<(String, Vec<u8>)>,
}

impl Parts {
    fn add(&mut self, block: ContentBlock) -> Result {
        const UNKNOWN: &str = "a prompt may hold only text, images, PDFs and links";
        match block {
            ContentBlock::Text(it) => self.words += &it.text,
            ContentBlock::ResourceLink(it) => {
                self.words += &format!("[{}]({})", it.name, place(&it.uri))
            }
            ContentBlock::Image(it) => {
                let unnamed = || format!("image {}", self.files.len() + 1);
                self.attach(it.uri.as_deref().map_or_else(unnamed, place), &it.data)?;
            }
            ContentBlock::Resource(it) => match it.resource {
                EmbeddedResourceResource::TextResourceContents(it) => {
                    let (place, text) = (place(&it.uri), it.text.trim_end_matches('\n'));
                    self.words += &format!("[{place}]");
                    self.embedded += &format!("\n\n<file name={place:?}>\n{text}\n</file>");
                }
                EmbeddedResourceResource::BlobResourceContents(it) => {
                    self.attach(place(&it.uri), &it.blob)?;
                }
                _ => return Err(bad(UNKNOWN)),
            },
            _ => return Err(bad(UNKNOWN)),
        }
        Ok(())
    }

    fn attach(&mut self, name: String, base64: &str) -> Result {
        let bytes = BASE64_STANDARD.decode(base64);
        let bytes = bytes.map_err(|_| bad(&format!("`{name}` is not in base64")))?;
        self.words += &format!("[{name}]");
        self.files.push((name, bytes));
        Ok(())
    }
}

/// A file's URI as the path that tools take, with any lines that it names. Another URI stays as it is.
fn place(uri: &str) -> String {
    let of_a_file = |url: Url| {
        let lines = url.fragment().map(|it| format!("#{it}")).unwrap_or_default();
        Some(format!("{}{lines}", url.to_file_path().ok()?.display()))
    };
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    url.and_then(of_a_file).unwrap_or_else(|| uri.to_owned())
}

fn bad(why: &str) -> Error {
    Error::BadRequest(why.to_owned())
}
